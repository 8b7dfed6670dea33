"""Dealing meta-batches from a task set, like cards from a deck."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Ints, Keys
from metabench._util.kernels import kernel
from metabench.tasks.keyed import FIRST, GAMMA, SECOND, derive

_SCAN_ABOVE = 20_000
"""A smaller set is sorted in a few milliseconds, which is not worth loading Numba for."""
_BLOCK = 64
"""How many tasks the scan tests at once."""


class Deck:
    """The order in which a set's tasks are drawn. `families` `(tasks,)` numbers each one's family.

    In a round, families take turns, the least used first, and each gives its least used task.
    Hashes of the round's key break the ties.
    """

    def __init__(self, families: Ints) -> None:
        self.families = families
        self.sizes = np.bincount(families)
        starts = np.arange(0, len(families), _BLOCK)
        low, high = np.minimum.reduceat(families, starts), np.maximum.reduceat(families, starts)
        self._unused = np.broadcast_to(np.int64(0), families.shape)
        self._block_families = np.where(low == high, low, len(self.sizes))

    def count_rounds(self, count: int) -> int:
        """The rounds that `count` tasks take. No task repeats within a round."""
        return (count - 1) // len(self.families) + 1

    def sample(self, key: int, count: int) -> Ints:
        """The first `count` positions of a stream."""
        return self.deal(key, 0, count, self._unused, np.zeros_like(self.sizes), level=True)

    def deal(
        self, key: int, first_round: int, count: int, uses: Ints, family_uses: Ints, level: bool
    ) -> Ints:
        """The next `count` positions, after `uses` `(tasks,)` and their sums `family_uses`.

        `level` says that the uses within each family differ by one at most.
        """
        if level and len(self.families) > max(_SCAN_ABOVE, 10 * count):
            layout = (self.families, self._block_families, self.sizes)
            found = _shortlist(np.uint64(key), first_round, count, uses, family_uses, *layout)
            positions: Ints = found[0].view(np.int64)
            order = _sort(self.families[positions], uses[positions], family_uses, *found[1:])
            return positions[order[:count]]
        rounds: list[Ints] = []
        for number in range(first_round, first_round + self.count_rounds(count)):
            if rounds:  # A whole round changes no order within a family.
                family_uses = family_uses + self.sizes
            task_key, family_key = derive(derive(key, number), np.arange(2))
            hashes = derive(task_key, np.arange(len(uses))), derive(family_key, self.families)
            rounds.append(_sort(self.families, uses, family_uses, *hashes))
        return np.concatenate(rounds)[:count]


def _sort(families: Ints, uses: Ints, family_uses: Ints, hashes: Keys, family_hashes: Keys) -> Ints:
    """The order of some tasks in a round. All but `family_uses` have an entry for each task."""
    by_family = np.lexsort((hashes, uses, families))
    families = families[by_family]
    turn = np.arange(len(families)) - families.searchsorted(families)
    return by_family[np.lexsort((family_hashes[by_family], family_uses[families], turn))]


@kernel(
    "u8[:, ::1](u8, u8, i8, Array(i8, 1, 'A', readonly=True), i8[::1], "
    "Array(i4, 1, 'C', readonly=True), i4[::1], i8[::1])"
)
def _shortlist(
    key: np.uint64,
    number: int,
    count: int,
    uses: Ints,
    family_uses: Ints,
    families: Ints,
    block_families: Ints,
    sizes: Ints,
) -> Keys:
    """A few tasks, among them the first `count` of a round: positions, hashes, family hashes.

    Level uses put a family's tasks in two piles: the least used, and those used once more. Hashes
    are uniform, so the few smallest of a pile lie below a limit that follows from its size.
    """

    def scramble(x: Any) -> Any:
        x = (x ^ (x >> np.uint64(30))) * FIRST
        return (x ^ (x >> np.uint64(27))) * SECOND

    def mix(x: Any) -> Any:
        """As in `keyed`. The last step leaves the top 31 bits as `scramble` made them."""
        x = scramble(x)
        return x ^ (x >> np.uint64(31))

    def child(parent: Any, counter: Any) -> Any:
        return mix(mix(parent) + (np.uint64(counter) + np.uint64(1)) * GAMMA)

    round_key = child(key, number)
    task_key, family_key = child(round_key, 0), child(round_key, 1)
    turns = dealt = 0
    while dealt < count:
        for size in sizes:
            dealt += size > turns
        turns += 1

    root, margin = mix(task_key), 3.0
    while True:
        # Limits on a hash's top 31 bits. The last of `block_limits` is for a mix of families.
        missing, limits = np.zeros((len(sizes), 2), np.int64), np.zeros((len(sizes), 2), np.int64)
        block_limits = np.zeros(len(sizes) + 1, np.int64)
        for family in range(len(sizes)):
            used = family_uses[family] % sizes[family]
            left = turns
            for pile, pile_size in enumerate((sizes[family] - used, used)):
                missing[family, pile] = needed = min(left, pile_size)
                left -= needed
                if needed:
                    share = min((needed + margin * (math.sqrt(needed) + 1)) / pile_size, 1.0)
                    limits[family, pile] = int(share * 2**31)
            block_limits[family] = max(limits[family, 0], limits[family, 1])
            block_limits[-1] = max(block_limits[-1], block_limits[family])

        found = []
        for block in range(len(block_families)):
            limit = block_limits[block_families[block]]
            # This loop takes nearly all the time. It reads no memory, and is vectorised.
            smallest, start = np.uint32(2**32 - 1), root + np.uint64(block * _BLOCK + 1) * GAMMA
            for offset in range(_BLOCK):
                top = scramble(start + np.uint64(offset) * GAMMA) >> np.uint64(32)
                smallest = min(smallest, np.uint32(top))
            if smallest >> 1 >= limit:
                continue
            for position in range(block * _BLOCK, min((block + 1) * _BLOCK, len(families))):
                top_bits = np.int64(child(task_key, position) >> np.uint64(33))
                if top_bits < limit:
                    family = families[position]
                    pile = uses[position] - family_uses[family] // sizes[family]
                    if top_bits < limits[family, pile]:
                        found.append(position)
                        missing[family, pile] -= 1
        if missing.max() <= 0:
            break
        margin *= 4

    shortlist = np.empty((3, len(found)), np.uint64)
    for index, position in enumerate(found):
        shortlist[0, index] = position
        shortlist[1, index] = child(task_key, position)
        shortlist[2, index] = child(family_key, families[position])
    return shortlist


class _Batch(NamedTuple):
    number: int
    positions: Ints
    uses: Ints
    """Of the tasks at `positions`, after this batch."""
    family_uses: Ints


class TaskStream:
    """An endless row of meta-batches of `size` positions each, numbered from 0.

    A batch is recorded in one assignment, and its counts can be written twice. So an interrupt
    leaves the stream whole, although its counts, which can be large, are never copied.
    """

    def __init__(self, families: Ints, key: int, size: int) -> None:
        self._deck, self._key, self._size = Deck(families), key, size
        self._batches: list[_Batch]
        self._start(0, np.zeros(len(families), np.int64))

    def batch(self, number: int) -> list[int]:
        """The positions in a meta-batch that has not been forgotten."""
        while (last := self._batches[-1]).number < number:
            self._uses[last.positions] = last.uses
            first_round = self._count_rounds(last.number + 1)
            positions = self._deck.deal(
                self._key, first_round, self._size, self._uses, last.family_uses, self._level
            )
            uses = self._uses[positions] + 1
            if len(positions) > len(self._uses):
                uses += np.bincount(positions)[positions] - 1
            drawn = np.bincount(self._deck.families[positions], minlength=len(last.family_uses))
            self._batches.append(_Batch(last.number + 1, positions, uses, last.family_uses + drawn))
        positions = self._batches[number - self._batches[0].number].positions
        return list(positions.tolist())

    def forget(self, number: int) -> None:
        """Let go of the batches before `number`."""
        self._batches = [b for b in self._batches[:-1] if b.number >= number] + self._batches[-1:]

    def state_dict(self, number: int) -> dict[str, Any]:
        """The state from which batch `number` is the next."""
        if self._batches[-1].number < number:
            self.batch(number)
        last, uses = self._batches[-1], self._uses.copy()
        uses[last.positions] = last.uses
        for batch in self._batches[number - self._batches[0].number :]:
            np.subtract.at(uses, batch.positions, 1)
        return {"rounds": self._count_rounds(number), "uses": uses.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the batch that follows `state` number 0."""
        uses = np.array(state["uses"], np.int64).reshape(self._uses.shape)
        self._start(int(state["rounds"]), uses)

    def _start(self, rounds: int, uses: Ints) -> None:
        families, sizes = self._deck.families, self._deck.sizes
        family_uses = np.zeros_like(sizes)
        np.add.at(family_uses, families, uses)
        # Dealing keeps the uses level, and their sums far from overflow. An edit may not.
        extra = uses - (family_uses // sizes)[families]
        self._level = bool(extra.min() >= 0 and extra.max() <= 1 and uses.max() < 2**32)
        self._first_round, self._uses = rounds, uses
        nothing = np.zeros(0, np.int64)
        self._batches = [_Batch(-1, nothing, nothing, family_uses)]

    def _count_rounds(self, batches: int) -> int:
        return self._first_round + batches * self._deck.count_rounds(self._size)
