"""Families: the interface, the registry, and those that ship with metabench."""

from metabench.families import classic, locomotion, tabletop

__all__ = ["classic", "locomotion", "tabletop"]
