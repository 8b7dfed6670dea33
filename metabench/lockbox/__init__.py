"""Tools for the tasks of `mb.Lockbox`."""

from metabench.families.lockbox.embodied import embody
from metabench.lockbox.references import naive_explorer, optimal_return, wiring

__all__ = ["embody", "naive_explorer", "optimal_return", "wiring"]
