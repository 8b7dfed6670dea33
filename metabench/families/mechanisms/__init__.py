"""Families in which the hand works a fixture on a slide or a hinge."""
