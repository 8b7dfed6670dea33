"""Families in which a held tool moves something else."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from metabench._util.arrays import Floats
from metabench.families.manipulation.fitting import guide
from metabench.families.manipulation.scoring import inside, tip, tool_reward, worked
from metabench.families.props import GRIP_HALF
from metabench.tabletop import (
    CLOSE,
    FLAT,
    UP,
    Fit,
    Fixture,
    Geom,
    Loose,
    Moving,
    Scene,
    Seen,
    Slide,
    Tabletop,
    Vector,
    box,
    cylinder,
    decor,
    direction,
    distance,
    first,
    frame,
    holding,
    length,
    move_to,
    pick_up,
    region,
    shove,
)
from metabench.tasks.family import Params
from metabench.tasks.registry import register

TIP = 0.1  # m from a tool's grip to the middle of its working end

HEAD_HALF = 0.045  # m
HAMMER = Loose(
    (
        box((GRIP_HALF, 0.065, GRIP_HALF), (0.0, 0.02, 0.0), "wood"),
        box((HEAD_HALF, GRIP_HALF, GRIP_HALF), (0.0, TIP, 0.0), "graphite"),
        *decor(
            box((GRIP_HALF + 5e-4, 0.038, GRIP_HALF + 5e-4), (0.0, -0.008, 0.0), "red"),
            cylinder(0.0155, 0.003, (0.002 - HEAD_HALF, TIP, 0.0), axis="x"),
        ),
    ),
    mass=0.15,
)
NAIL_HEIGHT, NAIL_TRAVEL, NAIL_HEAD = 0.05, 0.06, 0.01  # m
# The nail points at -x. The upright fingers cannot follow it under the ledge; the hammer's head can.
NAILED_BLOCK = Fixture(
    (
        box((0.04, 0.05, 0.055), (-0.04, 0.0, 0.055), "wood"),
        box((0.02, 0.05, 0.01), (0.02, 0.0, 0.1), "dark-wood"),
    ),
    at="block",
    moving=Moving(
        (
            Slide(
                (-1, 0, 0), (0.0, NAIL_TRAVEL), random_start=(0.0, 0.01), damping=3.0, friction=0.7
            ),
        ),
        (
            box((0.035, 0.014, 0.014), (-0.035, 0.0, 0.0), None),
            *decor(
                cylinder(0.016, 0.003, (-0.003, 0.0, 0.0), axis="x"),
                cylinder(0.005, 0.035, (-0.035, 0.0, 0.0), axis="x"),
            ),
        ),
        pivot=(NAIL_TRAVEL + NAIL_HEAD, 0.0, NAIL_HEIGHT),
        mass=0.05,
    ),
)

STICK = Loose(
    (
        box((GRIP_HALF, 0.075, GRIP_HALF), (0.0, TIP - 0.075, 0.0), "wood"),
        *decor(box((GRIP_HALF + 5e-4, 0.04, GRIP_HALF + 5e-4), (0.0, -0.011, 0.0), "blue")),
    )
)
HOOK_DROP = 0.03  # m from the hooked stick's shaft to the table
HOOKED_STICK = Loose(
    (
        box((GRIP_HALF, 0.03, 0.02), (0.0, 0.0, 0.02 - HOOK_DROP), "blue"),
        box((0.008, 0.04, 0.007), (0.0, TIP - 0.032, 0.003), "wood"),
        box((0.008, 0.008, 0.013), (0.0, TIP, 0.013 - HOOK_DROP), "wood"),
    )
)
CAN_RADIUS, CAN_HALF_HEIGHT = 0.035, 0.06  # m
LOOP_HALF, LOOP_HEIGHT = 0.026, 0.02  # m


def canister(centre: Vector, *extra: Geom) -> Fixture:
    """A canister that glides on the table. It stands at `centre` from the point that is observed."""
    x, y, z = centre
    slides = tuple(
        Slide(axis, (-0.35, 0.35), random_start=(-0.02, 0.02), damping=2.0, friction=0.1)
        for axis in ((1, 0, 0), (0, 1, 0))
    )
    body = (
        cylinder(CAN_RADIUS, CAN_HALF_HEIGHT, centre, "green"),
        *decor(
            cylinder(CAN_RADIUS + 5e-4, 0.012, (x, y, z + 0.015), "white"),
            cylinder(CAN_RADIUS - 0.004, 0.005, (x, y, z + CAN_HALF_HEIGHT)),
            cylinder(0.016, 0.008, (x, y, z + CAN_HALF_HEIGHT + 0.008), "graphite"),
        ),
    )
    return Fixture((), at="canister", moving=Moving(slides, (*body, *extra), mass=0.08))


class ToolUse(Tabletop):
    """A family in which a tool is picked up, and then used on the second object."""

    reward = staticmethod(tool_reward)
    success = staticmethod(worked)

    def solve(self, s: Seen) -> Floats:
        return first((holding(s, 2 * GRIP_HALF), self.use(s)), otherwise=pick_up(s))

    @abstractmethod
    def use(self, s: Seen) -> Floats:
        """The expert's actions `(n, 4)` once it holds the tool."""


