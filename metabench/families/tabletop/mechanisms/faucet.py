"""A tap whose long handle starts by pointing at the robot."""

from __future__ import annotations

from metabench.arrays import Floats
from metabench.families.registry import register
from metabench.families.tabletop.geoms import capsule, cylinder, decor
from metabench.families.tabletop.mechanisms.mechanism import Mechanism, starting
from metabench.families.tabletop.mechanisms.moves import drive
from metabench.families.tabletop.scene import Fixture, Hinge, Moving, Scene, region
from metabench.families.tabletop.state import Seen

TURN = 1.2  # rad, either way
HANDLE_RADIUS = 0.013  # m

FAUCET = Fixture(
    (
        capsule(0.024, 0.085, (0.0, 0.0, 0.061)),
        capsule(0.013, 0.055, (0.0, -0.045, 0.07), axis="y"),
        *decor(
            cylinder(0.042, 0.005, (0.0, 0.0, 0.005)),
            cylinder(0.011, 0.012, (0.0, -0.087, 0.056)),
            cylinder(0.065, 0.001, (0.0, -0.09, 0.001), "white"),
            cylinder(0.014, 0.001, (0.0, -0.087, 0.0015), "graphite"),
        ),
    ),
    at="faucet",
    moving=Moving(
        (Hinge((0, 0, 1), (-TURN - 0.1, TURN + 0.1), damping=0.06, friction=0.15),),
        (
            capsule(HANDLE_RADIUS, 0.09, (0.0, -0.08, 0.0), "blue", "y"),
            *decor(cylinder(0.027, 0.016), cylinder(0.011, 0.017, material="red")),
        ),
        pivot=(0.0, 0.0, 0.145),  # Any lower, the handle wedges the palm down into the table.
        handle=(0.0, -0.14, 0.0),
        mass=0.2,
    ),
)


class _Faucet(Mechanism):
    task_space = {"faucet": region(x=(-0.1, 0.1), y=(0.85, 0.93))}
    tolerance = 0.03

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), HANDLE_RADIUS)


@register("faucet-open-v1")
class FaucetOpen(_Faucet):
    """Push the tap's handle round to the right."""

    scene = Scene(starting(FAUCET, 0.0, or_up_to=-0.25))
    solved_at = TURN


@register("faucet-close-v1")
class FaucetClose(_Faucet):
    """Push the tap's handle round to the left."""

    scene = Scene(starting(FAUCET, 0.0, or_up_to=0.25))
    solved_at = -TURN
