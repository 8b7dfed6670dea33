"""Families in which the hand works a fixture on a slide or a hinge."""

from metabench.families.tabletop.mechanisms import (
    buttons,
    door,
    drawer,
    handle,
    plate,
    turning,
    window,
)

__all__ = ["buttons", "door", "drawer", "handle", "plate", "turning", "window"]
