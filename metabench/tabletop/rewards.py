"""Reward terms. Each gives a score from 0 to 1 for every slot, `(n,)`.

They use arithmetic and square roots alone, which round the same way whatever the batch's size. Each
is one compiled call, because NumPy's fixed cost for each operation would be most of a step.
"""

from __future__ import annotations

import numpy as np

from metabench._util.arrays import Floats
from metabench._util.kernels import ufunc
from metabench.sim.tabletop.state import State, distance

BETWEEN_FINGERS = 0.025  # m from the hand within which an object is inside the gripper
LIFT = 0.025  # m by which an object has to rise to count as lifted


def near(gap: Floats, within: float = 0.0, scale: float = 0.1) -> Floats:
    """1 while a distance `(n,)` is `within` bounds, and a half when it is longer by `scale`."""
    return _near(gap, within, scale)


@ufunc("(),(),()->()")
def _near(gap: float, within: float, scale: float, out: Floats) -> None:
    out[0] = scale / np.maximum(gap + (scale - within), scale)


def progress(way_left: Floats, whole_way: Floats) -> Floats:
    """The share `(n,)` of the way that has been covered."""
    return _progress(way_left, whole_way)


@ufunc("(),()->()")
def _progress(way_left: float, whole_way: float, out: Floats) -> None:
    out[0] = np.maximum(1.0 - way_left / (whole_way + 1e-6), 0.0)


def grasp(s: State) -> Floats:
    """High `(n,)` for an open gripper on the way to the object, and for a closed one around it."""
    return _grasp(s.reach, s.closing, s.opening)


@ufunc("(),(),()->()")
def _grasp(reach: float, closing: float, opening: float, out: Floats) -> None:
    out[0] = 0.3 + 0.7 * closing if reach < BETWEEN_FINGERS else 0.2 * opening


def lifted(s: State) -> Floats:
    """1 `(n,)` once the object has risen 2.5 cm. Without this, learners settle for dragging it."""
    return _lifted(s.object, s.start.object)


@ufunc("(k),(k)->()")
def _lifted(now: Floats, start: Floats, out: Floats) -> None:
    out[0] = min(max((now[2] - start[2]) * (1.0 / LIFT), 0.0), 1.0)


def staged(*stages: Floats) -> Floats:
    """Scores `(n,)` that build on each other: each is worth more, as far as the earlier are done."""
    return _staged(np.array(stages).T)


@ufunc("(k)->()")
def _staged(stages: Floats, out: Floats) -> None:
    whole, score = len(stages) * (len(stages) + 1) / 2, 0.0
    for worth in range(len(stages), 0, -1):
        score = stages[worth - 1] * (score + worth / whole)
    out[0] = score


def reach_reward(s: State) -> Floats:
    """A whole reward `(n,)`: bring the hand to the goal."""
    return near(distance(s.hand, s.goal), scale=0.15)


def move_reward(s: State) -> Floats:
    """A whole reward `(n,)`: touch the object, then move it to the goal."""
    return staged(near(s.reach, within=0.05), progress(s.way_left, s.whole_way))


def touch_reward(s: State) -> Floats:
    """Like `move_reward`, but drawing the hand all the way in, for what has to be pulled."""
    return staged(near(s.reach), progress(s.way_left, s.whole_way))


def carry_reward(s: State) -> Floats:
    """A whole reward `(n,)`: reach the object, grasp it, lift it, then bring it to the goal."""
    carried = progress(s.way_left, s.whole_way)
    return staged(near(s.reach, within=0.01), grasp(s), lifted(s), carried)
