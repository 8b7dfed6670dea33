"""Families: the interface, the registry, and those that ship with metabench."""

from metabench.families import classic, tabletop

__all__ = ["classic", "tabletop"]
