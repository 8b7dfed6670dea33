"""Shortest solutions, by a breadth-first search over all of a wiring's positions at once.

A *position* is a number whose bit `i` says that part `i` is thrown. A set of positions has one bit for
each, in words of 64. A part that has moved can always move back, so one search from the positions in
which the lid opens gives the way from everywhere.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from metabench._util.arrays import Array, Floats, Ints
from metabench._util.kernels import inlined, kernel

WORD_PARTS = 6
"""One word holds the positions of this many parts."""
_THROWN = np.array(
    [sum(1 << bit for bit in range(64) if bit >> part & 1) for part in range(WORD_PARTS)], np.uint64
).view(np.int64)
"""For each of those parts, the positions in which it is thrown."""


def count_words(parts: int) -> int:
    """How many words a set of positions has."""
    return 1 << max(parts - WORD_PARTS, 0)


def positions_of(thrown: Floats) -> Ints:
    """The positions `(n,)` of a board's "thrown" `(n, parts)`."""
    return np.asarray((thrown > 0.5) @ (1 << np.arange(thrown.shape[1])))


def free_sets(locks: Array) -> Ints:
    """The positions `(..., words)` that satisfy each row of locks `(..., parts)`."""
    rows = np.array(locks, np.int8, order="C").reshape(-1, locks.shape[-1])
    free = np.empty((len(rows), count_words(rows.shape[1])), np.int64)
    _fill_free_sets(rows, free)
    return free.reshape(*locks.shape[:-1], free.shape[1])


def distances(wiring: Array, positions: Ints, most: int) -> Ints:
    """The tries `(n, m)` that open each wiring from `positions` `(m,)`, or `most` + 1 if too few."""
    found = np.empty((len(wiring), len(positions)), np.int16)
    _fill_distances(free_sets(wiring), positions, most, found)
    return found


def solution_lengths(wiring: Array, most: int) -> Ints:
    """The `distances` `(n,)` from the start."""
    return distances(wiring, np.zeros(1, np.int64), most)[:, 0]


def best_tries(wiring: Array, thrown: Floats, most: int) -> Ints:
    """The first try `(n,)` of a shortest solution from here. If `most` are too few, it is the lid."""
    rows = np.empty(len(wiring), np.int64)
    _fill_best_tries(free_sets(wiring), positions_of(thrown), most, rows)
    return rows


@inlined
def holds(sets: Any, number: Any, position: Any) -> Any:
    """Whether the set `sets[number]` holds `position`."""
    return (sets[number, position >> WORD_PARTS] >> (position & 63)) & 1 == 1


@inlined
def search(free: Any, within: Any) -> None:
    """Fill each `within[d]` with the positions from which `d` + 1 tries open the lid.

    Args:
        free: one wiring's `free_sets`, `(parts + 1, words)`.
    """
    parts, words = free.shape[0] - 1, free.shape[1]
    for word in range(words):
        within[0, word] = free[parts, word]
    for depth in range(1, len(within)):
        for word in range(words):
            reached = grown = within[depth - 1, word]
            for part in range(min(parts, WORD_PARTS)):
                thrown, gap = _THROWN[part], 1 << part
                flipped = ((reached << gap) & thrown) | ((reached >> gap) & ~thrown)
                grown |= flipped & free[part, word]
            for part in range(WORD_PARTS, parts):
                grown |= within[depth - 1, word ^ (1 << (part - WORD_PARTS))] & free[part, word]
            within[depth, word] = grown


@inlined
def search_many(free: Any, within: Any) -> None:
    """`search` for wirings side by side on a last axis, which lets the CPU take several at once."""
    parts, words, count = free.shape[0] - 1, free.shape[1], free.shape[2]
    for depth in range(len(within)):
        for word in range(words):
            grown, reached = within[depth, word], within[depth - 1, word]
            source = reached if depth else free[parts, word]
            for each in range(count):
                grown[each] = source[each]
            for part in range(min(parts, WORD_PARTS) if depth else 0):
                thrown, gap, allowed = _THROWN[part], 1 << part, free[part, word]
                for each in range(count):
                    flipped = ((reached[each] << gap) & thrown) | ((reached[each] >> gap) & ~thrown)
                    grown[each] |= flipped & allowed[each]
            for part in range(WORD_PARTS, parts if depth else 0):
                beside = within[depth - 1, word ^ (1 << (part - WORD_PARTS))]
                allowed = free[part, word]
                for each in range(count):
                    grown[each] |= beside[each] & allowed[each]


@inlined
def fill_distances(within: Any, position: Any, tries: Any) -> None:
    """After `search_many`, each wiring's `distance` from `position`."""
    word, bit = position >> WORD_PARTS, position & 63
    for each in range(len(tries)):
        tries[each] = len(within) + 1
    for depth in range(len(within)):
        for each in range(len(tries)):
            tries[each] -= (within[depth, word, each] >> bit) & 1


@inlined
def distance(within: Any, position: Any) -> Any:
    """After `search`, the tries that open the lid from `position`; one more than it covered if none."""
    tries = 1
    for depth in range(len(within)):
        tries += not holds(within, depth, position)
    return tries


@inlined
def leads_on(free: Any, within: Any, position: Any, tries: Any, row: Any) -> Any:
    """Whether trying `row` begins a shortest solution, where the `distance` is `tries`."""
    if tries == 1 or row == len(free) - 1:
        return tries == 1 and row == len(free) - 1
    return holds(free, row, position) and holds(within, tries - 2, position ^ (1 << row))


@kernel("void(i1[:, ::1], i8[:, ::1])")
def _fill_free_sets(locks: Ints, free: Ints) -> None:
    for row in range(len(locks)):
        for word in range(free.shape[1]):
            satisfied = -1
            for part in range(locks.shape[1]):
                thrown = _THROWN[part] if part < WORD_PARTS else -(word >> (part - WORD_PARTS) & 1)
                lock = locks[row, part]
                satisfied &= thrown if lock > 0 else ~thrown if lock < 0 else -1
            free[row, word] = satisfied


@kernel("void(i8[:, :, ::1], i8[:], i8, i2[:, ::1])")
def _fill_distances(free: Ints, positions: Ints, most: int, found: Ints) -> None:
    within = np.empty((most, free.shape[2]), np.int64)
    for task in range(len(free)):
        search(free[task], within)
        for number in range(len(positions)):
            found[task, number] = distance(within, positions[number])


@kernel("void(i8[:, :, ::1], i8[:], i8, i8[:])")
def _fill_best_tries(free: Ints, positions: Ints, most: int, rows: Ints) -> None:
    within, lid = np.empty((most, free.shape[2]), np.int64), free.shape[1] - 1
    for task in range(len(free)):
        search(free[task], within)
        tries = distance(within, positions[task])
        row = 0 if tries <= most else lid
        while row < lid and not leads_on(free[task], within, positions[task], tries, row):
            row += 1
        rows[task] = row
