"""Bins that are too deep to reach into."""

from __future__ import annotations

import numpy as np

from metabench.families.puzzles.common import CENTRE, SHAPING, Array, Arrays, OneOfSeveral, centred
from metabench.tabletop import (
    CLOSE,
    OPEN,
    Fixture,
    Loose,
    Scene,
    Seen,
    State,
    box,
    frame,
    lamp,
    move_to,
    region,
    sphere,
)
from metabench.tasks.registry import register

PITCH, WALL, RIM = 0.14, 0.006, 0.12  # m
BLOCK = 0.018  # m; half its edge
INSIDE = RIM - 0.025  # m; a block whose centre is lower cannot come back
HEIGHT = 0.2  # m; where the hand starts
PLACES = [(x, round(CENTRE + y, 6), RIM) for y in centred(2, PITCH) for x in centred(2, PITCH)]

_MIDDLE = (0.0, CENTRE, RIM / 2)
BINS = [
    *frame((PITCH, PITCH), WALL, RIM / 2, _MIDDLE, "glass"),
    box((PITCH, WALL / 2, RIM / 2), _MIDDLE, "glass"),
    box((WALL / 2, PITCH, RIM / 2 - 0.0005), _MIDDLE, "glass"),
    *(
        lamp(shape, number)
        for number, (x, y, _) in enumerate(PLACES)
        for shape in (
            box((PITCH / 2, PITCH / 2, 0.001), (x, y, 0.0), "white"),
            sphere(0.022, (2.15 * x, CENTRE + 2.15 * (y - CENTRE), RIM + 0.01), "white"),
        )
    ),
]


@register("which-bin-v1")
class WhichBin(OneOfSeveral):
    """Drop the block into the one bin that it belongs in."""

    scene = Scene(
        Loose([box((BLOCK,) * 3, material="orange")], held=True),
        Fixture(BINS, None),
        view=region((-0.16, 0.16), (0.56, 0.88), (0.0, 0.36)),
    )
    hand_start = region(x=(-0.02, 0.02), y=(CENTRE - 0.02, CENTRE + 0.02), z=(0.19, 0.21))
    workspace = region(x=(-0.07, 0.07), y=(CENTRE - 0.07, CENTRE + 0.07), z=(0.18, 0.24))
    start_opening = BLOCK / 0.045
    horizon = 12

    def __init__(self) -> None:
        super().__init__(PLACES)

    def start(self, task: Arrays, draws: object) -> Arrays:
        return self.blank(len(task["goal"]))

    def update(self, s: State) -> Arrays:
        if not (now := (s.object[:, 2] < INSIDE) & ~s.committed).any():
            return {}
        binned = now & _over_the_bins(s)
        return {"committed": s.committed | now} | self.reveal(s, binned, self.nearest(s.object))

    @staticmethod
    def reward(s: State) -> Array:
        off_the_walls = np.abs(s.object[:, :2] - (0.0, CENTRE)).min(axis=1) / 0.04
        aimed = 0.3 * np.minimum(off_the_walls, 1.0)
        return np.asarray(SHAPING * _over_the_bins(s) * np.where(s.committed, 1.0, aimed))

    def attempt(self, s: Seen, guess: Array) -> Array:
        over = np.abs(s.hand - guess)[:, :2].max(axis=1) < 0.035
        return move_to(s, np.add(guess, (0.0, 0.0, HEIGHT - RIM)), np.where(over, OPEN, CLOSE))


def _over_the_bins(s: Seen) -> Array:
    return np.asarray(np.abs(s.object[:, :2] - (0.0, CENTRE)).max(axis=1) < PITCH)
