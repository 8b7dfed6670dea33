"""Families in which a ball is played."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from metabench._util.arrays import Floats
from metabench.families.tabletop.manipulation.fitting import Delivery, deliver, fitted
from metabench.families.tabletop.rewards import move_reward
from metabench.families.tabletop.skills import CLOSE, first, move_to, push
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.scene import (
    Fixture,
    Geom,
    Loose,
    Scene,
    box,
    capsule,
    circle,
    cylinder,
    decor,
    frame,
    region,
    sphere,
    wire,
)
from metabench.sim.tabletop.state import Fit, Seen
from metabench.tasks.registry import register

RADIUS = 0.025  # m
BASKET_HALF, BASKET_DEPTH, RIM_HEIGHT = 0.055, 0.07, 0.2  # m
MOUTH_HALF, NET_DEPTH, CROSSBAR = 0.07, 0.08, 0.08  # m
IN_NET = RIM_HEIGHT - BASKET_DEPTH + RADIUS  # m; the height of a ball that lies in the hoop


def ball(material: str, rod: Callable[..., Geom], radius: float, half_length: float) -> Loose:
    """A ball that is marked where a dark `rod` along each axis comes through."""
    marks = (rod(radius, half_length, material="graphite", axis=axis) for axis in "xyz")
    return Loose((sphere(RADIUS, material=material), *decor(*marks)), mass=0.05, rolling_drag=4e-4)


def hoop() -> tuple[Geom, ...]:
    """A closed net on a backboard. Its origin is on the table, and it is square to the touch."""
    bottom = RIM_HEIGHT - BASKET_DEPTH
    middle = (0.0, 0.0, bottom + BASKET_DEPTH / 2)
    rim, base = circle(0.07, (0, 0, RIM_HEIGHT)), circle(0.062, (0, 0, bottom))
    zigzags = [[(rim, base)[(i + k) % 2][i] for i in range(len(rim))] for k in (0, 1)]
    return (
        *frame((BASKET_HALF, BASKET_HALF), 0.03, BASKET_DEPTH / 2, middle, None),
        box((0.085, 0.085, 0.01), (0.0, 0.0, bottom - 0.01), None),
        box((0.11, 0.01, 0.07), (0.0, 0.085, RIM_HEIGHT + 0.05), "white"),
        box((0.012, 0.012, 0.13), (0.0, 0.107, 0.13), "graphite"),
        *wire(rim, 0.005, "orange"),
        *(cord for path in (*zigzags, base) for cord in wire(path, 0.0012, "white")),
        *decor(
            cylinder(0.062, 0.001, (0.0, 0.0, bottom - 0.001), "white"),
            box((0.045, 0.001, 0.032), (0.0, 0.075, RIM_HEIGHT + 0.037), "red"),
            box((0.039, 0.0015, 0.026), (0.0, 0.075, RIM_HEIGHT + 0.037), "white"),
            cylinder(0.04, 0.002, (0.0, 0.107, 0.002), "graphite"),
        ),
    )


def soccer_goal() -> tuple[Geom, ...]:
    """A net that is open towards the robot. Its origin is on the table, in its middle."""
    x, y, z = MOUTH_HALF + 0.005, NET_DEPTH / 2, CROSSBAR + 0.005
    arches = [[(-x, at, 0), (-x, at, z), (x, at, z), (x, at, 0)] for at in np.linspace(-y, y, 5)]
    ribs = [[(at, -y, z), (at, y, z), (at, y, 0)] for at in np.linspace(-x, x, 9)]
    bands = [[(-x, -y, at), (-x, y, at), (x, y, at), (x, -y, at)] for at in np.linspace(0, z, 5)]
    return (
        *(box((0.01, y, z / 2), (side * (x + 0.005), 0.0, z / 2), None) for side in (-1, 1)),
        box((x + 0.015, 0.01, z / 2), (0.0, y + 0.01, z / 2), None),
        box((x + 0.015, y + 0.01, 0.01), (0.0, 0.01, CROSSBAR + 0.01), None),
        *wire(arches[0], 0.006, "white"),
        *(cord for path in arches + ribs + bands for cord in wire(path, 0.001, "white")),
        *decor(box((x + 0.03, y + 0.02, 0.0004), material="green")),
        *decor(box((x + 0.03, 0.003, 0.0006), (0.0, -y, 0.0), "white")),
    )


@register("basketball-v1")
class Basketball(Delivery):
    """Pick up a ball and carry it down into a raised hoop."""

    scene = Scene(
        ball("orange", cylinder, RADIUS + 0.0002, 0.0007),
        Fixture(hoop(), at="goal", offset=(0.0, 0.0, -IN_NET)),
    )
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.58, 0.68), z=RADIUS),
        "goal": region(x=(-0.15, 0.15), y=(0.83, 0.95), z=IN_NET),
    }
    fit = Fit(slack=(BASKET_HALF, BASKET_HALF, 0.02), approach=(0.0, 0.0, BASKET_DEPTH + 0.03))

    def solve(self, s: Seen) -> Floats:
        return deliver(s, self.fit, width=2 * RADIUS)


@register("soccer-v1")
class Soccer(Tabletop):
    """Push a ball along the table, over the line and into a goal mouth."""

    scene = Scene(
        ball("white", capsule, 0.012, RADIUS + 0.001),
        Fixture(soccer_goal(), at="goal", offset=(0.0, 0.0, -RADIUS)),
    )
    task_space = {
        "object": region(x=(-0.1, 0.1), y=(0.6, 0.68), z=RADIUS),
        "goal": region(x=(-0.18, 0.18), y=(0.9, 1.0), z=RADIUS),
    }
    fit = Fit(slack=(MOUTH_HALF, NET_DEPTH / 2 - 0.005, 0.02))
    reward = staticmethod(move_reward)
    success = staticmethod(fitted)

    def solve(self, s: Seen) -> Floats:
        # From the side, aim in front of the net, so as to come in between the posts.
        aside = s.object[:, 0] - s.goal[:, 0]
        aim = s.goal.copy()
        aim[:, 0] += aside.clip(-0.02, 0.02)
        aim[:, 1] += 0.04 - (2.0 * (np.abs(aside) - 0.02)).clip(0.0, 0.13)
        scored = (s.object[:, 1] > s.goal[:, 1] - 0.025) & (np.abs(aside) < MOUTH_HALF)
        return first((scored, move_to(s, s.hand, CLOSE)), otherwise=push(s, aim, RADIUS))
