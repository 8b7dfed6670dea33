"""Reward terms. Each gives a score from 0 to 1 for every slot, `(n,)`.

They use arithmetic and square roots alone, which round the same way whatever the batch's size.
"""

from __future__ import annotations

import numpy as np

from metabench.arrays import Floats
from metabench.families.tabletop.state import State

BETWEEN_FINGERS = 0.025  # m from the hand within which an object is inside the gripper


def length(vectors: Floats) -> Floats:
    """The lengths `(n,)` of vectors `(n, 2)` or `(n, 3)`."""
    squares = vectors * vectors
    total = squares[:, 0] + squares[:, 1]
    return np.sqrt(total + squares[:, 2] if vectors.shape[1] == 3 else total)


def distance(a: Floats, b: Floats) -> Floats:
    return length(a - b)


def near(a: Floats, b: Floats, within: float = 0.0, scale: float = 0.1) -> Floats:
    """1 while the points are `within` each other, and a half when they are `scale` further apart."""
    score: Floats = scale / np.maximum(distance(a, b) + (scale - within), scale)
    return score


def progress(point: Floats, start: Floats, goal: Floats) -> Floats:
    """The share of the way from `start` to `goal` that `point` has come."""
    return np.maximum(1.0 - distance(point, goal) / (distance(start, goal) + 1e-6), 0.0)


def grasp(s: State) -> Floats:
    """Rewards an open gripper on the way to the object, and a closed one around it."""
    inside = distance(s.hand, s.object) < BETWEEN_FINGERS
    return np.where(inside, 0.3 + 0.7 * s.closing, 0.2 * s.opening)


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
    return near(s.hand, s.goal, scale=0.15)


def move_reward(s: State) -> Floats:
    """Touch the object, then move it to the goal."""
    return staged(near(s.hand, s.object, within=0.05), progress(s.object, s.start.object, s.goal))


def carry_reward(s: State) -> Floats:
    """Reach the object, grasp it, then bring it to the goal."""
    carried = progress(s.object, s.start.object, s.goal)
    return staged(near(s.hand, s.object, within=0.01), grasp(s), carried)
