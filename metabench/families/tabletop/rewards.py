"""Reward terms. Each gives a score from 0 to 1 for every slot, `(n,)`.

They use arithmetic and square roots alone, which round the same way whatever the batch's size.
"""

from __future__ import annotations

import numpy as np

from metabench._util.arrays import Floats
from metabench.sim.tabletop.state import State, distance

BETWEEN_FINGERS = 0.025  # m from the hand within which an object is inside the gripper
LIFT = 0.025  # m by which an object has to rise to count as lifted


def near(gap: Floats, within: float = 0.0, scale: float = 0.1) -> Floats:
    """1 while a distance is `within` bounds, and a half when it is longer by `scale`."""
    score: Floats = scale / np.maximum(gap + (scale - within), scale)
    return score


def progress(way_left: Floats, whole_way: Floats) -> Floats:
    """The share of the way that has been covered."""
    return np.maximum(1.0 - way_left / (whole_way + 1e-6), 0.0)


def grasp(s: State) -> Floats:
    """Rewards an open gripper on the way to the object, and a closed one around it."""
    return np.where(s.reach < BETWEEN_FINGERS, 0.3 + 0.7 * s.closing, 0.2 * s.opening)


def lifted(s: State) -> Floats:
    """Steep in the object's first rise. Without it, learners settle for dragging it along the table."""
    rise = (s.object[:, 2] - s.start.object[:, 2]) * (1.0 / LIFT)
    return np.minimum(np.maximum(rise, 0.0), 1.0)


def staged(*stages: Floats) -> Floats:
    """Stages that build on each other: each is worth more, but only as far as the earlier are done."""
    count = len(stages)
    whole = count * (count + 1) / 2
    score = stages[-1] * (count / whole)
    for worth in range(count - 1, 0, -1):
        score = stages[worth - 1] * (score + worth / whole)
    return score


def reach_reward(s: State) -> Floats:
    """Bring the hand to the goal."""
    return near(distance(s.hand, s.goal), scale=0.15)


def move_reward(s: State) -> Floats:
    """Touch the object, then move it to the goal."""
    return staged(near(s.reach, within=0.05), progress(s.way_left, s.whole_way))


def touch_reward(s: State) -> Floats:
    """Like `move_reward`, but drawing the hand all the way in, for what has to be pulled."""
    return staged(near(s.reach), progress(s.way_left, s.whole_way))


def carry_reward(s: State) -> Floats:
    """Reach the object, grasp it, lift it, then bring it to the goal."""
    carried = progress(s.way_left, s.whole_way)
    return staged(near(s.reach, within=0.01), grasp(s), lifted(s), carried)
