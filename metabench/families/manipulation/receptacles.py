"""Families in which an object goes into or out of a goal, a hoop or a pit, or over an edge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from metabench._util.arrays import Floats
from metabench.families.manipulation.fitting import Delivery, deliver
from metabench.families.manipulation.scoring import fitted
from metabench.families.props import BLOCK, BLOCK_HALF
from metabench.tabletop import (
    CLOSE,
    TABLE_CENTRE,
    TABLE_HALF,
    UP,
    Fit,
    Fixture,
    Geom,
    Loose,
    Scene,
    Seen,
    Tabletop,
    apart,
    box,
    capsule,
    carry,
    carry_reward,
    circle,
    cylinder,
    decor,
    first,
    frame,
    move_reward,
    move_to,
    push,
    region,
    sphere,
    wire,
)
from metabench.tasks.registry import register

RADIUS = 0.025  # m
BASKET_HALF, BASKET_DEPTH, RIM_HEIGHT = 0.055, 0.07, 0.2  # m
MOUTH_HALF, NET_DEPTH, CROSSBAR = 0.07, 0.08, 0.08  # m
IN_NET = RIM_HEIGHT - BASKET_DEPTH + RADIUS  # m; the height of a ball that lies in the hoop


def ball(material: str, rod: Callable[..., Geom], radius: float, half_length: float) -> Loose:
    """A ball that is marked where a dark `rod` along each axis comes through."""
    marks = (rod(radius, half_length, material="graphite", axis=axis) for axis in "xyz")
    return Loose((sphere(RADIUS, material=material), *decor(*marks)), mass=0.05, rolling_drag=4e-4)


def hoop() -> tuple[Geom, ...]:
    """A closed net on a backboard. Its origin is on the table, and it is square to the touch."""
    bottom = RIM_HEIGHT - BASKET_DEPTH
    middle = (0.0, 0.0, bottom + BASKET_DEPTH / 2)
    rim, base = circle(0.07, (0, 0, RIM_HEIGHT)), circle(0.062, (0, 0, bottom))
    zigzags = [[(rim, base)[(i + k) % 2][i] for i in range(len(rim))] for k in (0, 1)]
    return (
        *frame((BASKET_HALF, BASKET_HALF), 0.03, BASKET_DEPTH / 2, middle, None),
        box((0.085, 0.085, 0.01), (0.0, 0.0, bottom - 0.01), None),
        box((0.11, 0.01, 0.07), (0.0, 0.085, RIM_HEIGHT + 0.05), "white"),
        box((0.012, 0.012, 0.13), (0.0, 0.107, 0.13), "graphite"),
        *wire(rim, 0.005, "orange"),
        *(cord for path in (*zigzags, base) for cord in wire(path, 0.0012, "white")),
        *decor(
            cylinder(0.062, 0.001, (0.0, 0.0, bottom - 0.001), "white"),
            box((0.045, 0.001, 0.032), (0.0, 0.075, RIM_HEIGHT + 0.037), "red"),
            box((0.039, 0.0015, 0.026), (0.0, 0.075, RIM_HEIGHT + 0.037), "white"),
            cylinder(0.04, 0.002, (0.0, 0.107, 0.002), "graphite"),
        ),
    )


def soccer_goal() -> tuple[Geom, ...]:
    """A net that is open towards the robot. Its origin is on the table, in its middle."""
    x, y, z = MOUTH_HALF + 0.005, NET_DEPTH / 2, CROSSBAR + 0.005
    arches = [[(-x, at, 0), (-x, at, z), (x, at, z), (x, at, 0)] for at in np.linspace(-y, y, 5)]
    ribs = [[(at, -y, z), (at, y, z), (at, y, 0)] for at in np.linspace(-x, x, 9)]
    bands = [[(-x, -y, at), (-x, y, at), (x, y, at), (x, -y, at)] for at in np.linspace(0, z, 5)]
    return (
        *(box((0.01, y, z / 2), (side * (x + 0.005), 0.0, z / 2), None) for side in (-1, 1)),
        box((x + 0.015, 0.01, z / 2), (0.0, y + 0.01, z / 2), None),
        box((x + 0.015, y + 0.01, 0.01), (0.0, 0.01, CROSSBAR + 0.01), None),
        *wire(arches[0], 0.006, "white"),
        *(cord for path in arches + ribs + bands for cord in wire(path, 0.001, "white")),
        *decor(box((x + 0.03, y + 0.02, 0.0004), material="green")),
        *decor(box((x + 0.03, 0.003, 0.0006), (0.0, -y, 0.0), "white")),
    )


@register("basketball-v1")
class Basketball(Delivery):
    """Pick up a ball and carry it down into a raised hoop."""

    scene = Scene(
        ball("orange", cylinder, RADIUS + 0.0002, 0.0007),
        Fixture(hoop(), at="goal", offset=(0.0, 0.0, -IN_NET)),
    )
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.58, 0.68), z=RADIUS),
        "goal": region(x=(-0.15, 0.15), y=(0.83, 0.95), z=IN_NET),
    }
    fit = Fit(slack=(BASKET_HALF, BASKET_HALF, 0.02), approach=(0.0, 0.0, BASKET_DEPTH + 0.03))

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit, width=2 * RADIUS)


@register("soccer-v1")
class Soccer(Tabletop):
    """Push a ball along the table, over the line and into a goal mouth."""

    scene = Scene(
        ball("white", capsule, 0.012, RADIUS + 0.001),
        Fixture(soccer_goal(), at="goal", offset=(0.0, 0.0, -RADIUS)),
    )
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.68), z=RADIUS),
        "goal": region(x=(-0.18, 0.18), y=(0.9, 1.0), z=RADIUS),
    }
    fit = Fit(slack=(MOUTH_HALF, NET_DEPTH / 2 - 0.005, 0.02))
    reward = staticmethod(move_reward)
    success = staticmethod(fitted)

    def solve(self, s: Seen) -> Floats:
        # From the side, aim in front of the net, so as to come in between the posts.
        aside = s.object[:, 0] - s.goal[:, 0]
        aim = s.goal.copy()
        aim[:, 0] += aside.clip(-0.02, 0.02)
        aim[:, 1] += 0.04 - (2.0 * (np.abs(aside) - 0.02)).clip(0.0, 0.13)
        scored = (s.object[:, 1] > s.goal[:, 1] - 0.025) & (np.abs(aside) < MOUTH_HALF)
        return first((scored, move_to(s, s.hand, CLOSE)), otherwise=push(s, aim, RADIUS))


DEPTH = 0.07  # m; the fingers reach the bottom before the palm reaches the table
BOTTOM = BLOCK_HALF - DEPTH  # m; the height of a block in a pit
SLAB = 0.75  # m of table on each side of a pit
BLOCK_RADIUS = 0.022  # m; between the distances to a block's face and to its edge
EDGE = 0.34  # m along x, where the table of `Sweep` ends, above a tray

PIT_PLACES = region(x=(-0.15, 0.15), y=(0.78, 0.89), z=BOTTOM)


def top(x: tuple[float, float], y: tuple[float, float], z: float = 0.0) -> Geom:
    """A piece of the table's top, between those coordinates."""
    half = ((x[1] - x[0]) / 2, (y[1] - y[0]) / 2, DEPTH / 2)
    return box(half, (x[0] + half[0], y[0] + half[1], z - DEPTH / 2), "table")


