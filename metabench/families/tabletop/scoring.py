"""Rewards and success for a mix of families, a step at a time or many steps at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from metabench.arrays import Array, Bools, Floats, Ints, Rows, compact
from metabench.families.tabletop.family import Tabletop
from metabench.families.tabletop.sheet import Sheet
from metabench.families.tabletop.state import State

SOLVED_REWARD = 10.0
SHAPED_REWARD = 8.0
"""The most that an unsolved step can earn, so that finishing always pays."""

_BLOCK_ROWS = 4000
"""How many states a backlog scores at once: enough to hide NumPy's overhead, and still in cache."""
_BLOCK_STEPS = 25

_Groups: TypeAlias = list[tuple[Callable[[State], Array], Rows]]


class Scorer:
    """Calls each distinct reward and success test once, on all the rows whose families have it."""

    def __init__(self, members: list[tuple[Tabletop, Ints]]) -> None:
        self.members = members
        self._rewards = _grouped([(family.reward, rows) for family, rows in members])
        self._successes = _grouped([(family.success, rows) for family, rows in members])

    def __call__(self, rows: Floats) -> tuple[Floats, Bools]:
        """The rewards and successes `(n,)` of state rows `(n, STATE_SIZE)`."""
        now = State(rows)
        success = _apply(self._successes, now, bool)
        reward = _apply(self._rewards, now, float) * SHAPED_REWARD
        np.putmask(reward, success, SOLVED_REWARD)
        return reward, success


class Backlog:
    """Notes the state of a sheet after each step, and scores them a block at a time."""

    def __init__(self, scorer: Scorer, sheet: Sheet) -> None:
        live = sheet.state.T
        self._size = size = live.shape[1]
        steps = min(max(_BLOCK_ROWS // size, 1), _BLOCK_STEPS)
        starts = size * np.arange(steps)[:, None]
        self._scorer = Scorer(
            [(family, (starts + rows).ravel()) for family, rows in scorer.members]
        )
        block = live[:, None].repeat(steps, axis=1)
        self._rows = block.reshape(len(block), -1).T
        self._copies = [
            [(block[part, step], live[part]) for part in sheet.changing] for step in range(steps)
        ]
        self._steps = 0
        self._scored: list[tuple[Floats, Bools]] = []

    def note(self) -> None:
        place = self._steps % len(self._copies)
        for kept, live in self._copies[place]:
            kept[...] = live
        self._steps += 1
        if place == len(self._copies) - 1:
            self._scored.append(self._scorer(self._rows))

    def scores(self) -> tuple[Floats, Bools]:
        """The rewards and successes of all noted steps, `(steps, n)`."""
        unfinished = [self._scorer(self._rows)] if self._steps % len(self._copies) else []
        reward, success = (
            np.concatenate(blocks).reshape(-1, self._size)[: self._steps]
            for blocks in zip(*self._scored, *unfinished, strict=True)
        )
        return reward, success


def _grouped(uses: list[tuple[Callable[[State], Array], Ints]]) -> _Groups:
    parts: dict[Callable[[State], Array], list[Ints]] = {}
    for function, rows in uses:
        parts.setdefault(function, []).append(rows)
    return [(function, compact(np.sort(np.concatenate(rows)))) for function, rows in parts.items()]


def _apply(groups: _Groups, now: State, dtype: type) -> Array:
    if len(groups) == 1:
        return groups[0][0](now)
    results: Array = np.empty(len(now.row), dtype)
    for function, rows in groups:
        part = now.row[rows] if isinstance(rows, slice) else now.row.T.take(rows, 1).T
        results[rows] = function(State(part))
    return results
