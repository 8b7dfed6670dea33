"""Families in which a puck is pushed along the table."""

from __future__ import annotations

import numpy as np

from metabench._util.arrays import Floats
from metabench.families.tabletop.props import PUCK, PUCK_HALF_HEIGHT, PUCK_RADIUS, wall
from metabench.families.tabletop.rewards import move_reward, near, staged
from metabench.families.tabletop.skills import first, push
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.scene import Scene, region
from metabench.sim.tabletop.state import Seen, State
from metabench.tasks.registry import register

WALL_HALF_WIDTH = 0.085  # m
WALL_END = WALL_HALF_WIDTH + PUCK_RADIUS  # m from the wall's middle, where a puck just passes


@register("push-v1")
class Push(Tabletop):
    """Push a puck away from the robot, to a point on the table."""

    scene = Scene(PUCK)
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.7), z=PUCK_HALF_HEIGHT),
        "goal": region(x=(-0.2, 0.2), y=(0.78, 0.98), z=PUCK_HALF_HEIGHT),
    }
    reward = staticmethod(move_reward)

    def solve(self, s: Seen) -> Floats:
        return push(s, s.goal, PUCK_RADIUS)


@register("push-back-v1")
class PushBack(Push):
    """Get beyond a puck, and push it towards the robot, to a point on the table."""

    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.78, 0.86), z=PUCK_HALF_HEIGHT),
        "goal": region(x=(-0.2, 0.2), y=(0.5, 0.7), z=PUCK_HALF_HEIGHT),
    }


@register("push-wall-v1")
class PushWall(Tabletop):
    """Push a puck around a wall, to a point on the table behind it."""

    scene = Scene(PUCK, wall(WALL_HALF_WIDTH, height=0.06))
    task_space = {
        "object": region(x=(-0.04, 0.04), y=(0.57, 0.62), z=PUCK_HALF_HEIGHT),
        "wall": region(x=(-0.015, 0.015), y=(0.72, 0.74)),
        "goal": region(x=(-0.15, 0.15), y=(0.88, 1.06), z=PUCK_HALF_HEIGHT),
    }

    @staticmethod
    def reward(s: State) -> Floats:
        # The way to the wall's nearer end counts double, so that it beats leaning on the wall.
        from_wall = s.object - s.second
        detour = np.maximum(WALL_END - np.abs(from_wall[:, 0]), 0.0) * (from_wall[:, 1] < 0.0)
        left = s.way_left + 2.0 * detour
        return staged(near(s.reach, within=0.05), np.maximum(1.0 - left / 0.75, 0.0))

    def solve(self, s: Seen) -> Floats:
        from_wall = s.object - s.second
        side = np.where(from_wall[:, 0] + 0.2 * s.goal[:, 0] < 0.0, -1.0, 1.0)
        # First out past the wall's end, well clear of its corner, and then straight ahead.
        beside = s.object.copy()
        beside[:, 0] = s.second[:, 0] + side * (WALL_END + 0.05)
        beside[:, 1] = s.second[:, 1] - 0.02
        out = np.abs(from_wall[:, 0]) > WALL_END + 0.005
        ahead = s.object + np.array([0.0, 0.1, 0.0])
        aim = first((from_wall[:, 1] > 0.04, s.goal), (out, ahead), otherwise=beside)
        return push(s, aim, PUCK_RADIUS)
