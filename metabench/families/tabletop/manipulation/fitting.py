"""Families in which a ring fits over a peg, or a peg into a socket.

They read it from the state, so that a mixed batch calls each of them once for all such families.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from metabench._util.arrays import Bools, Floats
from metabench._util.kernels import ufunc
from metabench.families.tabletop.props import GRIP_HALF
from metabench.sim.tabletop.state import Fit
from metabench.tabletop import (
    CLOSE,
    OPEN,
    Fixture,
    Geom,
    Loose,
    Scene,
    Seen,
    State,
    Tabletop,
    box,
    cylinder,
    decor,
    distance,
    first,
    frame,
    grasp,
    holding,
    length,
    move_to,
    near,
    pick_up,
    progress,
    region,
    staged,
)
from metabench.tabletop.skills import FLAT, UP
from metabench.tasks.family import Params
from metabench.tasks.registry import register

FUNNEL = 0.04  # m beside the way in, from which the route leads to its entrance instead
LEVEL = 0.1  # the sine of half the tilt, 11 degrees, up to which an object is upright


def tip(s: Seen, along: Floats | float) -> Floats:
    """The point of the object that lies `along` its own y axis."""
    return _tip(s.object, s.object_quaternion, along)


@ufunc("(k),(q),()->(k)")
def _tip(origin: Floats, quaternion: Floats, along: float, out: Floats) -> None:
    w, x, y, z = quaternion
    out[0] = origin[0] + 2 * (x * y - w * z) * along
    out[1] = origin[1] + (1 - 2 * (x * x + z * z)) * along
    out[2] = origin[2] + 2 * (y * z + w * x) * along


def astray(offset: Floats, approach: Floats) -> Floats:
    """How far a point at `offset` from its target is from the way in."""
    return _astray(offset, approach)


@ufunc("(k),(k)->()")
def _astray(offset: Floats, approach: Floats, out: Floats) -> None:
    total = 0.0
    for axis in range(len(offset)):
        x, end = offset[axis], approach[axis]
        total += (x - min(max(x, min(end, 0.0)), max(end, 0.0))) ** 2
    out[0] = np.sqrt(total)


def route_length(offset: Floats, approach: Floats) -> Floats:
    """How far a point at `offset` from its target has to go, by the way in.

    The straight distance would be least when pressed against the outside of a bin or a socket.
    """
    last_leg = approach * np.minimum(astray(offset, approach) / FUNNEL, 1.0)[:, None]
    return distance(offset, last_leg) + length(last_leg)


def inside(point: Floats, centre: Floats, half: Floats) -> Bools:
    """Whether each point is in the box that reaches `half` from `centre` along each axis."""
    return _inside(point, centre, half)


@ufunc("(k),(k),(k)->()", returns="b1")
def _inside(point: Floats, centre: Floats, half: Floats, out: Bools) -> None:
    out[0] = True
    for axis in range(len(point)):
        out[0] &= abs(point[axis] - centre[axis]) < half[axis]


def gripped(s: State) -> Bools:
    """Whether the object's origin is between the fingers, and they have closed on it."""
    return (s.reach < 0.03) & (s.opening > 0.1) & (s.opening < 0.7)


def fitted(s: State) -> Bools:
    """The object's tip is at the goal, and it is upright or held if it has to be."""
    there = inside(tip(s, s.tip_length), s.goal, s.slack)
    if not there.any():
        return there
    upright = length(s.object_quaternion[:, 1:3]) < LEVEL
    return there & (upright | s.may_tilt) & (gripped(s) | s.may_let_go)


def worked(s: State) -> Bools:
    """The second object is at the goal, and the tool is in the hand with its tip at that object."""
    there = distance(s.second, s.goal) < s.tolerance
    if not there.any():
        return there
    return there & gripped(s) & inside(tip(s, s.tip_length), s.second, s.slack)


def deliver_reward(s: State) -> Floats:
    """Reach the object, grasp it, then bring its tip to the goal by the way in."""
    left = route_length(tip(s, s.tip_length) - s.goal, s.approach)
    # One half pulls evenly from afar, and the other is steep where precision is needed.
    delivered = 0.5 * np.maximum(1.0 - left / 0.5, 0.0) + 0.05 / (left + 0.1)
    return staged(near(s.reach, within=0.01), grasp(s), delivered)


def tool_reward(s: State) -> Floats:
    """Reach the tool, grasp it, bring its tip to the second object, then move that to the goal."""
    left = route_length(tip(s, s.tip_length) - s.second, s.approach)
    engaged = 0.15 / np.maximum(left + 0.11, 0.15)  # 1 within 4 cm, where the two touch
    moved = progress(distance(s.second, s.goal), distance(s.start.second, s.goal))
    return staged(near(s.reach, within=0.01), grasp(s), engaged, moved)


def guide(s: Seen, fit: Fit, to: Floats, aim: float = 0.005) -> Floats:
    """Lift the held object, line its tip up with the way in to within `aim`, and go in."""
    point, approach = tip(s, fit.tip), np.array(fit.approach)
    off = astray(point - to, approach)
    entrance = to + approach * ((off - aim) / aim).clip(0.0, 1.0)[:, None]
    too_low = (off > 2 * aim) & (point[:, 2] < entrance[:, 2] - 0.015)
    target = first((too_low, point * FLAT + entrance * UP), otherwise=entrance)
    return move_to(s, target + (s.hand - point), CLOSE)


