"""Families in which the hand works a fixture on a slide or a hinge."""

from metabench.families.tabletop.mechanisms import (
    buttons,
    coffee,
    dial,
    door,
    drawer,
    faucet,
    handle,
    lever,
    lock,
    plate,
    window,
)

__all__ = [
    "buttons",
    "coffee",
    "dial",
    "door",
    "drawer",
    "faucet",
    "handle",
    "lever",
    "lock",
    "plate",
    "window",
]
