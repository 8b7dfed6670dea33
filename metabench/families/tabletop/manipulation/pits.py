"""Families in which the table has a pit or an edge."""

from __future__ import annotations

from dataclasses import replace

from metabench.arrays import Floats
from metabench.families.registry import register
from metabench.families.tabletop.family import Tabletop
from metabench.families.tabletop.geoms import box, decor, frame
from metabench.families.tabletop.manipulation.fitting import Delivery, deliver, fitted
from metabench.families.tabletop.manipulation.props import BLOCK, BLOCK_HALF
from metabench.families.tabletop.rewards import carry_reward, move_reward
from metabench.families.tabletop.scene import Fixture, Scene, region
from metabench.families.tabletop.skills import CLOSE, UP, apart, carry, first, move_to, push
from metabench.families.tabletop.state import Fit, Seen

DEPTH = 0.07  # m; the fingers reach the bottom before the palm reaches the table
BOTTOM = BLOCK_HALF - DEPTH  # m; the height of a block in a pit
SLAB = 0.75  # m of table on each side of a pit
BLOCK_RADIUS = 0.022  # m; between the distances to a block's face and to its edge
EDGE = 0.04  # m from the goal of `Sweep` to the table's edge


def pit(half_x: float, half_y: float, at: str) -> Fixture:
    """The table, with a pit in which a block would lie at the task parameter `at`."""
    slabs = frame((half_x, half_y), SLAB, DEPTH / 2, (0.0, 0.0, -DEPTH / 2), "table")
    lining = frame(
        (half_x - 0.001, half_y - 0.001),
        0.008,
        DEPTH / 2,
        (0.0, 0.0, 0.0005 - DEPTH / 2),
        "graphite",
    )
    floor = box((half_x, half_y, 0.0005), (0.0, 0.0, -DEPTH), "steel")
    return Fixture(
        (*slabs, *decor(*lining, floor)), at, offset=(0.0, 0.0, -BOTTOM), pit_depth=DEPTH
    )


@register("pick-out-of-hole-v1")
class PickOutOfHole(Tabletop):
    """Lift a block out of a pit, and hold it at a point in the air."""

    scene = Scene(replace(BLOCK, at="pit", jitter=(0.012, 0.03, 0.0)), pit(0.085, 0.06, at="pit"))
    task_space = {
        "pit": region(x=(-0.1, 0.1), y=(0.72, 0.82), z=BOTTOM),
        "goal": region(x=(-0.15, 0.15), y=(0.52, 0.64), z=(0.1, 0.25)),
    }
    reward = staticmethod(carry_reward)

    def solve(self, s: Seen) -> Floats:
        inside = s.object[:, 2] < BLOCK_HALF + 0.01
        return carry(s, first((inside, s.object + 0.1 * UP), otherwise=s.goal))


@register("hand-insert-v1")
class HandInsert(Delivery):
    """Pick up a block, and take it down to the bottom of a pit without letting go."""

    scene = Scene(BLOCK, pit(0.055, 0.04, at="goal"))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.7), z=BLOCK_HALF),
        "goal": region(x=(-0.15, 0.15), y=(0.8, 0.92), z=BOTTOM),
    }
    fit = Fit(slack=(0.055, 0.04, 0.015), approach=(0.0, 0.0, DEPTH + 0.03), held=True)

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit)


@register("sweep-into-v1")
class SweepInto(Tabletop):
    """Sweep a block along the table until it drops into a pit."""

    scene = Scene(BLOCK, pit(0.05, 0.05, at="goal"))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.68), z=BLOCK_HALF),
        "goal": region(x=(-0.15, 0.15), y=(0.82, 0.94), z=BOTTOM),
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
            (box((0.5, 0.5, DEPTH / 2), (-0.5, 0.0, -DEPTH / 2), "table"),),
            at=None,
            offset=(0.3 + EDGE, 0.75, 0.0),
            pit_depth=DEPTH,
        ),
    )
    task_space = {
        "object": region(x=(-0.1, 0.05), y=(0.62, 0.78), z=BLOCK_HALF),
        "goal": region(x=0.3, y=(0.5, 0.9), z=BLOCK_HALF),
    }
    fit = Fit(slack=(EDGE, 0.05, 0.005))
    reward = staticmethod(move_reward)
    success = staticmethod(fitted)

    def solve(self, s: Seen) -> Floats:
        return push(s, s.goal, BLOCK_RADIUS)
