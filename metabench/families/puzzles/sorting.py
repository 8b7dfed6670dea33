"""Three blocks in a bottomless tray, which drops them one by one over a shelf's edge."""

from __future__ import annotations

import numpy as np

from metabench.families.puzzles.common import SHAPING, Array, Arrays, bulb, centred
from metabench.tabletop import (
    CLOSE,
    Fixture,
    Loose,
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

COLOURS = ("orange", "yellow", "blue")
BLOCK, CELL, PITCH = 0.015, 0.021, 0.07  # m; half a block, half its cell, and from cell to cell
EDGE, SHELF = 0.72, 0.14  # m; where the shelf ends along y, and its height
BIN, DEEP, RIM, WALL = 0.11, 0.14, 0.11, 0.003  # m; a bin's width, length and height; half a wall
INSIDE = RIM - 0.018  # m; a block whose centre is lower cannot come back
FIRST = EDGE + 0.045  # m; where the first block starts
HAND = (FIRST + 3 * PITCH, SHELF + 0.025)  # y and z of the fist, which sits in a fourth cell
TRAVEL = 0.22  # m
BINS = np.array(centred(3, BIN))


def _tray() -> Moving:
    ends = [-CELL - 0.012, *(i * PITCH + side * CELL for i in range(3) for side in (-1, 1))]
    ends += [3 * PITCH - 0.014, 3 * PITCH + 0.014, 3 * PITCH + 0.026]
    spans = zip(ends[::2], ends[1::2], strict=True)
    rungs = [box((CELL, (b - a) / 2, 0.01), (0.0, (a + b) / 2, 0.0), "steel") for a, b in spans]
    half, middle = (ends[-1] - ends[0]) / 2, (ends[-1] + ends[0]) / 2
    rails = [
        box((0.006, half, 0.01), (x, middle, 0.0), "steel") for x in (-CELL - 0.006, CELL + 0.006)
    ]
    slides = [Slide((1, 0, 0), (-0.13, 0.13)), Slide((0, 1, 0), (-TRAVEL - 0.02, 0.02))]
    return Moving(slides, [*rungs, *rails], (0.0, FIRST, SHELF + 0.013), mass=0.1)


_MIDDLE = EDGE - DEEP / 2
_FURNITURE = [
    box((0.2, 0.16, SHELF / 2), (0.0, EDGE + 0.16, SHELF / 2), "wood"),
    box((1.5 * BIN + WALL, WALL, RIM / 2), (0.0, EDGE - DEEP - WALL, RIM / 2), "glass"),
    *(box((WALL, DEEP / 2, RIM / 2), (x, _MIDDLE, RIM / 2), "glass") for x in centred(4, BIN)),
    *(
        geom
        for i, colour in enumerate(COLOURS)
        for geom in (
            *decor(box((0.028, 0.028, 0.001), (0.24, EDGE - 0.11 + 0.06 * i, 0.001), colour)),
            *bulb(i, 0.24, EDGE - 0.11 + 0.06 * i, 0.002),
        )
    ),
]


def _block(number: int) -> Loose:
    place = (0.0, FIRST + number * PITCH, SHELF + BLOCK)
    shape = box((BLOCK,) * 3, material=COLOURS[number])
    return Loose([shape], None, place, (0.004, 0.004, 0.0), mass=0.05, friction=0.15)


@register("sorting-v1")
class Sorting(Puzzle):
    """Drop each of three blocks into its bin, by a hidden rule. Each block has a lamp.

    The goal holds the three bins' places along x.
    """

    scene = Scene(
        *map(_block, range(3)),
        Fixture(_FURNITURE, None, _tray(), observed=False),
        goal_marker=False,
        view=region((-0.18, 0.3), (0.54, 1.0), (0.0, 0.3)),
    )
    task_space = {colour: Choice(range(len(BINS))) for colour in COLOURS}
    hand_start = region(x=0.0, y=(HAND[0] - 0.001, HAND[0] + 0.001), z=HAND[1])
    workspace = region(x=(-BIN, BIN), y=(HAND[0] - TRAVEL, HAND[0] + 0.001), z=HAND[1])
    start_opening = 0.0
    horizon = 32
    trial_episodes = 3

    def goal(self, task: Arrays) -> Array:
        return BINS.take(np.column_stack([task[colour] for colour in COLOURS]).astype(int))

    def start(self, task: Arrays, draws: object) -> Arrays:
        return self.blank(len(task[COLOURS[0]]))

    def update(self, s: State) -> Arrays:
        if not (now := (s.objects[:, :, 2] < INSIDE) & (s.lamps[:, :3] == 0)).any():
            return {}
        x, y, lamps = s.objects[:, :, 0], s.objects[:, :, 1], s.lamps.copy()
        right = (np.abs(x - s.goal) < BIN / 2) & (np.abs(y - _MIDDLE) < DEEP / 2)
        lamps[:, :3] += now * np.where(right, 1.0, -1.0)
        return {"lamps": lamps, "committed": lamps.any(axis=1), "solved": lamps.sum(axis=1) == 3}

    @staticmethod
    def reward(s: State) -> Array:
        pulled = ((HAND[0] - s.hand[:, 1]) / TRAVEL).clip(0.0, 1.0)
        return np.asarray(SHAPING * (0.1 * pulled + 0.6 * (s.lamps > 0).sum(axis=1)))

    def attempt(self, s: Seen, guess: Array) -> Array:
        turn = np.minimum((s.objects[:, :, 2] < SHELF - 0.01).sum(axis=1), 2)
        x = guess[np.arange(len(turn)), turn]
        over = np.abs(s.hand[:, 0] - x) < 0.025
        y = HAND[0] - (FIRST - EDGE) - turn * PITCH + np.where(over, -0.03, 0.025)
        return move_to(s, np.column_stack([x, y, np.full(len(x), HAND[1])]), CLOSE)

    def first_guess(self, count: int) -> dict[str, Array]:
        return {"guess": np.full((count, 3), BINS[0])}

    def revise(self, memory: Arrays, s: Seen) -> Arrays:
        tried = np.abs(memory["tried"][:, :, None] - BINS).argmin(axis=2)
        return {"guess": BINS[(tried + (s.lamps[:, :3] < -0.5)) % len(BINS)]}
