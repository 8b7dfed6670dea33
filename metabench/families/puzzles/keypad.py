"""A code lock. Lamps count the right presses, and a wrong one locks the keys."""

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
    bulb,
    centred,
    descent,
    option,
)
from metabench.tabletop import (
    CLOSE,
    Fixture,
    Moving,
    Puzzle,
    Scene,
    Seen,
    Slide,
    State,
    box,
    decor,
    move_to,
    region,
)
from metabench.tasks.distributions import Choice
from metabench.tasks.registry import register

PITCH = 0.06
RELEASED = 0.002  # m; once every key is less far down than this, the next press counts
TOP = 0.1  # m; the highest that the hand goes
_COLOURS = ("blue", "yellow", "orange", "glass", "brick")


@functools.cache
def _scene(keys: int, length: int) -> Scene:
    def key(number: int, x: float) -> Fixture:
        slide = Slide((0, 0, -1), (0.0, ON_PAD - BOTTOM), damping=3.0, spring=300.0)
        cap = box((0.027, 0.035, 0.012), material=_COLOURS[number % len(_COLOURS)])
        moving = Moving([slide], [cap], (x, CENTRE, PAD_TOP - 0.012), mass=0.03)
        return Fixture([], None, moving, observed=False)

    half_width = max(keys, length) * PITCH / 2 + 0.01
    panel = decor(box((half_width, 0.08, 0.013), (0.0, CENTRE - 0.03, 0.013), "graphite"))
    lamps = [bulb(i, x, CENTRE - 0.075, 0.026) for i, x in enumerate(centred(length, PITCH))]
    return Scene(
        Fixture([*panel, *(geom for each in lamps for geom in each)], None),
        *(key(number, x) for number, x in enumerate(centred(keys, PITCH))),
        goal_marker=False,
        view=region((-half_width - 0.03, half_width + 0.03), (0.62, 0.78), (0.0, 0.26)),
    )


@register("keypad-v1")
class Keypad(Puzzle):
    """Enter a hidden code. A wrong press ends the attempt, and lamps count the right ones.

    The goal's first number holds presses 1, 4 and 7 as the digits of a fraction in base `keys`, its
    second holds 2, 5 and 8, and its third 3 and 6.
    """

    hand_start = region(x=(-0.02, 0.02), y=CENTRE, z=(0.085, 0.095))
    start_opening = 0.0

    def __init__(self, keys: int = 5, length: int = 3) -> None:
        self.keys, self.length = option("keys", keys, 2, 10), option("length", length, 1, 8)
        self.scene, self.xs = _scene(self.keys, self.length), np.array(centred(self.keys, PITCH))
        self.task_space = {f"press{i + 1}": Choice(range(keys)) for i in range(self.length)}
        self.workspace = region(x=(self.xs[0], self.xs[-1]), y=CENTRE, z=(BOTTOM, TOP))
        self.horizon = self.length * (5 + math.ceil(np.ptp(self.xs) / 0.05))
        self.trial_episodes = self.length * (self.keys - 1) + 1

    def goal(self, task: Arrays) -> Array:
        return self._packed(np.column_stack([task[name] for name in self.task_space]))

    def start(self, task: Arrays, draws: object) -> Arrays:
        count = len(task["press1"])
        flags = {"locks": np.zeros((count, self.joint_count), bool), "down": np.zeros(count, bool)}
        return {**self.blank(count), **flags, "entered": np.zeros(count)}

    def update(self, s: State) -> Arrays:
        depths = s.joints[:, self.min_objects :]
        down = depths.max(axis=1) > np.where(s.down, RELEASED, PRESSED)
        if (down == s.down).all():
            return {}
        if not (now := down & ~s.down & ~s.locks[:, -1]).any():
            return {"down": down}
        turn, lamps = self._turn(s), s.lamps.copy()
        right = depths.argmax(axis=1) == self._presses(s.goal)[np.arange(len(turn)), turn]
        lamps[now, turn[now]] = np.where(right[now], 1.0, -1.0)
        solved = lamps[:, self.length - 1] > 0
        return {
            "down": down,
            "lamps": lamps,
            "solved": solved,
            "entered": (lamps > 0).sum(axis=1) / self.length,
            "committed": s.committed | now,
            "locks": s.locks | (solved | (now & ~right))[:, None],
        }

    @staticmethod
    def reward(s: State) -> Array:
        pressed = np.where(s.committed, 1.0, 0.5 * descent(s, TOP))
        return np.asarray(SHAPING * (0.1 * pressed + 2.0 * s.entered))

    def attempt(self, s: Seen, guess: Array) -> Array:
        turn, z = self._turn(s), s.hand[:, 2]
        x = self.xs[self._presses(guess)[np.arange(len(turn)), turn]]
        rising = z > s.previous.hand[:, 2]
        over = np.abs(s.hand[:, 0] - x) < 0.012
        lift = (z < BOTTOM + 0.008) | ((rising | ~over) & (z < ON_PAD))
        height = np.where(over & ~lift, BOTTOM - 0.01, ON_PAD + np.where(lift, 0.04, 0.012))
        x = np.where(lift, s.hand[:, 0], x)
        return move_to(s, np.column_stack([x, np.full(len(x), CENTRE), height]), CLOSE)

    def first_guess(self, count: int) -> dict[str, Array]:
        return {"guess": np.zeros((count, 3))}

    def revise(self, memory: Arrays, s: Seen) -> Arrays:
        wrong = s.lamps[:, : self.length] < -0.5
        return {"guess": self._packed((self._presses(memory["tried"]) + wrong) % self.keys)}

    def _turn(self, s: Seen) -> Array:
        """Which press `(n,)` comes next."""
        return np.asarray(np.minimum((s.lamps > 0.5).sum(axis=1), self.length - 1))

    def _packed(self, presses: Array) -> Array:
        digits = np.zeros((len(presses), 9))
        digits[:, : self.length] = presses
        worth = self.keys ** np.arange(2, -1, -1)[:, None]
        return np.asarray((digits.reshape(-1, 3, 3) * worth).sum(axis=1) / self.keys**3)

    def _presses(self, goals: Array) -> Array:
        """The inverse of `_packed`, `(n, length)`."""
        numbers = np.rint(goals * self.keys**3).astype(int)[:, None]
        digits = numbers // self.keys ** np.arange(2, -1, -1)[:, None] % self.keys
        return np.asarray(digits.reshape(-1, 9)[:, : self.length])
