"""Two scripted policies that find a wiring out: one knows how wirings are drawn, and one does not.

Both remember in which positions each row moved, and in which it stuck. Each answer follows from that
memory and the board alone, so it is the same in any batch.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from metabench._util.arrays import Floats, Ints
from metabench._util.kernels import inlined, kernel
from metabench.errors import ConfigError
from metabench.families.lockbox import rules
from metabench.families.lockbox.prior import random_below, urns_of
from metabench.families.lockbox.search import (
    WORD_PARTS,
    count_words,
    distance,
    fill_distances,
    holds,
    leads_on,
    positions_of,
    search,
    search_many,
)
from metabench.tasks.keyed import GAMMA

SAMPLES = 64
"""The wirings that the explorer draws for one decision."""
_MAX_ROUNDS = 100
"""Of `SAMPLES` draws each. A wiring that the generator could not have made may leave none that fits."""
_IN_TIME = 10
"""The votes of a wiring that this episode can still open. Any other has one, for later episodes."""


class NaiveExplorer:
    """Replays the moves that it has seen, and tries something new as deep in the box as it can."""

    def __init__(self, size: rules.Size) -> None:
        self._size = size
        self.reset()

    def reset(self) -> None:
        """Forget everything, as before another task."""
        self._allocate(0)

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> Ints:
        size, boards = self._size, self._read(obs)
        leading, boards = boards.shape[:-1], boards.reshape(-1, size.width)
        if not len(self._boards):
            self._allocate(len(boards))
        elif len(boards) != len(self._boards):
            raise ConfigError(
                f"this explorer remembers {len(self._boards)} slots, and was given observations "
                f"of {len(boards)}. Call its reset() first."
            )
        slots = np.flatnonzero((boards != self._boards).any(axis=1))
        self._boards[slots] = boards = boards[slots]
        positions = positions_of(boards[:, size.places["thrown"]])
        self._remember(slots, boards, positions)
        left = rules.tries_left(size, boards).clip(0, size.tries) * ~rules.is_open(size, boards)
        self._tries[slots] = self._choose(self._moved[slots], self._stuck[slots], positions, left)
        return self._tries.reshape(leading).copy()[()]

    def _allocate(self, count: int) -> None:
        size = self._size
        shape = count, size.rows, count_words(size.parts)
        self._moved, self._stuck = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        self._boards = np.full((count, size.width), np.nan)
        self._tries = np.zeros(count, np.int64)

    def _read(self, obs: Any) -> Floats:
        """The boards `(..., width)`, with which the game's observation begins."""
        if isinstance(obs, Mapping) and "full_state" not in obs:
            raise ConfigError("an explorer needs the parts' positions: use Pixels(full_state=True)")
        size, obs = self._size, np.asarray(obs["full_state"] if isinstance(obs, Mapping) else obs)
        if obs.dtype.kind != "f" or not obs.ndim or obs.shape[-1] < size.width:
            raise ConfigError(
                f"the explorer of a {size.name} lockbox needs its unnormalised observations, got "
                f"{obs.dtype} values shaped {obs.shape}"
            )
        return np.asarray(obs[..., : size.width])

    def _remember(self, slots: Ints, boards: Floats, positions: Ints) -> None:
        """Note the outcome of each board's last try. A part that moved can also move back."""
        places = self._size.places
        tried = boards[:, places["last_try"]].max(axis=1) > 0.5
        slots, boards, positions = slots[tried], boards[tried], positions[tried]
        rows = boards[:, places["last_try"]].argmax(axis=1)
        moved = boards[:, places["moved"].start] > 0.5
        for at in (positions, positions ^ (rows < self._size.parts) << rows):
            where, bit = (slots, rows, at >> WORD_PARTS), 1 << (at & 63)
            self._moved[where] = self._moved[where] & ~bit | bit * moved
            self._stuck[where] = self._stuck[where] & ~bit | bit * ~moved

    def _choose(self, moved: Ints, stuck: Ints, positions: Ints, left: Ints) -> Ints:
        tries = np.full(len(moved), rules.NO_TRY, np.int64)
        _replay(moved, positions, left, tries)
        self._guess(moved, stuck, positions, left, tries)
        _try_deepest(moved, stuck, positions, left, self._size.tries, tries)
        return tries

    def _guess(self, moved: Ints, stuck: Ints, positions: Ints, left: Ints, tries: Ints) -> None:
        """Fill in those of `tries` that are `NO_TRY`, as far as knowledge of wirings helps."""


