"""A long lever that starts level, pointing at the robot."""

from __future__ import annotations

import math

from metabench.arrays import Floats
from metabench.families.registry import register
from metabench.families.tabletop.geoms import box, capsule, cylinder, decor, sphere
from metabench.families.tabletop.mechanisms.mechanism import Mechanism, starting
from metabench.families.tabletop.rewards import carry_reward
from metabench.families.tabletop.scene import Fixture, Hinge, Moving, Scene, region
from metabench.families.tabletop.skills import carry
from metabench.families.tabletop.state import Seen

LENGTH, BALL_RADIUS = 0.18, 0.02  # m

LEVER = Fixture(
    (
        box((0.04, 0.04, 0.04), (0.0, 0.0, 0.04), "blue"),
        *decor(
            box((0.06, 0.06, 0.004), (0.0, 0.0, 0.004), "graphite"),
            *(cylinder(0.03, 0.006, (x, 0.0, 0.09), "blue", "x") for x in (-0.02, 0.02)),
            cylinder(0.009, 0.031, (0.0, 0.0, 0.095), axis="x"),
        ),
    ),
    at="lever",
    moving=Moving(
        (Hinge((-1, 0, 0), (0.0, math.pi / 2 + 0.1), damping=0.1, friction=0.25),),
        (
            capsule(0.01, LENGTH / 2 + 0.01, (0.0, -LENGTH / 2, 0.0), axis="y"),
            sphere(BALL_RADIUS, (0.0, -LENGTH, 0.0)),
        ),
        pivot=(0.0, 0.0, 0.095),
        handle=(0.0, -LENGTH, 0.0),
    ),
)


@register("lever-pull-v1")
class LeverPull(Mechanism):
    """Grip the lever's ball, and raise it a quarter turn."""

    scene = Scene(starting(LEVER, 0.0, or_up_to=0.15))
    task_space = {"lever": region(x=(-0.1, 0.1), y=(0.87, 0.95))}
    solved_at = math.pi / 2
    tolerance = 0.03
    reward = staticmethod(carry_reward)

    def solve(self, s: Seen) -> Floats:
        return carry(s, s.object + self.onward(s), 2 * BALL_RADIUS)
