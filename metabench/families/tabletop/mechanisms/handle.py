"""A handle on an arm that runs up and down a tower, as on a toaster."""

from __future__ import annotations

import math
from dataclasses import replace

from metabench._util.arrays import Floats
from metabench.families.tabletop.mechanisms.mechanism import Mechanism, press, starting
from metabench.families.tabletop.rewards import carry_reward
from metabench.families.tabletop.skills import FLAT, UP, carry
from metabench.sim.tabletop.scene import Fixture, Moving, Scene, Slide, box, decor, region
from metabench.sim.tabletop.state import Seen
from metabench.tasks.registry import register

TRAVEL = 0.1  # m
GRIP_HALF = (0.028, 0.012, 0.018)  # m

HANDLE = Fixture(
    (
        box((0.055, 0.04, 0.08), (0.0, 0.13, 0.08), "blue"),
        *decor(
            box((0.063, 0.048, 0.005), (0.0, 0.13, 0.005), "graphite"),
            box((0.013, 0.001, 0.065), (0.0, 0.09, 0.08), "graphite"),
            box((0.058, 0.043, 0.003), (0.0, 0.13, 0.16), "steel"),
        ),
    ),
    at="handle",
    moving=Moving(
        (Slide((0, 0, 1), (0.0, TRAVEL), damping=4.0, friction=2.0),),
        (
            box(GRIP_HALF, material="red"),
            box((0.012, 0.052, 0.01), (0.0, 0.04, -0.028), "steel"),
        ),
        pivot=(0.0, 0.0, 0.055),
        mass=0.2,
    ),
)
UP_HANDLE = starting(HANDLE, TRAVEL, or_up_to=TRAVEL - 0.02)
DOWN_HANDLE = starting(HANDLE, 0.0, or_up_to=0.02)
AHEAD = {"handle": region(x=(-0.1, 0.1), y=(0.76, 0.86))}
TO_THE_LEFT = {"handle": region(x=(-0.25, -0.15), y=(0.65, 0.8))}


@register("handle-press-v1")
class HandlePress(Mechanism):
    """Press the handle down."""

    scene = Scene(UP_HANDLE)
    task_space = AHEAD
    solved_at = 0.0
    tolerance = 0.02

    def solve(self, s: Seen) -> Floats:
        return press(s, self.onward(s), depth=GRIP_HALF[2])


@register("handle-press-side-v1")
class HandlePressSide(HandlePress):
    """Press the handle down, on a tower that faces the robot's right."""

    scene = Scene(replace(UP_HANDLE, yaw=math.pi / 2))
    task_space = TO_THE_LEFT


@register("handle-pull-v1")
class HandlePull(Mechanism):
    """Grip the handle by its ends and pull it up."""

    scene = Scene(DOWN_HANDLE)
    task_space = AHEAD
    solved_at = TRAVEL
    tolerance = 0.02
    reward = staticmethod(carry_reward)
    width = 2 * GRIP_HALF[0]

    def solve(self, s: Seen) -> Floats:
        # The fingers would slip off at the stop, and every task's is at the same height.
        return carry(s, s.object * FLAT + s.goal * UP, self.width)


@register("handle-pull-side-v1")
class HandlePullSide(HandlePull):
    """Grip the handle across and pull it up, on a tower that faces the robot's right."""

    scene = Scene(replace(DOWN_HANDLE, yaw=math.pi / 2))
    task_space = TO_THE_LEFT
    width = 2 * GRIP_HALF[1]