_X, _NEAR, _FAR = TABLE_HALF[0], TABLE_CENTRE - TABLE_HALF[1], TABLE_CENTRE + TABLE_HALF[1]
_SUNK = -0.0001  # m, because faces that coincide are lit twice
BORDER = decor(
    *(top((-_X, _X), y, _SUNK) for y in ((_NEAR, 0.7), (0.96, _FAR))),
    *(top(x, (0.7, 0.96), _SUNK) for x in ((-_X, -0.21), (0.21, _X))),
)


def pit(half_x: float, half_y: float, at: str) -> tuple[Fixture, Fixture]:
    """The table, with a pit in which a block would lie at the task parameter `at`.

    The slabs that are felt move with the pit. So that the table's outline stays put, what is drawn
    is a smaller moving top inside a fixed border. That holds for a pit in `PIT_PLACES`.
    """
    middle = (0.0, 0.0, -DEPTH / 2)
    inner = (half_x - 0.001, half_y - 0.001)
    geoms = (
        *frame((half_x, half_y), SLAB, DEPTH / 2, middle, None),
        *decor(*frame((half_x, half_y), 0.31, DEPTH / 2, middle, "table")),
        *decor(*frame(inner, 0.008, DEPTH / 2 + 0.0005, middle, "graphite")),
        *decor(box((half_x, half_y, 0.0005), (0.0, 0.0, -DEPTH), "steel")),
    )
    moving = Fixture(geoms, at, offset=(0.0, 0.0, -BOTTOM), pit_depth=DEPTH)
    return moving, Fixture(BORDER, at=None)


