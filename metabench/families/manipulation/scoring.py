"""Rewards and success tests for bringing an object's tip to a target, as the family's `Fit` says.

They read the `Fit` from the state, so that a mixed batch calls each once for all such families. A
function with an underscore sees one slot, whose vectors are arrays or tuples of three numbers.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from metabench._util.arrays import Bools, Floats
from metabench._util.kernels import inlined, ufunc
from metabench.tabletop import Seen, State, distance, grasp_term, length, near, progress, staged

FUNNEL = 0.04  # m beside the way in, from which the route leads to its entrance instead
LEVEL = 0.1  # the sine of half the tilt, 11 degrees, up to which an object is upright


def tip(s: Seen, along: Floats | float) -> Floats:
    """The point of the object that lies `along` its own y axis."""
    return _each_tip(s.object, s.object_quaternion, along)


@ufunc("(k),(q),()->(k)")
def _each_tip(origin: Floats, quaternion: Floats, along: float, out: Floats) -> None:
    w, x, y, z = quaternion
    out[0] = origin[0] + 2 * (x * y - w * z) * along
    out[1] = origin[1] + (1 - 2 * (x * x + z * z)) * along
    out[2] = origin[2] + 2 * (y * z + w * x) * along


@ufunc("(k),(k)->()")
def astray(offset: Floats, approach: Floats, out: Floats) -> None:
    """How far a point at `offset` from its target is from the way in."""
    out[0] = _astray(offset, approach)


@inlined
def _astray(offset: Any, approach: Floats) -> float:
    total = 0.0
    for axis in range(3):
        x, end = offset[axis], approach[axis]
        total += (x - min(max(x, min(end, 0.0)), max(end, 0.0))) ** 2
    return math.sqrt(total)


@ufunc("(k),(k),(k)->()", returns="b1")
def inside(point: Floats, centre: Floats, half: Floats, out: Bools) -> None:
    """Whether each point is in the box that reaches `half` from `centre` along each axis."""
    out[0] = True
    for axis in range(3):
        out[0] &= abs(point[axis] - centre[axis]) < half[axis]


@inlined
def _minus(a: Any, b: Any) -> tuple[float, float, float]:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def _length(v: Any) -> Any:
    return math.sqrt(v[0] * v[0] + v[1] * v[1] + v[2] * v[2])


@inlined
def _route_length(point: Floats, target: Floats, approach: Floats) -> Any:
    """How far a point has to go to its target, by the way in.

    The straight distance would be least when pressed against the outside of a bin or a socket.
    """
    offset = _minus(point, target)
    share = min(_astray(offset, approach) / FUNNEL, 1.0)
    last_leg = approach[0] * share, approach[1] * share, approach[2] * share
    return _length(_minus(offset, last_leg)) + _length(last_leg)


def gripped(s: State) -> Bools:
    """Whether the object's origin is between the fingers, and they have closed on it."""
    return (s.reach < 0.03) & (s.opening > 0.1) & (s.opening < 0.7)


def fitted(s: State) -> Bools:
    """The object's tip is at the goal, and it is upright or held if it has to be."""
    there = inside(tip(s, s.tip_length), s.goal, s.slack)
    if not np.count_nonzero(there):
        return there
    upright = length(s.object_quaternion[:, 1:3]) < LEVEL
    return there & (upright | s.may_tilt) & (gripped(s) | s.may_let_go)


def worked(s: State) -> Bools:
    """The second object is at the goal, and the tool is in the hand with its tip at that object."""
    there = distance(s.second, s.goal) < s.tolerance
    if not np.count_nonzero(there):
        return there
    return there & gripped(s) & inside(tip(s, s.tip_length), s.second, s.slack)


def deliver_reward(s: State) -> Floats:
    """Reach the object, grasp it, then bring its tip to the goal by the way in."""
    return _deliver(s.reach, s.closing, s.opening, tip(s, s.tip_length), s.goal, s.approach)


@ufunc("(),(),(),(k),(k),(k)->()")
def _deliver(
    reach: Floats,
    closing: Floats,
    opening: Floats,
    point: Floats,
    goal: Floats,
    approach: Floats,
    out: Floats,
) -> None:
    left = _route_length(point, goal, approach)
    # One half pulls evenly from afar, and the other is steep where precision is needed.
    delivered = 0.5 * max(1.0 - left / 0.5, 0.0) + 0.05 / (left + 0.1)
    out[0] = staged(near(reach, 0.01, 0.1), grasp_term(reach, closing, opening), delivered)


def tool_reward(s: State) -> Floats:
    """Reach the tool, grasp it, bring its tip to the second object, then move that to the goal."""
    point = tip(s, s.tip_length)
    return _use(s.reach, s.closing, s.opening, point, s.approach, s.second, s.start.second, s.goal)


@ufunc("(),(),(),(k),(k),(k),(k),(k)->()")
def _use(
    reach: Floats,
    closing: Floats,
    opening: Floats,
    point: Floats,
    approach: Floats,
    second: Floats,
    start: Floats,
    goal: Floats,
    out: Floats,
) -> None:
    left = _route_length(point, second, approach)
    engaged = 0.15 / max(left + 0.11, 0.15)  # 1 within 4 cm, where the two touch
    moved = progress(_length(_minus(second, goal)), _length(_minus(start, goal)))
    out[0] = staged(near(reach, 0.01, 0.1), grasp_term(reach, closing, opening), engaged, moved)
