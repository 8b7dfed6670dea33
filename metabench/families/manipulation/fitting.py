"""Families in which a ring fits over a peg, or a peg into a socket."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from metabench._util.arrays import Floats
from metabench.families.manipulation.scoring import (
    astray,
    deliver_reward,
    fitted,
    inside,
    tip,
)
from metabench.families.props import GRIP_HALF
from metabench.tabletop import (
    CLOSE,
    FLAT,
    OPEN,
    UP,
    Fit,
    Fixture,
    Geom,
    Loose,
    Scene,
    Seen,
    Tabletop,
    box,
    cylinder,
    decor,
    first,
    frame,
    holding,
    move_to,
    pick_up,
    region,
)
from metabench.tasks.family import Params
from metabench.tasks.registry import register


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


def set_down(s: Seen, fit: Fit, width: float = 0.04) -> Floats:
    """Deliver the object, let go of it, and back out."""
    there = inside(tip(s, fit.tip), s.goal, 0.8 * np.array(fit.slack))
    away = s.object + np.array(fit.approach) * (s.opening[:, None] > 0.8)
    return first((there, move_to(s, away, OPEN)), otherwise=deliver(s, fit, width))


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