@register("pick-out-of-hole-v1")
class PickOutOfHole(Tabletop):
    """Lift a block out of a pit, and hold it at a point in the air."""

    scene = Scene(replace(BLOCK, at="pit", jitter=(0.012, 0.03, 0.0)), *pit(0.085, 0.06, at="pit"))
    task_space = {
        "pit": region(x=(-0.1, 0.1), y=(0.78, 0.86), z=BOTTOM),
        "goal": region(x=(-0.15, 0.15), y=(0.52, 0.64), z=(0.1, 0.25)),
    }
    reward = staticmethod(carry_reward)

    def solve(self, s: Seen) -> Floats:
        inside = s.object[:, 2] < BLOCK_HALF + 0.01
        return carry(s, first((inside, s.object + 0.1 * UP), otherwise=s.goal))


@register("hand-insert-v1")
class HandInsert(Delivery):
    """Pick up a block, and take it down to the bottom of a pit without letting go."""

    scene = Scene(BLOCK, *pit(0.055, 0.04, at="goal"))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.68), z=BLOCK_HALF),
        "goal": PIT_PLACES,
    }
    fit = Fit(slack=(0.055, 0.04, 0.015), approach=(0.0, 0.0, DEPTH + 0.03), held=True)

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit)


@register("sweep-into-v1")
class SweepInto(Tabletop):
    """Sweep a block along the table until it drops into a pit."""

    scene = Scene(BLOCK, *pit(0.05, 0.05, at="goal"))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.58, 0.66), z=BLOCK_HALF),
        "goal": PIT_PLACES,
    }
    fit = Fit(slack=(0.05, 0.05, DEPTH - 2 * BLOCK_HALF))
    reward = staticmethod(move_reward)
    success = staticmethod(fitted)

    def solve(self, s: Seen) -> Floats:
        falling = (s.object[:, 2] < 0.0) & (apart(s.object, s.goal) < 0.05)
        wait = move_to(s, s.hand, CLOSE)
        return first((falling, wait), otherwise=push(s, s.goal, BLOCK_RADIUS))


@register("sweep-v1")
class Sweep(Tabletop):
    """Sweep a block sideways to a point at the table's edge, without pushing it over."""

    scene = Scene(
        BLOCK,
        Fixture(
            (
                top((-_X, EDGE), (_NEAR, _FAR)),
                *decor(box((0.1, 0.4, 0.0005), (EDGE + 0.12, TABLE_CENTRE, -DEPTH), "steel")),
            ),
            at=None,
            pit_depth=DEPTH,
        ),
    )
    task_space = {
        "object": region(x=(-0.1, 0.05), y=(0.62, 0.78), z=BLOCK_HALF),
        "goal": region(x=0.3, y=(0.5, 0.9), z=BLOCK_HALF),
    }
    fit = Fit(slack=(EDGE - 0.3, 0.05, 0.015))
    reward = staticmethod(move_reward)
    success = staticmethod(fitted)

    def solve(self, s: Seen) -> Floats:
        return push(s, s.goal, BLOCK_RADIUS, speed=0.55)  # Any faster, it may tumble off.
