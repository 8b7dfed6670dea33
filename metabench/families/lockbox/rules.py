"""The lockbox's sizes, what a player sees of it, and what a try does. Both levels play by these.

A *wiring* is `(parts + 1, parts)`. Row `i` holds the locks of part `i`, and the last row the lid's:
+1 where it moves only while that part is thrown, -1 only while that part is at rest, and else 0.

A *board* is all that a player sees, as one row of numbers from 0 to 1. `Size.signals` names them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from metabench._util.arrays import Array, Bools, Floats, Ints
from metabench._util.kernels import threaded_kernel

NO_TRY = -1


@dataclass(frozen=True)
class Size:
    """One of the lockbox's sizes.

    Attributes:
        blockers: whether the generator's locks may ask for a part at rest.
        lengths: how many tries the shortest solution of a generated wiring may have, lid included.
        tries: those of an episode.
        trial: the episodes of the standard trial.
    """

    name: str
    parts: int
    blockers: bool
    lengths: range
    tries: int
    trial: int

    @property
    def rows(self) -> int:
        """The parts and the lid: what a try can name."""
        return self.parts + 1

    @functools.cached_property
    def signals(self) -> Mapping[str, int]:
        """The width of each piece of a board, in order.

        "last_try" is one-hot, and all 0 before an episode's first try. "moved" is that try's outcome.
        "tries_left" is a share of `tries`, and "lid" is 1 once it is open.
        """
        return {"thrown": self.parts, "last_try": self.rows, "moved": 1, "tries_left": 1, "lid": 1}

    @functools.cached_property
    def places(self) -> Mapping[str, slice]:
        """Where each of `signals` lies in a board."""
        edges = itertools.pairwise(itertools.accumulate(self.signals.values(), initial=0))
        return {name: slice(*edge) for name, edge in zip(self.signals, edges, strict=True)}

    @functools.cached_property
    def width(self) -> int:
        """How many numbers a board has."""
        return sum(self.signals.values())


SIZES = {
    size.name: size
    for size in (
        Size("small", parts=4, blockers=False, lengths=range(3, 5), tries=4, trial=5),
        Size("medium", parts=6, blockers=True, lengths=range(4, 6), tries=6, trial=8),
        Size("large", parts=8, blockers=True, lengths=range(5, 8), tries=8, trial=16),
    )
}


def new_boards(size: Size, count: int) -> Floats:
    """Boards `(count, width)` at an episode's start."""
    boards = np.zeros((count, size.width), np.float32)
    boards[:, size.places["tries_left"]] = 1
    return boards


def tries_left(size: Size, boards: Floats) -> Ints:
    """How many tries each board has left, `(n,)`."""
    return (boards[:, size.places["tries_left"].start] * size.tries).round().astype(np.int64)


def is_open(size: Size, boards: Floats) -> Bools:
    """Whether each board's lid is open, `(n,)`."""
    return boards[:, size.places["lid"].start] > 0.5


def is_over(size: Size, boards: Floats) -> Bools:
    """Whether each board's lid is open or its tries are spent, `(n,)`."""
    return is_open(size, boards) | (boards[:, size.places["tries_left"].start] < 0.5 / size.tries)


def make_tries(size: Size, boards: Floats, wiring: Array, rows: Ints) -> None:
    """Try row `rows[k]` of `wiring[k]` on `boards[k]`, in place.

    A board whose row is `NO_TRY`, or whose episode is over, stays as it is.

    Args:
        boards: `(n, width)`.
        wiring: `(n, parts + 1, parts)`.
    """
    _make_tries(boards, wiring, rows, size.tries)


@threaded_kernel
def _make_tries(boards: Floats, wiring: Array, rows: Ints, tries: int) -> None:
    parts = wiring.shape[2]
    last_try, moved, left, lid = parts, 2 * parts + 1, 2 * parts + 2, 2 * parts + 3
    for slot in range(len(rows)):
        row = rows[slot]
        if row == NO_TRY or boards[slot, lid] == 1 or boards[slot, left] == 0:
            continue
        free = True
        for part in range(parts):
            # A lock of +1 holds while its part is at 0, and a lock of -1 while its part is at 1.
            free &= wiring[slot, row, part] != 1 - 2 * boards[slot, part]
        for each in range(parts + 1):
            boards[slot, last_try + each] = each == row
        boards[slot, moved] = free
        boards[slot, left] = (np.rint(boards[slot, left] * tries) - 1) / tries
        target = lid if row == parts else row
        boards[slot, target] = abs(boards[slot, target] - free)
