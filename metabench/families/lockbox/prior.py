"""The distribution of wirings: each row is drawn on its own, and wirings of allowed lengths are kept.

Task sets are drawn by these functions, so they can never change.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Ints, Keys
from metabench._util.kernels import inlined, kernel
from metabench.families.lockbox.rules import SIZES, Size
from metabench.families.lockbox.search import distance, free_sets, search, solution_lengths
from metabench.tasks.keyed import FIRST, GAMMA, SECOND

LISTED = SIZES["small"]
"""The size with few enough wirings to list. They are all equally likely."""


class Urns(NamedTuple):
    """For each row of a wiring, equally likely tickets. A likelier set of locks has more of them.

    Attributes:
        locks: `(rows, tickets, parts)`, padded with zeros.
        free: the positions that satisfy them, `(rows, tickets, words)`.
        counts: how many tickets each row has, `(rows,)`.
    """

    locks: Ints
    free: Ints
    counts: Ints


@functools.cache
def urns_of(size: Size) -> Urns:
    """The urns that a size's rows are drawn from."""
    tickets = [_tickets(size, row) for row in range(size.rows)]
    counts = np.array([len(each) for each in tickets], np.int64)
    locks = np.zeros((size.rows, counts.max(), size.parts), np.int8)
    for row, each in enumerate(tickets):
        locks[row, : len(each)] = each
    return Urns(locks, free_sets(locks), counts)


def _tickets(size: Size, row: int) -> list[Ints]:
    """No lock, one or two are equally likely. Of two locks, either one may be a blocker."""
    others = np.delete(np.eye(size.parts, dtype=np.int8), np.arange(size.parts) == row, axis=0)
    none = [] if row == size.parts else [np.zeros(size.parts, np.int8)]
    pairs = [a + b for a, b in itertools.combinations(others, 2)]
    if size.blockers:
        pairs += [a - b for a, b in itertools.permutations(others, 2)]
    if size == LISTED:
        return [*none, *others, *pairs]
    groups = [group for group in (none, list(others), pairs) if group]
    common = math.lcm(*map(len, groups))
    return [locks for group in groups for locks in group * (common // len(group))]


def draw_wirings(size: Size, keys: Keys) -> Ints:
    """A wiring `(n, rows, parts)` for each key."""
    urns, tickets = urns_of(size), np.empty((len(keys), size.rows), np.int64)
    _draw_tickets(urns.free, urns.counts, size.lengths[0], size.lengths[-1], keys, tickets)
    return urns.locks[np.arange(size.rows), tickets]


@functools.cache
def all_wirings() -> Ints:
    """Every wiring of the size `LISTED`."""
    urns = urns_of(LISTED)
    tickets = np.indices(urns.counts.tolist()).reshape(LISTED.rows, -1).T
    wiring = urns.locks[np.arange(LISTED.rows), tickets]
    wiring = wiring[np.isin(solution_lengths(wiring, LISTED.tries), LISTED.lengths)]
    wiring.flags.writeable = False
    return wiring


@inlined
def random_below(stream: Any, count: Any) -> Any:
    """SplitMix64's next state after `stream`, and a whole number below `count`."""
    bits = stream = stream + GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * SECOND
    return stream, np.int64(bits >> np.uint64(32)) * count >> 32


@kernel("void(i8[:, :, ::1], i8[::1], i8, i8, u8[:], i8[:, ::1])")
def _draw_tickets(
    urns: Ints, counts: Ints, least: int, most: int, keys: Keys, tickets: Ints
) -> None:
    rows, _, words = urns.shape
    free, within = np.empty((rows, words), np.int64), np.empty((most, words), np.int64)
    for task in range(len(keys)):
        stream, length = keys[task], 0
        while not least <= length <= most:
            for row in range(rows):
                stream, ticket = random_below(stream, counts[row])
                tickets[task, row] = ticket
                for word in range(words):
                    free[row, word] = urns[row, ticket, word]
            search(free, within)
            length = distance(within, 0)
