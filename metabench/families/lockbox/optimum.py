"""The most episodes that any policy can solve on a set of wirings, by exhaustive search.

What a policy knows is the subset of wirings that fit the outcomes so far. Each try splits that subset
in two. The search takes the best try everywhere, skips those that cannot beat it, and remembers the
subsets that it has valued by a 64-bit hash.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from metabench._util.arrays import Array, Ints
from metabench._util.kernels import inlined, kernel
from metabench._util.progress import track
from metabench._util.text import counted
from metabench.errors import ConfigError
from metabench.families.lockbox.rules import Size
from metabench.families.lockbox.search import distances, free_sets, holds
from metabench.tasks.keyed import derive, key_of

MAX_TASKS = {"small": (250_000, 3_000), "medium": (250_000, 200), "large": (10_000, 30)}
"""For each size, the most tasks that are searched: for one episode, and for more.
Either takes several seconds, and a few times as many tasks would take minutes."""

_SLICE = 50_000_000
"""The work between two looks at the progress, in wirings visited: a few tenths of a second."""
_MEMO_SLOTS = 1 << 22

# The columns of the search's stack. A subset is the part `_LOW:_HIGH` of an order of the wirings.
# `_ROW` is being tried, which moves in those before `_SPLIT`, and earns `_HOPE` at most. `_NEXT` says
# where to go on: unlike a recursive function, this search can pause.
_LOW, _HIGH, _POSITION, _LEFT, _EPISODES, _KEY, _BOUND = range(7)
_BEST, _ROW, _SPLIT, _HOPE, _NEXT = range(7, 12)
_ENTER, _TRY, _AFTER_MOVED, _AFTER_STUCK = range(4)
_DONE = -1


def best_return(size: Size, wiring: Array, episodes: int) -> float:
    """The solved episodes that the best policy can expect, if each wiring is equally likely."""
    count, (one, more) = len(wiring), MAX_TASKS[size.name]
    if count > (limit := one if episodes == 1 else more):
        fewer = f", or for one episode of up to {one:,}" if count <= one else ""
        raise ConfigError(
            f"the optimum of {count:,} {size.name} lockboxes over {counted(episodes, 'episode')} is "
            f"too large to compute. Ask for {limit:,} tasks at most, as with tasks[:{limit}]{fewer}."
        )
    packed, solved = np.asarray(wiring, np.int8).tobytes(), 0
    for searched in range(1, episodes + 1):
        before, solved = solved, _most_solved(size, packed, searched)
        if solved - before == count:
            break  # That policy ends by solving every task, which it can repeat for ever.
    return (solved + count * (episodes - searched)) / count


@functools.lru_cache(maxsize=64)
def _most_solved(size: Size, packed: bytes, episodes: int) -> int:
    """The best policy's solved episodes, summed over the wirings."""
    wiring = np.frombuffer(packed, np.int8).reshape(-1, size.rows, size.parts)
    count, positions = len(wiring), 2**size.parts
    tables = free_sets(wiring), distances(wiring, np.arange(positions), size.tries)
    shape = episodes + 1, size.tries + 1, positions
    keys = derive(key_of("wiring"), np.arange(count)).view(np.int64)
    moments = derive(key_of("moment"), np.arange(math.prod(shape))).view(np.int64).reshape(shape)
    memo = np.zeros((min(_MEMO_SLOTS, 1 << (count**2).bit_length() + 8), 2), np.int64)
    stack = np.zeros((episodes * size.tries + 2, _NEXT + 1), np.int64)
    stack[0, [_HIGH, _LEFT, _EPISODES]] = count, size.tries, episodes
    advance = functools.partial(_advance, *tables, keys, moments, np.arange(count), memo, stack)
    if (depth := advance(0, _SLICE)) != _DONE:
        title = f"The optimum of {count:,} lockboxes over {counted(episodes, 'episode')}"
        for percent in track(range(1, 101), title):
            while depth != _DONE and _share_done(stack[:depth], size.rows) < percent / 100:
                depth = advance(depth, _SLICE)
    return int(stack[0, _BEST])


def _share_done(stack: Ints, rows: int) -> float:
    """How far the search has come, if all branches were equally large. It stays below 1."""
    branches = 2 * (rows - 1 - stack[:3, _ROW]) + (stack[:3, _NEXT] == _AFTER_STUCK)
    return float(branches @ (2.0 * rows) ** -np.arange(1, len(branches) + 1))


