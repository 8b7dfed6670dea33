"""What several puzzles share."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from metabench.errors import ConfigError
from metabench.tabletop import Geom, Puzzle, Seen, State, cylinder, decor, lamp
from metabench.tasks.distributions import Choice

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]

CENTRE = 0.72  # m along y
SHAPING = 0.3
"""The share of the usual shaping that a puzzle pays, so that a wrong attempt is far from a right one."""

PAD_TOP = 0.05  # m; the height of buttons and keys
PRESSED = 0.005  # m of their travel that count as a press
ON_PAD = PAD_TOP + 0.015  # m; the hand's height when the fingertips touch one
BOTTOM = ON_PAD - 0.02  # m; and when it is all the way down


def option(name: str, value: object, low: int, high: int) -> int:
    """`value`, if it is an integer in the range."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ConfigError(f"{name} must be an integer from {low} to {high}, got {value!r}")
    return int(value)


def centred(count: int, pitch: float) -> list[float]:
    """Evenly spaced places on either side of zero."""
    return [round((i - (count - 1) / 2) * pitch, 6) for i in range(count)]


def bulb(number: int, x: float, y: float, z: float, on: str = "green") -> tuple[Geom, ...]:
    """A round lamp that lies on a surface of the height `z`."""
    rim = decor(cylinder(0.022, 0.003, (x, y, z + 0.003), "steel"))
    return (*rim, lamp(cylinder(0.018, 0.005, (x, y, z + 0.005), "white"), number, on))


def descent(s: State, top: float) -> Array:
    """How far `(n,)` the hand has come down from `top` to a press, from 0 to 1."""
    return np.clip((top - s.hand[:, 2]) / (top - ON_PAD + PRESSED), 0.0, 1.0)


def fullest_window(values: Array, width: float) -> float:
    """The largest share of points `(n, k)` that a cube with edges `width` holds."""
    first = np.sort(values[:, 0])
    if values.shape[1] == 1:
        counts = np.searchsorted(first, first + width, "right") - np.arange(len(first))
        return float(counts.max() / len(first))
    slabs = (values[(values[:, 0] >= low) & (values[:, 0] <= low + width)] for low in first)
    return max(fullest_window(slab[:, 1:], width) * len(slab) for slab in slabs) / len(values)


class OneOfSeveral(Puzzle):
    """The goal is one of `places`, each of which has a lamp. The explorer tries them in turn."""

    def __init__(self, places: list[tuple[float, float, float]]) -> None:
        self.places = np.array(places)
        self.task_space = {"goal": Choice(places)}
        self.trial_episodes = len(places)

    def nearest(self, points: Array) -> Array:
        """The number `(n,)` of the place that is nearest to each point, seen from above."""
        squares = np.square(points[:, None, :2] - self.places[:, :2]).sum(axis=2)
        return np.asarray(squares.argmin(axis=1))

    def reveal(self, s: State, now: Array, choice: Array) -> dict[str, Array]:
        """The own state once the slots in the mask `now` are shown what their `choice` holds."""
        right, lamps = choice == self.nearest(s.goal), s.lamps.copy()
        lamps[now, choice[now]] = np.where(right[now], 1.0, -1.0)
        return {"lamps": lamps, "solved": s.solved | (now & right)}

    def first_guess(self, count: int) -> dict[str, Array]:
        return {"guess": self.places[np.zeros(count, int)]}

    def revise(self, memory: Arrays, s: Seen) -> Arrays:
        wrong = s.lamps.min(axis=1) < -0.5
        return {"guess": self.places[(self.nearest(memory["tried"]) + wrong) % len(self.places)]}
