"""The families that ship with metabench. Importing a family's module registers it."""

from metabench.families import classic, locomotion, tabletop

__all__ = ["classic", "locomotion", "tabletop"]
