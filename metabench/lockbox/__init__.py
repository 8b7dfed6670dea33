"""Tools for the tasks of `mb.Lockbox`."""

from metabench.lockbox.references import naive_explorer, optimal_return, wiring

__all__ = ["naive_explorer", "optimal_return", "wiring"]