@register("hammer-v1")
class Hammer(ToolUse):
    """Pick up a hammer, and drive a nail into a block with its head."""

    scene = Scene(HAMMER, NAILED_BLOCK)
    task_space = {
        "object": region(x=(0.0, 0.15), y=(0.55, 0.63), z=GRIP_HALF),
        "block": region(x=(-0.25, -0.1), y=(0.8, 0.92)),
    }
    tolerance = 0.01
    fit = Fit((HEAD_HALF + 0.02, 0.03, 0.03), approach=(HEAD_HALF + 0.03, 0.0, 0.0), tip=TIP)

    def goal(self, task: Params) -> Floats:
        return task["block"] + (NAIL_HEAD, 0.0, NAIL_HEIGHT)

    def use(self, s: Seen) -> Floats:
        into_nail = np.maximum(s.second - np.array([0.02, 0.0, 0.0]), s.goal)
        return guide(s, self.fit, into_nail + np.array([HEAD_HALF, 0.0, 0.0]), aim=0.007)


@register("stick-push-v1")
class StickPush(ToolUse):
    """Pick up a stick, and push a canister to a point on the table with its end."""

    scene = Scene(STICK, canister(centre=(0.0, 0.0, CAN_HALF_HEIGHT - 0.04)))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.52, 0.6), z=GRIP_HALF),
        "canister": region(x=(-0.05, 0.05), y=(0.78, 0.82), z=0.04),
        "goal": region(x=(-0.14, 0.14), y=(0.94, 1.08), z=0.04),
    }
    fit = Fit((CAN_RADIUS + 0.03, CAN_RADIUS + 0.03, CAN_HALF_HEIGHT), tip=TIP)

    def use(self, s: Seen) -> Floats:
        end, way = tip(s, TIP), (s.goal - s.second) * FLAT
        ahead = direction(way)
        contact = s.second - ahead * np.array([CAN_RADIUS + GRIP_HALF, CAN_RADIUS, 0.0])
        behind, drive = shove(contact - end, way, s.second - s.previous.second, speed=0.7)
        return first(
            (length(way) < 0.025, move_to(s, s.hand, CLOSE)),
            (behind & (distance(end, contact) < 0.025), drive),
            otherwise=move_to(s, contact - 0.01 * ahead + (s.hand - end), CLOSE),
        )


@register("stick-pull-v1")
class StickPull(ToolUse):
    """Pick up a hooked stick, and pull a canister by its loop to a point on the table."""

    scene = Scene(
        HOOKED_STICK,
        canister(
            (0.0, LOOP_HALF + CAN_RADIUS + 0.01, CAN_HALF_HEIGHT - LOOP_HEIGHT),
            *frame((LOOP_HALF, LOOP_HALF), 0.012, 0.01, material="graphite"),
        ),
    )
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.55, 0.65), z=HOOK_DROP),
        "canister": region(x=(-0.06, 0.06), y=(0.86, 0.92), z=LOOP_HEIGHT),
        "goal": region(x=(-0.15, 0.15), y=(0.6, 0.74), z=LOOP_HEIGHT),
    }
    fit = Fit((LOOP_HALF, LOOP_HALF, HOOK_DROP + 0.01), approach=(0.0, 0.0, 0.065), tip=TIP)

    def use(self, s: Seen) -> Floats:
        hook, seat = tip(s, TIP), s.second + 0.02 * UP
        hooked = inside(hook, seat, np.array([LOOP_HALF, LOOP_HALF, 0.01]))
        lead = (s.goal - s.second) + (seat - hook) * UP
        pull = move_to(s, s.hand + lead, CLOSE, speed=0.6)
        return first((hooked, pull), otherwise=guide(s, self.fit, seat, aim=0.007))
