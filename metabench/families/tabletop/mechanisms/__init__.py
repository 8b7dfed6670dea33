"""Families in which the hand works a fixture on a slide or a hinge."""

from metabench.families.tabletop.mechanisms import buttons, sliding, turning

__all__ = ["buttons", "sliding", "turning"]
