"""Things that turn about a hinge: a door, its lock, a dial, a faucet and a lever."""

from __future__ import annotations

import math

from metabench._util.arrays import Floats
from metabench.families.mechanisms.mechanism import Mechanism, starting
from metabench.tabletop import (
    Fixture,
    Hinge,
    Moving,
    Scene,
    Seen,
    Vector,
    box,
    capsule,
    carry,
    carry_reward,
    cylinder,
    decor,
    drive,
    region,
    sphere,
)
from metabench.tasks.registry import register

SWING = 1.4  # rad
BAR_RADIUS = 0.01  # m

DOOR = Fixture(
    (
        box((0.14, 0.01, 0.1), (0.0, 0.15, 0.1), "dark-wood"),
        box((0.14, 0.07, 0.01), (0.0, 0.07, 0.19), "dark-wood"),
        *(box((0.013, 0.07, 0.09), (x, 0.07, 0.09), "dark-wood") for x in (-0.127, 0.127)),
        *decor(
            box((0.12, 0.07, 0.001), (0.0, 0.07, 0.001), "dark-wood"),
            *(cylinder(0.013, 0.018, (-0.13, -0.014, z)) for z in (0.04, 0.16)),
        ),
    ),
    at="cupboard",
    moving=Moving(
        (Hinge((0, 0, -1), (0.0, SWING + 0.15), damping=0.15, friction=0.15),),
        (
            box((0.135, 0.013, 0.098), (0.135, 0.0, 0.0), "wood"),
            capsule(BAR_RADIUS, 0.06, (0.23, -0.08, 0.03)),
            capsule(BAR_RADIUS, 0.045, (0.23, -0.045, -0.02), axis="y"),
            *decor(
                box((0.085, 0.014, 0.07), (0.115, 0.0, 0.0), "table"),
                cylinder(0.018, 0.002, (0.23, -0.014, -0.02), axis="y"),
            ),
        ),
        pivot=(-0.13, -0.014, 0.101),
        handle=(0.23, -0.08, 0.06),
        mass=0.6,
    ),
)


class _Door(Mechanism):
    task_space = {"cupboard": region(x=(-0.05, 0.1), y=(0.86, 0.94))}
    tolerance = 0.04


@register("door-open-v1")
class DoorOpen(_Door):
    """Take the door's handle and swing it open."""

    scene = Scene(starting(DOOR, 0.0, or_up_to=0.15))
    solved_at = SWING

    def solve(self, s: Seen) -> Floats:
        return carry(s, s.object + self.onward(s), 2 * BAR_RADIUS)


@register("door-close-v1")
class DoorClose(_Door):
    """Get round to the outside of the open door, and push it shut."""

    scene = Scene(starting(DOOR, SWING, or_up_to=SWING - 0.3))
    hand_start = region(x=(-0.05, 0.05), y=(0.55, 0.65), z=(0.23, 0.29))  # above the open door
    solved_at = 0.0

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), BAR_RADIUS, clearance=0.08)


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
    handle_radius = HANDLE_RADIUS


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
