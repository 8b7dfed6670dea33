"""A needle to set, and a bar to confirm it. Lamps say on which side the hidden mark lies."""

from __future__ import annotations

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
    bulb,
    descent,
    fullest_window,
)
from metabench.tabletop import (
    CLOSE,
    Fixture,
    Hinge,
    Moving,
    Puzzle,
    Scene,
    Seen,
    Slide,
    State,
    box,
    capsule,
    cylinder,
    decor,
    move_to,
    region,
    wire,
)
from metabench.tasks.distributions import Uniform
from metabench.tasks.registry import register

HAND_Y = CENTRE - 0.02
ARM, NEEDLE = 0.32, 0.43  # m from the pivot to the hand, and to the needle's tip
PIVOT = (0.0, HAND_Y - ARM, 0.11)
RANGE = 0.15  # m; the mark lies this far from the middle at most, along x
WINDOW = 0.0225  # m; the width around the mark that counts
FORK = 0.024  # m; half the gap in which the fist sits
TOP = 0.11  # m; the highest that the hand goes
HIT, LOWER, HIGHER = range(3)


def _on_the_scale(x: float, beyond: float = 0.0) -> tuple[float, float, float]:
    stretch = 1 + beyond / NEEDLE
    return (x * stretch, PIVOT[1] + math.sqrt(NEEDLE**2 - x**2) * stretch, 0.1)


_PRONGS = [capsule(0.006, 0.04, (x, ARM, 0.0), "red", "y") for x in (-FORK - 0.006, FORK + 0.006)]
_LOOP = [
    (0.0, ARM - 0.07, 0.0),
    (0.03, ARM - 0.034, 0.0),
    (0.03, ARM + 0.034, 0.0),
    (0.0, ARM + 0.06, 0.0),
]
_NEEDLE = [
    *_PRONGS,
    *wire([(0.0, 0.0, 0.0), *_LOOP, (0.0, NEEDLE, 0.0)], 0.004, "red"),
    *wire([(-x, y, z) for x, y, z in _LOOP], 0.004, "red"),
]
_TICKS = [
    wire([_on_the_scale(x, -0.015), _on_the_scale(x, 0.02)], 0.002, "graphite")
    for x in np.linspace(-RANGE, RANGE, 15).tolist()
]
_FACE = [
    *decor(
        box((0.19, 0.05, 0.05), (0.0, PIVOT[1] + NEEDLE - 0.005, 0.05), "white"),
        cylinder(0.018, 0.06, (*PIVOT[:2], 0.06), "graphite"),
        box((0.17, 0.035, 0.013), (0.0, HAND_Y, 0.013), "graphite"),
    ),
    *(geom for tick in _TICKS for geom in tick),
    *bulb(LOWER, -0.12, HAND_Y - 0.075, 0.0, "orange"),
    *bulb(HIT, 0.0, HAND_Y - 0.075, 0.0),
    *bulb(HIGHER, 0.12, HAND_Y - 0.075, 0.0, "orange"),
]
_TURN = Hinge((0, 0, -1), (-0.42, 0.42), damping=0.5)
_BAR = Moving(
    [Slide((0, 0, -1), (0.0, ON_PAD - BOTTOM))],
    [box((0.16, 0.028, 0.012), material="blue")],
    (0.0, HAND_Y, PAD_TOP - 0.012),
)


@register("dial-guess-v1")
class DialGuess(Puzzle):
    """Turn the needle to a hidden mark, then confirm. A lamp says higher or lower."""

    scene = Scene(
        Fixture(_FACE, None, Moving([_TURN], _NEEDLE, PIVOT, (0.0, NEEDLE, 0.0), mass=0.05)),
        Fixture([], None, _BAR),
        view=region((-0.18, 0.18), (0.44, 0.9), (0.0, 0.24)),
    )
    task_space = {"mark": Uniform(-RANGE, RANGE)}
    hand_start = region(x=(-0.003, 0.003), y=HAND_Y, z=(0.1, TOP))
    workspace = region(x=(-0.13, 0.13), y=HAND_Y, z=(BOTTOM, TOP))
    start_opening = 0.0
    horizon = 14
    trial_episodes = 4

    def goal(self, task: Arrays) -> Array:
        return _marks(task["mark"])

    def start(self, task: Arrays, draws: object) -> Arrays:
        count = len(task["mark"])
        return {**self.blank(count), "locks": np.zeros((count, self.joint_count), bool)}

    def update(self, s: State) -> Arrays:
        if not (now := (s.joints[:, 1] > PRESSED) & ~s.committed).any():
            return {}
        off, lamps = s.goal[:, 0] - s.object[:, 0], s.lamps.copy()
        answer = np.where(np.abs(off) <= WINDOW / 2, HIT, np.where(off < 0, LOWER, HIGHER))
        lamps[now, answer[now]] = 1.0
        latched = {"committed": s.committed | now, "locks": s.locks | now[:, None]}
        return latched | {"lamps": lamps, "solved": lamps[:, HIT] > 0}

    @staticmethod
    def reward(s: State) -> Array:
        return SHAPING * 0.3 * np.where(s.committed, 1.0, 0.5 * descent(s, TOP))

    def attempt(self, s: Seen, guess: Array) -> Array:
        off = guess[:, 0] - s.object[:, 0]
        slope = guess[:, 0] / (guess[:, 1] - PIVOT[1])
        play = (
            FORK * np.sqrt(1 + slope**2) - 0.02 - 0.012 * np.abs(slope)
        )  # of the fist in the fork
        there = np.abs(off) < 0.002
        x = np.where(there, s.hand[:, 0], ARM * slope + np.sign(off) * play)
        height = np.where(there, BOTTOM, ON_PAD + 0.01)
        return move_to(s, np.column_stack([x, np.full(len(x), HAND_Y), height]), CLOSE)

    def first_guess(self, count: int) -> dict[str, Array]:
        ends = {"low": np.full(count, -RANGE), "high": np.full(count, RANGE)}
        return {"guess": _marks(np.zeros(count)), **ends}

    def revise(self, memory: Arrays, s: Seen) -> Arrays:
        lit, x = s.lamps > 0.5, s.object[:, 0]
        low = np.where(lit[:, HIGHER], x + WINDOW / 2, memory["low"])
        high = np.where(lit[:, LOWER], x - WINDOW / 2, memory["high"])
        return {"guess": _marks((low + high) / 2), "low": low, "high": high}

    def floor(self, task: Arrays) -> float:
        return fullest_window(task["mark"][:, None], WINDOW)


def _marks(x: Array) -> Array:
    return np.column_stack([x, PIVOT[1] + np.sqrt(NEEDLE**2 - x**2), np.full(len(x), PIVOT[2])])
