"""Families in which the hand reaches, or moves free objects and tools."""

from metabench.families.tabletop.manipulation import blocks, fitting, receptacles, tools

__all__ = ["blocks", "fitting", "receptacles", "tools"]
