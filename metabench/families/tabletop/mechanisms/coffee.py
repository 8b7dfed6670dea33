"""The coffee machine, and its button."""

from __future__ import annotations

from metabench.arrays import Floats
from metabench.families.registry import register
from metabench.families.tabletop.geoms import box, cylinder, decor
from metabench.families.tabletop.mechanisms.mechanism import Mechanism, starting
from metabench.families.tabletop.mechanisms.moves import drive
from metabench.families.tabletop.scene import Fixture, Moving, Scene, Slide, region
from metabench.families.tabletop.state import Seen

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

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), radius=0.0)