@kernel(
    "i8(i8[:, :, ::1], i2[:, ::1], i8[::1], i8[:, :, ::1], i8[::1], i8[:, ::1], i8[:, ::1], i8, i8)"
)
def _advance(
    free: Ints,
    needed: Ints,
    keys: Ints,
    moments: Ints,
    order: Ints,
    memo: Ints,
    stack: Ints,
    depth: int,
    work: int,
) -> int:
    """Go on with a depth-first search, and return how deep it stands when `work` is spent.

    Each row of `stack` values a subset: its `_BEST` ends as the solved episodes of all its wirings.
    """
    lid, tries = free.shape[1] - 1, moments.shape[1] - 1
    while depth != _DONE and work > 0:
        work -= stack[depth, _HIGH] - stack[depth, _LOW] + 1
        node, child = stack[depth], stack[depth + 1]
        position, left, episodes = node[_POSITION], node[_LEFT], node[_EPISODES]
        place = node[_KEY] & (len(memo) - 1)
        if node[_NEXT] == _ENTER:
            node[_ROW] = lid + 1
            depth -= _enter(node, needed, keys, moments, order, memo)
        elif node[_NEXT] == _AFTER_MOVED:
            node[_HOPE] -= child[_BOUND] - child[_BEST]
            node[_NEXT] = _TRY
            if node[_HOPE] > node[_BEST]:
                node[_NEXT] = _AFTER_STUCK
                _set(child, node[_SPLIT], node[_HIGH], position, left - 1, episodes, tries)
                depth += 1
        elif node[_NEXT] == _AFTER_STUCK:
            node[_BEST] = max(node[_BEST], node[_HOPE] - (child[_BOUND] - child[_BEST]))
            node[_NEXT] = _TRY
        elif node[_ROW] == 0 or node[_BEST] == node[_BOUND]:
            memo[place, 0], memo[place, 1] = node[_KEY], node[_BEST]
            depth -= 1
        else:
            node[_ROW] -= 1
            _split(node, free, needed, order)
            if node[_SPLIT] > node[_LOW] and node[_HOPE] > node[_BEST]:
                node[_NEXT] = _AFTER_MOVED
                if node[_ROW] == lid:
                    _set(child, node[_LOW], node[_SPLIT], 0, 0, episodes, tries)
                else:
                    moved = position ^ (1 << node[_ROW])
                    _set(child, node[_LOW], node[_SPLIT], moved, left - 1, episodes, tries)
                depth += 1
    return depth


@inlined
def _set(
    node: Any, low: Any, high: Any, position: Any, left: Any, episodes: Any, tries: Any
) -> None:
    """Make `node` a subset that is yet to be valued. With no try left, the next episode begins."""
    if left == 0:
        position, left, episodes = 0, tries, episodes - 1
    node[_LOW], node[_HIGH], node[_NEXT] = low, high if episodes else low, _ENTER
    node[_POSITION], node[_LEFT], node[_EPISODES] = position, left, episodes


@inlined
def _enter(node: Any, needed: Any, keys: Any, moments: Any, order: Any, memo: Any) -> Any:
    """Bound a subset's value by what the expert would solve, and say whether it is settled."""
    position, left, later = node[_POSITION], node[_LEFT], node[_EPISODES] - 1
    key, bound, end = moments[later + 1, left, position], 0, node[_LOW]
    for at in range(node[_LOW], node[_HIGH]):
        task = order[at]
        in_time = needed[task, position] <= left
        if in_time or later:  # In the last episode, the others no longer count.
            order[at], order[end] = order[end], task
            key, bound, end = key + keys[task], bound + in_time + later, end + 1
    node[_HIGH], node[_KEY], node[_BOUND], node[_BEST] = end, key, bound, bound
    if end - node[_LOW] <= 1:
        return True
    if memo[key & (len(memo) - 1), 0] == key:
        node[_BEST] = memo[key & (len(memo) - 1), 1]
        return True
    node[_BEST], node[_NEXT] = 0, _TRY
    return False


@inlined
def _split(node: Any, free: Any, needed: Any, order: Any) -> None:
    """Put first the wirings in which `_ROW` moves, and bound the value of trying it."""
    position, row, left = node[_POSITION], node[_ROW], node[_LEFT] - 1
    is_lid = row == free.shape[1] - 1
    end, hope = node[_LOW], (node[_HIGH] - node[_LOW]) * (node[_EPISODES] - 1)
    for at in range(node[_LOW], node[_HIGH]):
        task = order[at]
        if holds(free[task], row, position):
            order[at], order[end] = order[end], task
            end += 1
            hope += is_lid or needed[task, position ^ (1 << row)] <= left
        else:
            hope += needed[task, position] <= left
    node[_SPLIT], node[_HOPE] = end, hope
