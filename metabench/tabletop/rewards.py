"""Reward terms. Each gives a score from 0 to 1 for every slot, `(n,)`.

They use arithmetic and square roots alone, which round the same way whatever the batch's size. The
whole rewards are compiled from the same terms, since NumPy's fixed cost would be most of a step.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from metabench._util.arrays import Floats
from metabench._util.kernels import inlined, ufunc
from metabench.sim.tabletop.state import State, separation

BETWEEN_FINGERS = 0.025  # m from the hand within which an object is inside the gripper
LIFT = 0.025  # m by which an object has to rise to count as lifted


@inlined
def near(gap: Floats, within: float = 0.0, scale: float = 0.1) -> Floats:
    """1 while a distance `(n,)` is `within` bounds, and a half when it is longer by `scale`."""
    score: Floats = scale / np.maximum(gap + (scale - within), scale)
    return score


@inlined
def progress(way_left: Floats, whole_way: Floats) -> Floats:
    """The share `(n,)` of the way that has been covered."""
    return np.maximum(1.0 - way_left / (whole_way + 1e-6), 0.0)


def grasp(s: State) -> Floats:
    """High `(n,)` for an open gripper on the way to the object, and for a closed one around it."""
    return grasp_term(s.reach, s.closing, s.opening)


@inlined
def grasp_term(reach: Floats, closing: Floats, opening: Floats) -> Floats:
    around, away = reach < BETWEEN_FINGERS, reach >= BETWEEN_FINGERS
    score: Any = around * (0.3 + 0.7 * closing) + away * (0.2 * opening)
    return score  # type: ignore[no-any-return]


def lifted(s: State) -> Floats:
    """1 `(n,)` once the object has risen 2.5 cm. Without this, learners settle for dragging it."""
    return _lift_term(s.object[:, 2] - s.start.object[:, 2])


@inlined
def _lift_term(rise: Floats) -> Floats:
    score: Floats = np.minimum(np.maximum(rise * (1.0 / LIFT), 0.0), 1.0)
    return score


@inlined
def staged(*stages: Floats | float) -> Floats:
    """Scores `(n,)` that build on each other: each is worth more, as far as the earlier are done."""
    whole = len(stages) * (len(stages) + 1) / 2
    score: Any = 0.0
    for worth in range(len(stages), 0, -1):
        score = stages[worth - 1] * (score + worth / whole)
    return score  # type: ignore[no-any-return]


def reach_reward(s: State) -> Floats:
    """A whole reward `(n,)`: bring the hand to the goal."""
    return _reach(s.hand, s.goal)


@ufunc("(k),(k)->()")
def _reach(hand: Floats, goal: Floats, out: Floats) -> None:
    out[0] = near(separation(hand, goal), 0.0, 0.15)


def move_reward(s: State) -> Floats:
    """A whole reward `(n,)`: touch the object, then move it to the goal."""
    return _move(s.reach, 0.05, s.way_left, s.whole_way)


def touch_reward(s: State) -> Floats:
    """Like `move_reward`, but drawing the hand all the way in, for what has to be pulled."""
    return _move(s.reach, 0.0, s.way_left, s.whole_way)


@ufunc("(),(),(),()->()")
def _move(reach: Floats, within: float, way_left: Floats, whole_way: Floats, out: Floats) -> None:
    out[0] = staged(near(reach, within, 0.1), progress(way_left, whole_way))


def carry_reward(s: State) -> Floats:
    """A whole reward `(n,)`: reach the object, grasp it, lift it, then bring it to the goal."""
    return _carry(s.reach, s.closing, s.opening, s.object, s.start.object, s.way_left, s.whole_way)


@ufunc("(),(),(),(k),(k),(),()->()")
def _carry(
    reach: Floats,
    closing: Floats,
    opening: Floats,
    place: Floats,
    start: Floats,
    way_left: Floats,
    whole_way: Floats,
    out: Floats,
) -> None:
    grasped, raised = grasp_term(reach, closing, opening), _lift_term(place[2] - start[2])
    out[0] = staged(near(reach, 0.01, 0.1), grasped, raised, progress(way_left, whole_way))