class Explorer(NaiveExplorer):
    """Draws wirings that fit all it has seen, and makes the try that begins most of their solutions.

    It keeps the generator's prior under any shift.
    """

    def _guess(self, moved: Ints, stuck: Ints, positions: Ints, left: Ints, tries: Ints) -> None:
        urns, lengths = urns_of(self._size), self._size.lengths
        prior = urns.free, urns.counts, lengths[0], lengths[-1]
        _vote(moved, stuck, positions, left, *prior, tries)


@inlined
def _follow(known: Any, within: Any, position: Any, left: Any) -> Any:
    """The next try on the shortest way that `known` opens the lid by, if `left` tries suffice."""
    search(known, within)
    tries = distance(within, position)
    for row in range(len(known)):
        if tries <= left and leads_on(known, within, position, tries, row):
            return row
    return rules.NO_TRY


@inlined
def _stream_of(moved: Any, stuck: Any, position: Any) -> Any:
    """A random stream that depends on one slot's memory."""
    stream = np.uint64(position)
    for row in range(len(moved)):
        for word in range(moved.shape[1]):
            stream += np.uint64(moved[row, word] * 3 + stuck[row, word])
            stream += np.uint64(random_below(stream, 1 << 30)[1])
    return stream


@kernel("void(i8[:, :, ::1], i8[:], i8[:], i8[:])")
def _replay(moved: Ints, positions: Ints, left: Ints, tries: Ints) -> None:
    """Follow a known solution where there is one, and name the lid where the episode is over."""
    for slot in range(len(moved)):
        if left[slot] == 0:
            tries[slot] = moved.shape[1] - 1
        else:
            within = np.empty((left[slot], moved.shape[2]), np.int64)
            tries[slot] = _follow(moved[slot], within, positions[slot], left[slot])


@kernel("void(i8[:, :, ::1], i8[:, :, ::1], i8[:], i8[:], i8, i8[:])")
def _try_deepest(
    moved: Ints, stuck: Ints, positions: Ints, left: Ints, allowed: int, tries: Ints
) -> None:
    """Head by known moves for something untried, where the most parts are thrown.

    Putting a part back comes last.
    """
    lid, words = moved.shape[1] - 1, moved.shape[2]
    for slot in np.flatnonzero(tries == rules.NO_TRY):
        here, known = positions[slot], moved[slot].copy()
        within = np.empty((left[slot], words), np.int64)
        _aim_at(known, here)
        search(known, within)
        stream = _stream_of(moved[slot], stuck[slot], here)
        best, target, tries[slot] = (-2, 0, 0, 0), here, lid
        for position in range(1 << lid):
            if not holds(within, left[slot] - 1, position):
                continue
            depth = 0
            for part in range(lid):
                depth += position >> part & 1
            for row in range(lid + 1):
                if holds(moved[slot], row, position) or holds(stuck[slot], row, position):
                    continue
                puts_back = position >> row & 1
                if row < lid and not puts_back and depth + 1 == allowed:
                    continue  # No try would be left there.
                stream, luck = random_below(stream, 1 << 30)
                rank = (-puts_back, depth, -distance(within, position), luck)
                if rank > best:
                    best, target, tries[slot] = rank, position, row
        if target != here:
            _aim_at(known, target)
            tries[slot] = _follow(known, within, here, left[slot])


