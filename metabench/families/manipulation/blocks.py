"""Families in which the hand reaches a point, or pushes or carries an object to it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from metabench._util.arrays import Bools, Floats
from metabench._util.kernels import ufunc
from metabench.families.manipulation.fitting import (
    Delivery,
    deliver,
    set_down,
)
from metabench.families.manipulation.scoring import deliver_reward, fitted
from metabench.families.mechanisms.buttons import COFFEE_MACHINE
from metabench.families.props import (
    AIR_GOAL,
    BLOCK,
    BLOCK_HALF,
    BLOCK_START,
    GRIP_HALF,
    PUCK,
    PUCK_HALF_HEIGHT,
    PUCK_RADIUS,
    wall,
)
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
    State,
    Tabletop,
    box,
    carry,
    carry_reward,
    cylinder,
    decor,
    distance,
    first,
    frame,
    holding,
    move_reward,
    move_to,
    near,
    push,
    reach_reward,
    region,
    separation,
    staged,
    wire,
)
from metabench.tasks.registry import register

WALL_CLEARANCE = 0.03  # m by which the hand's position has to pass the wall's top


def reached(s: State) -> Bools:
    """The hand is at the goal."""
    return distance(s.hand, s.goal) < s.tolerance


@register("reach-v1")
class Reach(Tabletop):
    """Move the hand to a point in the air."""

    scene = Scene(BLOCK)
    task_space = {"object": BLOCK_START, "goal": AIR_GOAL}
    reward = staticmethod(reach_reward)
    success = staticmethod(reached)

    def solve(self, s: Seen) -> Floats:
        return move_to(s, s.goal)


@ufunc("(k),(k),(k)->()")
def _climb_and_reach(hand: Floats, top: Floats, goal: Floats, out: Floats) -> None:
    """Height still to be climbed counts double, so that rising beats leaning on the wall."""
    climb = max(top[2] + WALL_CLEARANCE - hand[2], 0.0) if hand[1] < top[1] else 0.0
    out[0] = 0.15 / (separation(hand, goal) + 2.0 * climb + 0.15)


@register("reach-wall-v1")
class ReachWall(Tabletop):
    """Move the hand over a wall, to a point behind it."""

    scene = Scene(BLOCK, wall(half_width=0.16, height=0.18))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.68), z=BLOCK_HALF),
        "wall": region(x=(-0.03, 0.03), y=(0.73, 0.77)),
        "goal": region(x=(-0.15, 0.15), y=(0.85, 0.97), z=(0.05, 0.2)),
    }
    hand_start = region(x=(-0.05, 0.05), y=(0.55, 0.65), z=(0.09, 0.13))
    success = staticmethod(reached)

    @staticmethod
    def reward(s: State) -> Floats:
        return _climb_and_reach(s.hand, s.second, s.goal)

    def solve(self, s: Seen) -> Floats:
        top, ahead = s.second + UP * WALL_CLEARANCE, s.hand[:, 1] - s.second[:, 1]
        foot = s.hand * FLAT + top * UP
        foot[:, 1] = s.second[:, 1] - 0.05
        target = first(
            (ahead > 0.03, s.goal),
            (s.hand[:, 2] > top[:, 2] - 0.012, s.goal * FLAT + top * UP),
            otherwise=foot,
        )
        return move_to(s, target)


WALL_HALF_WIDTH = 0.085  # m
WALL_END = WALL_HALF_WIDTH + PUCK_RADIUS  # m from the wall's middle, where a puck just passes


@register("push-v1")
class Push(Tabletop):
    """Push a puck away from the robot, to a point on the table."""

    scene = Scene(PUCK)
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.7), z=PUCK_HALF_HEIGHT),
        "goal": region(x=(-0.2, 0.2), y=(0.78, 0.98), z=PUCK_HALF_HEIGHT),
    }
    reward = staticmethod(move_reward)

    def solve(self, s: Seen) -> Floats:
        return push(s, s.goal, PUCK_RADIUS)


@register("push-back-v1")
class PushBack(Push):
    """Get beyond a puck, and push it towards the robot, to a point on the table."""

    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.78, 0.86), z=PUCK_HALF_HEIGHT),
        "goal": region(x=(-0.2, 0.2), y=(0.5, 0.7), z=PUCK_HALF_HEIGHT),
    }


@ufunc("(k),(k),(),()->()")
def _push_around(puck: Floats, top: Floats, reach: Floats, way_left: Floats, out: Floats) -> None:
    """The way to the wall's nearer end counts double, so that it beats leaning on the wall."""
    detour = max(WALL_END - abs(puck[0] - top[0]), 0.0) if puck[1] < top[1] else 0.0
    left = way_left + 2.0 * detour
    out[0] = staged(near(reach, 0.05, 0.1), np.maximum(1.0 - left / 0.75, 0.0))


