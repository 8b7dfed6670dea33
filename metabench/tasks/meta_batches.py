"""Choosing the tasks of meta-batches: evenly over the families, and the least used first.

`members` lists the positions of each family's tasks. A draw costs what its batch does, whatever the
size of the set, apart from one shuffle for each pass through a family.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Ints
from metabench.tasks.keyed import derive, key_of

_NOTHING = np.zeros(0, np.int64)


def sample(members: Sequence[Ints], key: int, count: int) -> Ints:
    """`count` positions, of which none repeats until all have been given."""
    sizes, rng, rounds = np.array([len(each) for each in members]), np.random.default_rng(key), []
    for length in _round_lengths(count, sizes):
        families = _take_turns(sizes, rng.permutation(len(sizes)), length)
        positions = np.empty(length, np.int64)
        for family, needed in enumerate(np.bincount(families)):
            positions[families == family] = rng.choice(members[family], needed, replace=False)
        rounds.append(positions)
    return np.concatenate(rounds)


def _round_lengths(count: int, sizes: Ints) -> list[int]:
    """A batch that is larger than the set is made of rounds, within which no task repeats."""
    total = int(sizes.sum())
    return [min(total, count - start) for start in range(0, count, total)]


def _take_turns(sizes: Ints, order: Ints, count: int) -> Ints:
    """The family `(count,)` of each task of a round. Families take turns until they run out."""
    turns = bisect.bisect_left(range(count), count, key=lambda n: np.minimum(sizes, n).sum())
    return order[np.nonzero(np.arange(turns)[:, None] < sizes[order])[1][:count]]


class _Cursor(NamedTuple):
    """How far a family has come. It goes through its tasks in passes, each in a new order."""

    given: int
    """How many tasks it has given, over all passes."""
    first: Ints
    """The tasks with which the current pass begins, before the others in their shuffled order."""
    order: Ints | None = None
    """The whole of the current pass, once it has been needed."""


class _Batch(NamedTuple):
    number: int
    positions: Ints
    cursors: tuple[_Cursor, ...]
    """After this batch."""


class TaskStream:
    """An endless row of meta-batches of `size` positions each, numbered from 0.

    A batch is recorded in one assignment, so an interrupt leaves the stream whole.
    """

    def __init__(self, members: Sequence[Ints], key: int, size: int) -> None:
        self._members, self._key, self._size = members, key, size
        self._sizes = np.array([len(each) for each in members])
        self._batches = [_Batch(-1, _NOTHING, (_Cursor(0, _NOTHING),) * len(members))]

    def batch(self, number: int) -> Ints:
        """The positions in a meta-batch that has not been forgotten."""
        return self._find(number).positions

    def forget(self, number: int) -> None:
        """Let go of the batches before `number`, apart from the state that they leave."""
        kept = [batch for batch in self._batches[:-1] if batch.number >= number - 1]
        self._batches = kept + self._batches[-1:]

    def state_dict(self, number: int) -> dict[str, Any]:
        """The state from which batch `number` is the next."""
        cursors = self._find(number - 1).cursors
        return {
            "given": [cursor.given for cursor in cursors],
            "first": [cursor.first.tolist() for cursor in cursors],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the batch that follows `state` number 0."""
        if "uses" in state:
            state = self._from_uses(np.array(state["uses"], np.int64))
        cursors = []
        for size, given, first in zip(self._sizes, state["given"], state["first"], strict=True):
            if len(set(first)) < len(first) or max(first, default=0) >= size:
                raise ValueError("the stream's first tasks are not distinct tasks of their family")
            cursors.append(_Cursor(given, np.array(first, np.int64)))
        self._batches = [_Batch(-1, _NOTHING, tuple(cursors))]

    def _from_uses(self, uses: Ints) -> dict[str, Any]:
        """Format 1 counts the uses of each task. Those used most have had their turn in this pass."""
        own = [uses.reshape(self._sizes.sum())[positions] for positions in self._members]
        first = [np.flatnonzero(each > each.min()).tolist() for each in own]
        passes = [int(each.min()) * len(each) for each in own]
        return {"given": [n + len(f) for n, f in zip(passes, first, strict=True)], "first": first}

    def _find(self, number: int) -> _Batch:
        while (last := self._batches[-1]).number < number:
            cursors = list(last.cursors)
            rounds = [self._draw(cursors, n) for n in _round_lengths(self._size, self._sizes)]
            self._batches.append(_Batch(last.number + 1, np.concatenate(rounds), tuple(cursors)))
        return self._batches[number - self._batches[0].number]

    def _draw(self, cursors: list[_Cursor], count: int) -> Ints:
        """One round. It moves the `cursors` on."""
        given = [cursor.given for cursor in cursors]
        ties = derive(key_of(self._key, "families", sum(given)), np.arange(len(given)))
        families = _take_turns(self._sizes, np.lexsort((ties, np.array(given, float))), count)
        positions = np.empty(count, np.int64)
        for family, needed in enumerate(np.bincount(families).tolist()):
            if needed:
                tasks, cursors[family] = self._advance(family, cursors[family], needed)
                positions[families == family] = self._members[family][tasks]
        return positions

    def _advance(self, family: int, cursor: _Cursor, count: int) -> tuple[Ints, _Cursor]:
        """A family's next `count` tasks, which are distinct, and its cursor after them."""
        given, first, order = cursor
        passes, start = divmod(given, int(self._sizes[family]))
        if order is None:
            order = np.concatenate([first, self._shuffle(family, passes, without=first)])
        tasks = order[start : start + count]
        if start + count < len(order):
            return tasks, _Cursor(given + count, first, order)
        # The next pass begins within this round, with tasks that are not in it yet.
        first = self._shuffle(family, passes + 1, without=tasks)[: count - len(tasks)].copy()
        return np.concatenate([tasks, first]), _Cursor(given + count, first)

    def _shuffle(self, family: int, passes: int, without: Ints) -> Ints:
        key = key_of(self._key, "tasks", family, passes)
        order = derive(key, np.arange(self._sizes[family])).argsort()
        return order[~np.isin(order, without)] if len(without) else order
