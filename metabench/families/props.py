"""Objects, fixtures and regions that several families share."""

from __future__ import annotations

from metabench.tabletop import Fixture, Loose, box, cylinder, decor, region

BLOCK_HALF = 0.02  # m
BLOCK = Loose((box((BLOCK_HALF,) * 3, material="red"),))
BLOCK_START = region(x=(-0.1, 0.1), y=(0.6, 0.7), z=BLOCK_HALF)

PUCK_RADIUS, PUCK_HALF_HEIGHT = 0.03, 0.015  # m
PUCK = Loose((cylinder(PUCK_RADIUS, PUCK_HALF_HEIGHT, material="blue"),))

GRIP_HALF = 0.015  # m; half the thickness of pegs and handles

AIR_GOAL = region(x=(-0.1, 0.1), y=(0.8, 0.9), z=(0.05, 0.3))

WALL_HALF_THICKNESS = 0.012  # m
_BRICK_HEIGHT = 0.03  # m


def wall(half_width: float, height: float) -> Fixture:
    """A wall across the way ahead, at the task parameter "wall". The middle of its top is observed."""
    mortar = (half_width + 0.0003, WALL_HALF_THICKNESS + 0.0003, 0.001)
    courses = range(1, round(height / _BRICK_HEIGHT))
    geoms = (
        box((half_width, WALL_HALF_THICKNESS, height / 2), (0.0, 0.0, height / 2), "brick"),
        *decor(*(box(mortar, (0.0, 0.0, i * _BRICK_HEIGHT), "white") for i in courses)),
    )
    return Fixture(geoms, at="wall", landmark=(0.0, 0.0, height))
