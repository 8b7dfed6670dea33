"""A plate that runs along a track in the table, with a covered slot at its far end."""

from __future__ import annotations

import math
from dataclasses import replace

from metabench._util.arrays import Floats
from metabench.families.tabletop.mechanisms.mechanism import (
    Mechanism,
    drive,
    press,
    starting,
    touch_reward,
)
from metabench.families.tabletop.skills import UP
from metabench.sim.tabletop.scene import Fixture, Moving, Scene, Slide, box, cylinder, decor, region
from metabench.sim.tabletop.state import Seen
from metabench.tasks.registry import register

TRAVEL = 0.22  # m
RADIUS, HALF_HEIGHT = 0.055, 0.012  # m

TRACK = Fixture(
    (
        box((0.085, 0.035, 0.025), (0.0, TRAVEL + 0.07, 0.025), None),
        *(box((0.012, 0.04, 0.025), (x, TRAVEL, 0.025), "green") for x in (-0.073, 0.073)),
        *decor(
            box((0.085, 0.035, 0.01), (0.0, TRAVEL + 0.07, 0.04), "green"),
            box((0.085, 0.02, 0.015), (0.0, TRAVEL + 0.085, 0.015), "green"),
            *(
                box((0.012, 0.013, 0.015), (x, TRAVEL + 0.052, 0.015), "green")
                for x in (-0.073, 0.073)
            ),
            box((0.061, TRAVEL / 2 + 0.065, 0.0005), (0.0, TRAVEL / 2, 0.0005), "graphite"),
            box((0.004, TRAVEL / 2, 0.0005), (0.0, TRAVEL / 2, 0.001), "steel"),
        ),
    ),
    at="track",
    moving=Moving(
        (Slide((0, 1, 0), (0.0, TRAVEL), damping=1.5, friction=1.2),),
        (
            cylinder(RADIUS, HALF_HEIGHT, material="white"),
            *decor(
                cylinder(0.047, HALF_HEIGHT + 0.0003, material="blue"),
                cylinder(0.041, HALF_HEIGHT + 0.0006, material="white"),
            ),
        ),
        pivot=(0.0, 0.0, HALF_HEIGHT + 0.001),
        handle=(0.0, 0.0, HALF_HEIGHT),
    ),
)
PLATE_OUT = starting(TRACK, 0.0, or_up_to=0.05)
PLATE_IN = starting(TRACK, TRAVEL, or_up_to=TRAVEL - 0.03)
AHEAD = {"track": region(x=(-0.1, 0.1), y=(0.58, 0.66))}
ACROSS = {"track": region(x=(-0.05, 0.05), y=(0.62, 0.8))}


@register("plate-slide-v1")
class PlateSlide(Mechanism):
    """Push a plate by its rim into the slot ahead."""

    scene = Scene(PLATE_OUT)
    task_space = AHEAD
    solved_at = TRAVEL
    tolerance = 0.03

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), RADIUS)


@register("plate-slide-side-v1")
class PlateSlideSide(PlateSlide):
    """Push a plate by its rim into the slot on the left."""

    scene = Scene(replace(PLATE_OUT, yaw=math.pi / 2))
    task_space = ACROSS


@register("plate-slide-back-v1")
class PlateSlideBack(Mechanism):
    """Press on a plate whose far rim is covered, and drag it out of the slot ahead."""

    scene = Scene(PLATE_IN)
    task_space = AHEAD
    solved_at = 0.0
    tolerance = 0.03
    reward = staticmethod(touch_reward)

    def solve(self, s: Seen) -> Floats:
        return press(s, self.onward(s) - UP * 0.004)


@register("plate-slide-back-side-v1")
class PlateSlideBackSide(PlateSlideBack):
    """Press on a plate whose far rim is covered, and drag it out of the slot on the left."""

    scene = Scene(replace(PLATE_IN, yaw=math.pi / 2))
    task_space = ACROSS
