"""Tools for the tasks of `mb.Lockbox`."""

from metabench.families.lockbox.embodied import embody
from metabench.lockbox.references import naive_explorer, optimal_return, wiring
from metabench.lockbox.text import Text, TextAgent

__all__ = ["Text", "TextAgent", "embody", "naive_explorer", "optimal_return", "wiring"]
