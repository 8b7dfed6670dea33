"""Families in which an object is picked up and carried."""

from __future__ import annotations

from dataclasses import replace

from metabench._util.arrays import Floats
from metabench.families.tabletop.manipulation.fitting import (
    Delivery,
    deliver,
    deliver_reward,
    set_down,
)
from metabench.families.tabletop.props import (
    AIR_GOAL,
    BLOCK,
    BLOCK_HALF,
    BLOCK_START,
    GRIP_HALF,
    wall,
)
from metabench.families.tabletop.rewards import carry_reward
from metabench.families.tabletop.skills import carry
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.scene import Fixture, Geom, Loose, Scene, box, decor, frame, region
from metabench.sim.tabletop.state import Fit, Seen
from metabench.tasks.registry import register

BIN_HALF = 0.08  # m inside, enough for the open hand
SHELF_HEIGHT = 0.12  # m
BOX_HEIGHT = 0.06  # m
LID_KNOB = 0.032  # m from the lid's underside to where it is held

# Its origin is the middle of the shelf. The board above leaves room for the hand and a little lift.
CUPBOARD = (
    box((0.1, 0.06, SHELF_HEIGHT / 2), (0.0, 0.0, -SHELF_HEIGHT / 2)),
    box((0.12, 0.01, 0.17), (0.0, 0.07, 0.05), "dark-wood"),
    box((0.1, 0.06, 0.01), (0.0, 0.0, 0.21)),
    *(box((0.01, 0.06, 0.17), (x, 0.0, 0.05)) for x in (-0.11, 0.11)),
    *decor(*(box((0.046, 0.001, 0.046), (x, -0.06, -0.064), "white") for x in (-0.049, 0.049))),
    *decor(*(box((0.002, 0.003, 0.012), (x, -0.062, -0.055), "steel") for x in (-0.012, 0.012))),
)
LID = Loose(
    (
        box((0.065, 0.065, 0.008), (0.0, 0.0, 0.008 - LID_KNOB), "yellow"),
        box((GRIP_HALF, 0.02, 0.016), material="graphite"),
    )
)


def open_box(half: float, height: float, material: str) -> tuple[Geom, ...]:
    """Four walls around a square of the table, which is painted as their floor."""
    walls = frame((half, half), 0.025, height / 2, (0.0, 0.0, height / 2), material)
    return (*walls, *decor(box((half, half, 0.0005), material=material)))


@register("pick-place-v1")
class PickPlace(Tabletop):
    """Pick up a block and hold it at a point in the air."""

    scene = Scene(BLOCK)
    task_space = {"object": BLOCK_START, "goal": AIR_GOAL}
    reward = staticmethod(carry_reward)

    def solve(self, s: Seen) -> Floats:
        return carry(s, s.goal)


@register("pick-place-wall-v1")
class PickPlaceWall(Tabletop):
    """Carry a block over a wall, and hold it at a point in the air behind it."""

    scene = Scene(BLOCK, wall(half_width=0.18, height=0.12))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.68), z=BLOCK_HALF),
        "wall": region(x=(-0.03, 0.03), y=(0.74, 0.77)),
        "goal": region(x=(-0.15, 0.15), y=(0.87, 0.99), z=(0.08, 0.2)),
    }
    fit = Fit(approach=(0.0, 0.0, 0.09))
    reward = staticmethod(deliver_reward)

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit, aim=0.015)


@register("bin-picking-v1")
class BinPicking(Delivery):
    """Take a block out of one bin and put it into the other."""

    scene = Scene(
        replace(BLOCK, at="bin", offset=(0.0, 0.0, BLOCK_HALF), jitter=(0.012, 0.04, 0.0)),
        Fixture(open_box(BIN_HALF, 0.05, "orange"), at="bin"),
        Fixture(open_box(BIN_HALF, 0.05, "blue"), at="goal", offset=(0.0, 0.0, -BLOCK_HALF)),
    )
    task_space = {
        "bin": region(x=(-0.18, -0.11), y=(0.62, 0.78)),
        "goal": region(x=(0.11, 0.25), y=(0.6, 0.9), z=BLOCK_HALF),
    }
    fit = Fit(slack=(BIN_HALF, BIN_HALF, 0.01), approach=(0.0, 0.0, 0.08))

    def solve(self, s: Seen) -> Floats:
        return set_down(s, self.fit)


@register("shelf-place-v1")
class ShelfPlace(Delivery):
    """Pick up a block and rest it on the shelf of a cupboard."""

    scene = Scene(BLOCK, Fixture(CUPBOARD, at="goal", offset=(0.0, 0.0, -BLOCK_HALF)))
    task_space = {
        "object": BLOCK_START,
        "goal": region(x=(-0.2, 0.2), y=(0.85, 0.97), z=SHELF_HEIGHT + BLOCK_HALF),
    }
    fit = Fit(slack=(0.09, 0.05, 0.002), approach=(0.0, -0.1, 0.04))

    def solve(self, s: Seen) -> Floats:
        return set_down(s, self.fit)


@register("box-close-v1")
class BoxClose(Delivery):
    """Pick up a lid by its knob and set it on its box."""

    scene = Scene(
        LID,
        Fixture(
            open_box(0.04, BOX_HEIGHT, "green"),
            at="goal",
            offset=(0.0, 0.0, -BOX_HEIGHT - LID_KNOB),
        ),
    )
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.55, 0.65), z=LID_KNOB),
        "goal": region(x=(-0.15, 0.15), y=(0.8, 0.92), z=BOX_HEIGHT + LID_KNOB),
    }
    fit = Fit(slack=(0.022, 0.022, 0.003), approach=(0.0, 0.0, 0.05), upright=True)

    def solve(self, s: Seen) -> Floats:
        return set_down(s, self.fit, width=2 * GRIP_HALF)
