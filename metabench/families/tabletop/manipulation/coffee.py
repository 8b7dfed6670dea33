"""Families in which a mug is moved to or from a coffee machine."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from metabench._util.arrays import Floats
from metabench.families.tabletop.manipulation.fitting import Delivery, fitted
from metabench.families.tabletop.mechanisms.buttons import COFFEE_MACHINE
from metabench.families.tabletop.rewards import move_reward
from metabench.families.tabletop.skills import CLOSE, OPEN, first, holding, move_to, push
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.scene import Fixture, Loose, Scene, cylinder, decor, region, wire
from metabench.sim.tabletop.state import Fit, Seen, distance
from metabench.tasks.registry import register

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
