"""Families in which the hand reaches, or moves free objects and tools."""

from metabench.families.tabletop.manipulation import (
    balls,
    coffee,
    pegs,
    pick,
    pits,
    push,
    reach,
    tools,
)

__all__ = ["balls", "coffee", "pegs", "pick", "pits", "push", "reach", "tools"]