def deliver(s: Seen, fit: Fit, width: float = 0.04, aim: float = 0.005) -> Floats:
    """Pick the object up, and bring its tip to the goal by the way in."""
    return first((holding(s, width), guide(s, fit, s.goal, aim)), otherwise=pick_up(s))


def set_down(s: Seen, fit: Fit, width: float = 0.04, aim: float = 0.005) -> Floats:
    """Deliver the object, let go of it, and back out."""
    there = inside(tip(s, fit.tip), s.goal, 0.8 * np.array(fit.slack))
    away = s.object + np.array(fit.approach) * (s.opening[:, None] > 0.8)
    return first((there, move_to(s, away, OPEN)), otherwise=deliver(s, fit, width, aim))


class Delivery(Tabletop):
    """A family in which an object is picked up and fitted at the goal."""

    reward = staticmethod(deliver_reward)
    success = staticmethod(fitted)


RING_HOLE, RING_AHEAD = 0.022, 0.08  # m: half the hole's width, and from the grip to its middle
RING = Loose(
    (
        box((GRIP_HALF, 0.042, GRIP_HALF), material="green"),
        *frame((RING_HOLE, RING_HOLE), 0.016, GRIP_HALF, (0.0, RING_AHEAD, 0.0), "steel"),
    )
)
POST_HEIGHT = 0.08  # m
POST = (
    box((0.012, 0.012, POST_HEIGHT / 2), (0.0, 0.0, POST_HEIGHT / 2), "red"),
    *decor(cylinder(0.055, 0.0005, material="dark-wood")),
)

PEG_TIP = 0.09  # m from the grip
PEG = Loose(
    (
        box((GRIP_HALF, 0.06, GRIP_HALF), (0.0, PEG_TIP - 0.06, 0.0), "yellow"),
        *decor(box((GRIP_HALF + 3e-4, 0.027, GRIP_HALF + 3e-4), (0.0, -0.004, 0.0), "green")),
    )
)
SOCKET_HEIGHT, SOCKET_DEPTH = 0.08, 0.06  # m


def socket(play: float, material: str) -> tuple[Geom, ...]:
    """A block with a hole in the side that faces the robot. Its origin is the hole's far end."""
    hole, y, side = GRIP_HALF + play, -SOCKET_DEPTH / 2, 0.02
    below = (SOCKET_HEIGHT - hole) / 2
    return (
        *(box((side, -y, hole), (x * (hole + side), y, 0.0), material) for x in (-1, 1)),
        box((hole + 2 * side, -y, below), (0.0, y, -hole - below), material),
        box((hole + 2 * side, -y, side), (0.0, y, hole + side), material),
        box((hole + 2 * side, 0.015, below + hole + side), (0.0, 0.015, side - below), material),
        *decor(box((hole, 0.0005, hole), material="graphite")),
    )


@register("assembly-v1")
class Assembly(Delivery):
    """Pick up a ring by its handle, and lower it over a peg."""

    scene = Scene(RING, Fixture(POST, at="goal", offset=(0.0, 0.0, -GRIP_HALF)))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.55, 0.63), z=GRIP_HALF),
        "goal": region(x=(-0.15, 0.15), y=(0.82, 0.94), z=GRIP_HALF),
    }
    fit = Fit((0.02, 0.02, 0.03), approach=(0.0, 0.0, POST_HEIGHT + 0.025), tip=RING_AHEAD)

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit, width=2 * GRIP_HALF, aim=0.004)


@register("disassemble-v1")
class Disassemble(Delivery):
    """Take a ring by its handle, and lift it off its peg."""

    scene = Scene(
        replace(RING, at="peg", offset=(0.0, -RING_AHEAD, GRIP_HALF), jitter=(0.008, 0.008, 0.0)),
        Fixture(POST, at="peg"),
    )
    task_space = {"peg": region(x=(-0.15, 0.15), y=(0.72, 0.9))}
    fit = Fit((0.05, 0.05, 0.035), tip=RING_AHEAD, held=True)

    def goal(self, task: Params) -> Floats:
        return task["peg"] + (0.0, 0.0, POST_HEIGHT + 0.06)

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit, width=2 * GRIP_HALF)


@register("peg-insert-side-v1")
class PegInsertSide(Delivery):
    """Pick up a peg, and push it into a socket in the side of a block."""

    scene = Scene(PEG, Fixture(socket(play=0.007, material="blue"), at="goal"))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.55, 0.65), z=GRIP_HALF),
        "goal": region(x=(-0.2, 0.2), y=(0.88, 1.0), z=SOCKET_HEIGHT),
    }
    fit = Fit((0.015, 0.015, 0.015), approach=(0.0, -SOCKET_DEPTH - 0.025, 0.0), tip=PEG_TIP)

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit, width=2 * GRIP_HALF, aim=0.004)


@register("peg-unplug-side-v1")
class PegUnplugSide(Delivery):
    """Take hold of a peg that sticks out of the side of a block, and pull it out."""

    scene = Scene(
        replace(
            PEG, at="socket", offset=(0.0, -PEG_TIP - 0.006, -0.0014), jitter=(0.001, 0.005, 0.0)
        ),
        Fixture(socket(play=0.0015, material="white"), at="socket"),
    )
    task_space = {"socket": region(x=(-0.2, 0.2), y=(0.82, 0.96), z=SOCKET_HEIGHT)}
    fit = Fit((0.05, 0.04, 0.05), tip=PEG_TIP, held=True)

    def goal(self, task: Params) -> Floats:
        return task["socket"] - (0.0, SOCKET_DEPTH + 0.05, 0.0)

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit, width=2 * GRIP_HALF)
