"""Families in which only the hand has to get somewhere."""

from __future__ import annotations

import numpy as np

from metabench._util.arrays import Bools, Floats
from metabench.families.tabletop.props import AIR_GOAL, BLOCK, BLOCK_HALF, BLOCK_START, wall
from metabench.families.tabletop.rewards import reach_reward
from metabench.families.tabletop.skills import FLAT, UP, first, move_to
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.scene import Scene, region
from metabench.sim.tabletop.state import Seen, State, distance
from metabench.tasks.registry import register

WALL_CLEARANCE = 0.03  # m by which the hand's position has to pass the wall's top


def reached(s: State) -> Bools:
    """The hand is at the goal."""
    return distance(s.hand, s.goal) < s.tolerance


@register("reach-v1")
class Reach(Tabletop):
    """Move the hand to a point in the air."""

    scene = Scene(BLOCK)
    task_space = {"object": BLOCK_START, "goal": AIR_GOAL}
    reward = staticmethod(reach_reward)
    success = staticmethod(reached)

    def solve(self, s: Seen) -> Floats:
        return move_to(s, s.goal)


@register("reach-wall-v1")
class ReachWall(Tabletop):
    """Move the hand over a wall, to a point behind it."""

    scene = Scene(BLOCK, wall(half_width=0.16, height=0.18))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.68), z=BLOCK_HALF),
        "wall": region(x=(-0.03, 0.03), y=(0.73, 0.77)),
        "goal": region(x=(-0.15, 0.15), y=(0.85, 0.97), z=(0.05, 0.2)),
    }
    hand_start = region(x=(-0.05, 0.05), y=(0.55, 0.65), z=(0.09, 0.13))
    success = staticmethod(reached)

    @staticmethod
    def reward(s: State) -> Floats:
        # Height still to be climbed counts double, so that rising beats leaning on the wall.
        climb = np.maximum(s.second[:, 2] + WALL_CLEARANCE - s.hand[:, 2], 0.0)
        before = s.hand[:, 1] < s.second[:, 1]
        return 0.15 / (distance(s.hand, s.goal) + 2.0 * climb * before + 0.15)

    def solve(self, s: Seen) -> Floats:
        top, ahead = s.second + UP * WALL_CLEARANCE, s.hand[:, 1] - s.second[:, 1]
        foot = s.hand * FLAT + top * UP
        foot[:, 1] = s.second[:, 1] - 0.05
        target = first(
            (ahead > 0.03, s.goal),
            (s.hand[:, 2] > top[:, 2] - 0.012, s.goal * FLAT + top * UP),
            otherwise=foot,
        )
        return move_to(s, target)