@inlined
def _aim_at(known: Any, position: Any) -> None:
    """Let a search of `known` end at `position`, as if the lid opened there alone."""
    for word in range(known.shape[1]):
        known[-1, word] = (word == position >> WORD_PARTS) << (position & 63)


@kernel("void(i8[:, :, ::1], i8[:, :, ::1], i8[:], i8[:], i8[:, :, ::1], i8[::1], i8, i8, i8[:])")
def _vote(
    moved: Ints,
    stuck: Ints,
    positions: Ints,
    left: Ints,
    urns: Ints,
    counts: Ints,
    least: int,
    most: int,
    tries: Ints,
) -> None:
    """Sample the posterior: draw each row from the tickets that fit, and keep the allowed lengths."""
    rows, _, words = urns.shape
    fitting, kept = np.empty_like(urns), np.empty_like(counts)
    free = np.empty((rows, words, SAMPLES), np.int64)
    within = np.empty((most + 1, words, SAMPLES), np.int64)
    weights, needed = np.empty(SAMPLES, np.int64), np.empty(SAMPLES, np.int64)
    scratch = np.empty(SAMPLES, np.int64)
    for slot in np.flatnonzero(tries == rules.NO_TRY):
        if not _keep_fitting(urns, counts, moved[slot], stuck[slot], fitting, kept):
            continue
        here, samples = positions[slot], 0
        stream = _stream_of(moved[slot], stuck[slot], here)
        votes = np.zeros(rows, np.int64)
        for _ in range(_MAX_ROUNDS):
            stream = _draw(fitting, kept, stream, scratch, free)
            search_many(free, within)
            fill_distances(within, 0, scratch)
            fill_distances(within, here, needed)
            for each in range(SAMPLES):
                is_sample = (least <= scratch[each]) & (scratch[each] <= most) & (samples < SAMPLES)
                samples += is_sample
                weight = _IN_TIME if needed[each] <= left[slot] else 1
                weights[each] = weight * (is_sample & (needed[each] <= len(within)))
            _count_votes(free, within, here, needed, weights, scratch, votes)
            if samples == SAMPLES:
                break
        if votes.max() > 0:
            tries[slot] = votes.argmax()


@inlined
def _draw(fitting: Any, kept: Any, stream: Any, tickets: Any, free: Any) -> Any:
    """Fill `free` with wirings, one after another from `stream`, and return its next state."""
    rows, words, count = free.shape
    for row in range(rows):
        choices = kept[row]
        for each in range(count):
            tickets[each] = random_below(stream + np.uint64(each * rows + row) * GAMMA, choices)[1]
        for word in range(words):
            for each in range(count):
                free[row, word, each] = fitting[row, np.uint64(tickets[each]), word]
    return stream + np.uint64(count * rows) * GAMMA


@inlined
def _count_votes(
    free: Any, within: Any, here: Any, needed: Any, weights: Any, after: Any, votes: Any
) -> None:
    """Add each wiring's weight to the tries that begin one of its shortest solutions."""
    lid, word, bit = len(free) - 1, here >> WORD_PARTS, here & 63
    for row in range(lid):
        fill_distances(within, here ^ (1 << row), after)
        total = 0
        for each in range(len(weights)):
            total += weights[each] * ((free[row, word, each] >> bit) & (after[each] < needed[each]))
        votes[row] += total
    for each in range(len(weights)):
        votes[lid] += weights[each] * (needed[each] == 1)


@inlined
def _keep_fitting(urns: Any, counts: Any, moved: Any, stuck: Any, fitting: Any, kept: Any) -> Any:
    """Copy the tickets that agree with one slot's memory, and say whether every row has some."""
    for row in range(len(urns)):
        kept[row] = 0
        for ticket in range(counts[row]):
            clashes = 0
            for word in range(urns.shape[2]):
                fitting[row, kept[row], word] = free = urns[row, ticket, word]
                clashes |= moved[row, word] & ~free | stuck[row, word] & free
            kept[row] += clashes == 0
        if kept[row] == 0:
            return False
    return True
