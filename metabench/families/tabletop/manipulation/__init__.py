"""Families in which the hand reaches, or moves free objects and tools."""

from metabench.families.tabletop.manipulation import pick, push, reach

__all__ = ["pick", "push", "reach"]
