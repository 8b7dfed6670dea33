"""Families in which the table has a pit or an edge."""

from __future__ import annotations

from dataclasses import replace

from metabench._util.arrays import Floats
from metabench.families.tabletop.manipulation.fitting import Delivery, deliver, fitted
from metabench.families.tabletop.props import BLOCK, BLOCK_HALF
from metabench.families.tabletop.rewards import carry_reward, move_reward
from metabench.families.tabletop.skills import CLOSE, UP, apart, carry, first, move_to, push
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.scene import (
    TABLE_CENTRE,
    TABLE_HALF,
    Fixture,
    Geom,
    Scene,
    box,
    decor,
    frame,
    region,
)
from metabench.sim.tabletop.state import Fit, Seen
from metabench.tasks.registry import register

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
