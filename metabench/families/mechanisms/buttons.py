"""Push buttons that latch, worked from the front or from above, in the open or behind a wall."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from metabench._util.arrays import Floats
from metabench._util.kernels import ufunc
from metabench.families.mechanisms.mechanism import Mechanism, starting
from metabench.families.props import wall
from metabench.tabletop import (
    CLOSE,
    UP,
    Fixture,
    Moving,
    Scene,
    Seen,
    Slide,
    State,
    box,
    capsule,
    cylinder,
    decor,
    first,
    move_to,
    press,
    progress,
    region,
    separation,
    staged,
)
from metabench.tasks.registry import register

FRONT_TRAVEL, TOP_TRAVEL = 0.04, 0.05  # m

FRONT_BUTTON = Fixture(
    (
        box((0.06, 0.05, 0.07), (0.0, 0.05, 0.07), "yellow"),
        *decor(
            box((0.068, 0.058, 0.005), (0.0, 0.05, 0.005), "graphite"),
            cylinder(0.036, 0.003, (0.0, -0.003, 0.085), "graphite", "y"),
        ),
    ),
    at="button",
    moving=Moving(
        (Slide((0, 1, 0), (0.0, FRONT_TRAVEL), damping=4.0, friction=2.0),),
        (cylinder(0.026, 0.03, (0.0, 0.03, 0.0), "red", "y"),),
        pivot=(0.0, -0.055, 0.085),
        mass=0.1,
    ),
)
TOP_BUTTON = Fixture(
    (
        box((0.065, 0.065, 0.03), (0.0, 0.0, 0.03), "yellow"),
        *decor(
            box((0.072, 0.072, 0.005), (0.0, 0.0, 0.005), "graphite"),
            cylinder(0.034, 0.003, (0.0, 0.0, 0.063), "graphite"),
        ),
    ),
    at="button",
    moving=Moving(
        (Slide((0, 0, -1), (0.0, TOP_TRAVEL), damping=6.0, friction=3.0),),
        (
            cylinder(0.04, 0.01, (0.0, 0.0, -0.01), "red"),
            capsule(0.018, 0.035, (0.0, 0.0, -0.04)),
        ),
        pivot=(0.0, 0.0, 0.136),
        mass=0.15,
    ),
)
WALL = replace(wall(half_width=0.08, height=0.21), at="button", offset=(0.0, -0.16, 0.0))
OVER_WALL = UP * 0.035
"""From the wall's top to a height at which the fingertips clear it."""
PAST_WALL = np.array([0.0, 0.035, 0.0])


def wall_reward(s: State) -> Floats:
    """Touch the object by way of the wall's top, so that leaning on the wall is no optimum."""
    crossing = s.second + OVER_WALL
    return _over_and_press(s.hand, crossing, s.object, s.reach, s.way_left, s.whole_way)


@ufunc("(k),(k),(k),(),(),()->()")
def _over_and_press(
    hand: Floats,
    crossing: Floats,
    button: Floats,
    reach: Floats,
    way_left: Floats,
    whole_way: Floats,
    out: Floats,
) -> None:
    before = hand[1] < crossing[1]
    way = separation(hand, crossing) + separation(crossing, button) if before else reach
    out[0] = staged(0.1 / np.maximum(way + 0.05, 0.1), progress(way_left, whole_way))


def over_wall(s: Seen, beyond: Floats) -> Floats:
    """Cross the wall, and then take the actions `beyond`."""
    crossing = s.second + OVER_WALL
    return first(
        (s.hand[:, 1] > crossing[:, 1] + PAST_WALL[1], beyond),
        (s.hand[:, 2] > crossing[:, 2] - 0.015, move_to(s, crossing + 2 * PAST_WALL, CLOSE)),
        otherwise=move_to(s, crossing - PAST_WALL, CLOSE),
    )


@register("button-press-v1")
class ButtonPress(Mechanism):
    """Press a button in from the front."""

    scene = Scene(starting(FRONT_BUTTON, 0.0, or_up_to=0.008))
    task_space = {"button": region(x=(-0.1, 0.1), y=(0.87, 0.94))}
    solved_at = FRONT_TRAVEL
    tolerance = 0.008


@register("button-press-wall-v1")
class ButtonPressWall(ButtonPress):
    """Cross a wall, come down behind it, and press a button in from the front."""

    scene = Scene(*ButtonPress.scene.parts, WALL)
    reward = staticmethod(wall_reward)

    def solve(self, s: Seen) -> Floats:
        return over_wall(s, super().solve(s))


@register("button-press-topdown-v1")
class ButtonPressTopdown(Mechanism):
    """Press a mushroom button down from above."""

    scene = Scene(starting(TOP_BUTTON, 0.0, or_up_to=0.01))
    task_space = {"button": region(x=(-0.1, 0.1), y=(0.85, 0.92))}
    solved_at = TOP_TRAVEL
    tolerance = 0.01

    def solve(self, s: Seen) -> Floats:
        return press(s, self.onward(s))


@register("button-press-topdown-wall-v1")
class ButtonPressTopdownWall(ButtonPressTopdown):
    """Cross a wall, and press the mushroom button behind it down."""

    scene = Scene(*ButtonPressTopdown.scene.parts, WALL)
    reward = staticmethod(wall_reward)

    def solve(self, s: Seen) -> Floats:
        return over_wall(s, super().solve(s))


COFFEE_MACHINE = (
    box((0.08, 0.06, 0.16), (0.0, 0.12, 0.16), "red"),
    box((0.08, 0.045, 0.045), (0.0, 0.015, 0.275), "red"),
    *decor(
        box((0.083, 0.108, 0.004), (0.0, 0.075, 0.322), "steel"),
        box((0.065, 0.001, 0.032), (0.0, -0.03, 0.275), "graphite"),
        box((0.065, 0.001, 0.105), (0.0, 0.06, 0.115), "steel"),
        box((0.08, 0.055, 0.0005), (0.0, 0.005, 0.0005), "graphite"),
        cylinder(0.026, 0.008, (0.0, 0.0, 0.222)),
        cylinder(0.007, 0.008, (0.0, 0.0, 0.206), "graphite"),
        cylinder(0.045, 0.025, (0.0, 0.12, 0.35), "dark-wood"),
        cylinder(0.048, 0.004, (0.0, 0.12, 0.379), "graphite"),
    ),
)
"""It faces the robot, and its origin is the place on the table under the spout.

Its column begins 6 cm behind that place. Its head begins 3 cm in front and 23 cm up, so a hand that
is lower than 12 cm passes under it.
"""

TRAVEL = 0.028  # m
BUTTON = Moving(
    (Slide((0, 1, 0), (0.0, TRAVEL), damping=3.0, friction=1.0),),
    (box((0.014, 0.02, 0.012), (0.0, 0.02, 0.0), "yellow"),),
    pivot=(0.0, -0.066, 0.275),
    mass=0.05,
)


@register("coffee-button-v1")
class CoffeeButton(Mechanism):
    """Press the small button high on the coffee machine."""

    scene = Scene(starting(Fixture(COFFEE_MACHINE, "machine", BUTTON), 0.0, or_up_to=0.004))
    task_space = {"machine": region(x=(-0.1, 0.1), y=(0.84, 0.92))}
    solved_at = TRAVEL
    tolerance = 0.008