@register("push-wall-v1")
class PushWall(Tabletop):
    """Push a puck around a wall, to a point on the table behind it."""

    scene = Scene(PUCK, wall(WALL_HALF_WIDTH, height=0.06))
    task_space = {
        "object": region(x=(-0.04, 0.04), y=(0.57, 0.62), z=PUCK_HALF_HEIGHT),
        "wall": region(x=(-0.015, 0.015), y=(0.72, 0.74)),
        "goal": region(x=(-0.15, 0.15), y=(0.88, 1.06), z=PUCK_HALF_HEIGHT),
    }

    @staticmethod
    def reward(s: State) -> Floats:
        return _push_around(s.object, s.second, s.reach, s.way_left)

    def solve(self, s: Seen) -> Floats:
        from_wall = s.object - s.second
        side = np.where(from_wall[:, 0] + 0.2 * s.goal[:, 0] < 0.0, -1.0, 1.0)
        # First out past the wall's end, well clear of its corner, and then straight ahead.
        beside = s.object.copy()
        beside[:, 0] = s.second[:, 0] + side * (WALL_END + 0.05)
        beside[:, 1] = s.second[:, 1] - 0.02
        out = np.abs(from_wall[:, 0]) > WALL_END + 0.005
        ahead = s.object + np.array([0.0, 0.1, 0.0])
        aim = first((from_wall[:, 1] > 0.04, s.goal), (out, ahead), otherwise=beside)
        return push(s, aim, PUCK_RADIUS)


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


MUG_RADIUS, MUG_HALF_HEIGHT = 0.032, 0.028  # m
MUG = Loose(
    (
        cylinder(MUG_RADIUS, MUG_HALF_HEIGHT, material="white"),
        *decor(
            cylinder(MUG_RADIUS - 0.004, 0.0005, (0.0, 0.0, MUG_HALF_HEIGHT), "dark-wood"),
            cylinder(MUG_RADIUS + 0.0003, 0.005, (0.0, 0.0, 0.016), "blue"),
        ),
        *wire(
            [(0, 0.031, 0.018), (0, 0.046, 0.013), (0, 0.046, -0.009), (0, 0.031, -0.016)],
            0.004,
            "white",
        ),
    ),
    mass=0.15,
)


def machine(at: str) -> Fixture:
    """The machine, standing so that a mug at the task parameter `at` is under its spout."""
    return Fixture(COFFEE_MACHINE, at, offset=(0.0, 0.0, -MUG_HALF_HEIGHT))


@register("coffee-push-v1")
class CoffeePush(Tabletop):
    """Push a mug under the coffee machine's spout, without knocking it over."""

    scene = Scene(MUG, machine(at="goal"))
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.68), z=MUG_HALF_HEIGHT),
        "goal": region(x=(-0.15, 0.15), y=(0.82, 0.92), z=MUG_HALF_HEIGHT),
    }
    fit = Fit(slack=(0.03, 0.035, 0.01), upright=True)
    reward = staticmethod(move_reward)
    success = staticmethod(fitted)

    def solve(self, s: Seen) -> Floats:
        return push(s, s.goal, MUG_RADIUS, speed=0.55, clearance=0.08)


@register("coffee-pull-v1")
class CoffeePull(Delivery):
    """Take a mug from under the coffee machine, and stand it at a point on the table."""

    scene = Scene(replace(MUG, at="machine", jitter=(0.02, 0.015, 0.0)), machine(at="machine"))
    task_space = {
        "machine": region(x=(-0.1, 0.1), y=(0.82, 0.9), z=MUG_HALF_HEIGHT),
        "goal": region(x=(-0.2, 0.2), y=(0.52, 0.7), z=MUG_HALF_HEIGHT),
    }
    fit = Fit(slack=(0.04, 0.04, 0.01), upright=True)

    def solve(self, s: Seen) -> Floats:
        # The machine's head is in the way from above, so the hand comes in from the front.
        off = np.abs(s.hand - s.object)
        lined_up = (off[:, 0] < 0.01) & (off[:, 2] < 0.04)
        grip = np.where(distance(s.hand, s.object) < 0.01, CLOSE, OPEN)
        return first(
            (holding(s, 2 * MUG_RADIUS), move_to(s, s.goal + (s.hand - s.object), CLOSE)),
            (lined_up, move_to(s, s.object, grip)),
            otherwise=move_to(s, s.object - np.array([0.0, 0.07, 0.0])),
        )
