"""Objects and regions that several families share."""

from __future__ import annotations

from metabench.families.tabletop.geoms import box, cylinder
from metabench.families.tabletop.scene import Loose, region

BLOCK_HALF = 0.02  # m
BLOCK = Loose((box((BLOCK_HALF,) * 3, material="red"),))
BLOCK_START = region(x=(-0.1, 0.1), y=(0.6, 0.7), z=BLOCK_HALF)

PUCK_RADIUS, PUCK_HALF_HEIGHT = 0.03, 0.015  # m
PUCK = Loose((cylinder(PUCK_RADIUS, PUCK_HALF_HEIGHT, material="blue"),))

AIR_GOAL = region(x=(-0.1, 0.1), y=(0.8, 0.9), z=(0.05, 0.3))
