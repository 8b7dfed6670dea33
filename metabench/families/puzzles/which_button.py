"""Buttons that look alike. The first press latches them all."""

from __future__ import annotations

import functools
import math

import numpy as np

from metabench.families.puzzles.common import (
    BOTTOM,
    CENTRE,
    ON_PAD,
    PAD_TOP,
    PRESSED,
    SHAPING,
    Array,
    Arrays,
    OneOfSeveral,
    centred,
    descent,
    option,
)
from metabench.tabletop import (
    CLOSE,
    Fixture,
    Moving,
    Scene,
    Seen,
    Slide,
    State,
    box,
    cylinder,
    decor,
    lamp,
    move_to,
    region,
)
from metabench.tasks.registry import register

HALF = (0.0625, 0.05, 0.012)
PITCH = (0.14, 0.115)
TOP = 0.16  # m; the highest that the hand goes


def _places(choices: int) -> list[tuple[float, float, float]]:
    rows = 1 if choices <= 3 else 2
    xs, ys = centred(math.ceil(choices / rows), PITCH[0]), centred(rows, PITCH[1])
    return [(x, round(CENTRE + y, 6), ON_PAD) for y in ys for x in xs][:choices]


@functools.cache
def _scene(choices: int) -> Scene:
    def button(number: int, x: float, y: float) -> Fixture:
        light = lamp(cylinder(0.038, 0.001, (0.0, 0.0, HALF[2]), "white"), number)
        slide = Slide((0, 0, -1), (0.0, ON_PAD - BOTTOM))
        pad = Moving([slide], [box(HALF, material="blue"), light], (0, 0, PAD_TOP - HALF[2]))
        base = box((PITCH[0] / 2, PITCH[1] / 2, 0.013), (0.0, 0.0, 0.013), "graphite")
        return Fixture(decor(base), None, pad, (x, y, 0.0), observed=False)

    places = _places(choices)
    view = region((places[0][0] - 0.1, 0.1 - places[0][0]), (0.6, 0.84), (0.0, 0.28))
    return Scene(*(button(i, x, y) for i, (x, y, _) in enumerate(places)), view=view)


@register("which-button-v1")
class WhichButton(OneOfSeveral):
    """Press the one button that pays. The first press latches."""

    hand_start = region(x=(-0.03, 0.03), y=(CENTRE - 0.03, CENTRE + 0.03), z=(0.12, 0.14))
    start_opening = 0.0

    def __init__(self, choices: int = 4) -> None:
        choices = option("choices", choices, 2, 8)
        super().__init__(_places(choices))
        self.scene, wide, deep = _scene(choices), -self.places[0, 0], PITCH[1] / 2
        self.workspace = region((-wide, wide), (CENTRE - deep, CENTRE + deep), (BOTTOM, TOP))
        self.horizon = 8 + 2 * round(2 * wide / PITCH[0])

    def start(self, task: Arrays, draws: object) -> Arrays:
        count = len(task["goal"])
        return {**self.blank(count), "locks": np.zeros((count, self.joint_count), bool)}

    def update(self, s: State) -> Arrays:
        depths = s.joints[:, self.min_objects :]
        if not (now := (depths.max(axis=1) > PRESSED) & ~s.committed).any():
            return {}
        latched = {"committed": s.committed | now, "locks": s.locks | now[:, None]}
        return latched | self.reveal(s, now, depths.argmax(axis=1))

    @staticmethod
    def reward(s: State) -> Array:
        return SHAPING * np.where(s.committed, 1.0, 0.5 * descent(s, TOP))

    def attempt(self, s: Seen, guess: Array) -> Array:
        over = np.abs(s.hand - guess)[:, :2].max(axis=1) < 0.04
        height = np.where(over, BOTTOM, ON_PAD + 0.03)
        return move_to(s, np.column_stack([guess[:, :2], height]), CLOSE)
