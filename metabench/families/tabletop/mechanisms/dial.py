"""A dial that lies flat, and can be turned past its mark."""

from __future__ import annotations

import math

from metabench.arrays import Floats
from metabench.families.registry import register
from metabench.families.tabletop.geoms import Vector, box, capsule, cylinder, decor
from metabench.families.tabletop.mechanisms.mechanism import Mechanism, starting
from metabench.families.tabletop.scene import Fixture, Hinge, Moving, Scene, region
from metabench.families.tabletop.skills import carry
from metabench.families.tabletop.state import Seen

MARK = 2.1  # rad
CRANK, PEG_RADIUS = 0.05, 0.011  # m


def _on_scale(angle: float) -> Vector:
    return (-0.083 * math.sin(angle), -0.083 * math.cos(angle), 0.02)


DIAL = Fixture(
    (
        box((0.1, 0.1, 0.01), (0.0, 0.0, 0.01), "graphite"),
        *decor(
            *(cylinder(0.003, 0.001, _on_scale(MARK * i / 6), "white") for i in range(-2, 10)),
            cylinder(0.009, 0.002, _on_scale(MARK), "yellow"),
        ),
    ),
    at="dial",
    moving=Moving(
        (Hinge((0, 0, -1), (-0.7, MARK + 1.0), damping=0.015, friction=0.06),),
        (
            cylinder(0.068, 0.01, material="white"),
            capsule(PEG_RADIUS, 0.03, (0.0, -CRANK, 0.03), "red"),
            *decor(
                box((0.003, 0.034, 0.0105), (0.0, -0.034, 0.0), "red"),
                cylinder(0.012, 0.011),
            ),
        ),
        pivot=(0.0, 0.0, 0.03),
        handle=(0.0, -CRANK, 0.038),
        mass=0.25,
    ),
)


@register("dial-turn-v1")
class DialTurn(Mechanism):
    """Crank a dial clockwise by its peg, and stop at the mark."""

    scene = Scene(starting(DIAL, 0.0, or_up_to=0.4))
    task_space = {"dial": region(x=(-0.1, 0.1), y=(0.75, 0.85))}
    solved_at = MARK
    tolerance = 0.015

    def solve(self, s: Seen) -> Floats:
        return carry(s, s.object + self.onward(s), 2 * PEG_RADIUS)
