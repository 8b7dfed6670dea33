"""A safe's door, with a lever that hangs straight down when it is locked."""

from __future__ import annotations

from metabench.arrays import Floats
from metabench.families.registry import register
from metabench.families.tabletop.geoms import box, capsule, cylinder, decor
from metabench.families.tabletop.mechanisms.mechanism import Mechanism, starting
from metabench.families.tabletop.scene import Fixture, Hinge, Moving, Scene, region
from metabench.families.tabletop.skills import carry
from metabench.families.tabletop.state import Seen

UNLOCKED = 1.2  # rad
KNOB_RADIUS = 0.012  # m

LOCK = Fixture(
    (
        box((0.13, 0.07, 0.145), (0.0, 0.07, 0.145), "graphite"),
        *decor(
            box((0.112, 0.002, 0.127), (0.0, 0.0, 0.145), "green"),
            cylinder(0.03, 0.003, (0.0, -0.003, 0.225), axis="y"),
            *(cylinder(0.007, 0.02, (-0.114, -0.002, z)) for z in (0.07, 0.22)),
            cylinder(0.008, 0.002, (0.0, -0.002, 0.11), "red", "y"),
        ),
    ),
    at="safe",
    moving=Moving(
        (Hinge((0, -1, 0), (0.0, UNLOCKED + 0.1), damping=0.03, friction=0.12),),
        (
            capsule(0.01, 0.05, (0.0, 0.0, -0.04), "yellow"),
            capsule(KNOB_RADIUS, 0.04, (0.0, -0.032, -0.08), "yellow", "y"),
            *decor(cylinder(0.017, 0.012, material="yellow", axis="y")),
        ),
        pivot=(0.0, -0.012, 0.225),  # Any lower, the knob wedges the palm down into the table.
        handle=(0.0, -0.045, -0.08),
        mass=0.15,
    ),
)


class _Lock(Mechanism):
    task_space = {"safe": region(x=(-0.1, 0.1), y=(0.84, 0.92))}
    tolerance = 0.015

    def solve(self, s: Seen) -> Floats:
        return carry(s, s.object + self.onward(s), 2 * KNOB_RADIUS)


@register("door-lock-v1")
class DoorLock(_Lock):
    """Turn the lock's lever down by its knob."""

    scene = Scene(starting(LOCK, UNLOCKED, or_up_to=UNLOCKED - 0.2))
    solved_at = 0.0


@register("door-unlock-v1")
class DoorUnlock(_Lock):
    """Swing the lock's lever up to the right by its knob."""

    scene = Scene(starting(LOCK, 0.0, or_up_to=0.2))
    solved_at = UNLOCKED
