"""The lockbox's tasks: their splits and shifts, and the declarations that both levels share."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Bools, Floats, Ints, Keys
from metabench.errors import ConfigError
from metabench.families.lockbox import prior
from metabench.families.lockbox.optimum import MAX_TASKS, best_return
from metabench.families.lockbox.rules import SIZES, Size
from metabench.families.lockbox.search import best_tries, solution_lengths
from metabench.tasks.distributions import Uniform
from metabench.tasks.family import BaseFamily, Params
from metabench.tasks.keyed import Draws, derive, key_of
from metabench.tasks.table import TaskTable

_BUCKETS = {"train": range(8), "validation": range(8, 9), "test": range(9, 10)}
"""The last decimal digits of a hash that put a wiring in each split."""
_BUCKET_COUNT = sum(map(len, _BUCKETS.values()))
_STRUCTURE_SALT = 10
"""With it, the few structures of the small size divide nearly as the buckets do."""


class _Wirings(Uniform):
    """The range of a wiring's numbers. The family draws and checks them itself."""

    def __repr__(self) -> str:
        return f"the generator's wirings, of -1, 0 and 1, shaped {self.shape}"


class Wired(BaseFamily):
    """The tasks of a lockbox, for either level: list it before the family's other base.

    Attributes:
        size: from the option of that name.
        trial_episodes: the episodes of the standard trial.
    """

    horizon_is_minimum = True
    validation_size = 1000

    def __init__(self, size: str = "medium") -> None:
        self.size = SIZES[arguments.one_of("size", size, SIZES)]
        self.trial_episodes = self.size.trial
        ones = np.ones((self.size.rows, self.size.parts))
        self.task_space = {"wiring": _Wirings(-ones, ones)}
        self.shifts = _describe_shifts(self.size)

    @property
    def drawn_as(self) -> str:
        return f"lockbox-v1/{self.size.name}"

    def draw_tasks(self, draws: Draws, split: str, shift: str | None) -> Params:
        wiring = np.empty((len(draws), self.size.rows, self.size.parts), np.int8)
        pending, attempts = np.arange(len(draws)), itertools.count()
        while len(pending):
            drawn = prior.draw_wirings(self.size, derive(draws.keys[pending], next(attempts)))
            kept = belongs(self.size, drawn, split, shift)
            wiring[pending[kept]] = drawn[kept]
            pending = pending[~kept]
        return {"wiring": wiring.astype(float)}

    def list_tasks(self, split: str, shift: str | None) -> Params | None:
        if self.size != prior.LISTED:
            return None
        wiring = prior.all_wirings()
        return {"wiring": wiring[belongs(self.size, wiring, split, shift)].astype(float)}

    def check_tasks(self, task: Params) -> None:
        check_wirings(self.size, task["wiring"])

    def floor(self, task: Params) -> float | None:
        """The share of these tasks that the best policy solves in one episode; None for too many."""
        if len(task["wiring"]) > MAX_TASKS[self.size.name][0]:
            return None
        return best_return(self.size, task["wiring"], episodes=1)

    @abstractmethod
    def naive_explorer(self) -> Any:
        """A new policy like `explorer`, which knows nothing of wirings."""

    def best_tries(self, thrown: Floats, task: Params) -> Ints:
        """The row `(n,)` that begins a shortest solution, from a board's "thrown" `(n, parts)`."""
        # Undoing an episode's tries and then solving the task takes no more than this.
        return best_tries(task["wiring"], thrown, 2 * self.size.tries)


def wirings_of(table: TaskTable) -> Ints:
    """The wirings of lockboxes of one size, as int8 `(n, rows, parts)`."""
    runs = (kind.unpack(table.rows[run])["wiring"] for kind, run in table.runs())
    return np.concatenate([wirings.astype(np.int8) for wirings in runs])


def _describe_shifts(size: Size) -> Mapping[str, str]:
    longest = size.lengths[-1]
    shifts = {
        "structure": "No test task is a training task with its parts renamed.",
        "blockers": "Training tasks have no blocker, and a blocker lengthens each test task's solution.",
        "depth": f"Test tasks take {longest} tries to solve, and training tasks take fewer.",
    }
    return {name: note for name, note in shifts.items() if size.blockers or name != "blockers"}


def belongs(size: Size, wiring: Ints, split: str, shift: str | None) -> Bools:
    """Which of the generator's wirings `(n, rows, parts)` a split may have, whatever the seed."""
    kept = in_split(structure_hashes(wiring) if shift == "structure" else _hashes(wiring), split)
    if shift == "depth":
        kept &= (solution_lengths(wiring, size.tries) == size.lengths[-1]) == (split == "test")
    elif shift == "blockers" and split == "test":
        kept &= solution_lengths(wiring.clip(0), size.tries) < solution_lengths(wiring, size.tries)
    elif shift == "blockers":
        kept &= (wiring >= 0).all(axis=(1, 2))
    return kept


def in_split(hashes: Keys, split: str) -> Bools:
    """Which hashes `(n,)` fall to a split."""
    digits, allowed = hashes % np.uint64(_BUCKET_COUNT), _BUCKETS[split]
    return (digits >= allowed.start) & (digits < allowed.stop)


def _hashes(wiring: Ints) -> Keys:
    flat = wiring.reshape(len(wiring), -1)
    weights = derive(key_of("wiring"), np.arange(flat.shape[1])).view(np.int64)
    return derive((flat @ weights).view(np.uint64), 0)


def structure_hashes(wiring: Ints) -> Keys:
    """A hash `(n,)` of each wiring that renaming its parts cannot change.

    Each row's colour absorbs those of the rows that it locks and is locked by, as in the
    Weisfeiler-Leman test.
    """
    count, rows, parts = wiring.shape
    edges = np.array([0, key_of("lock"), key_of("blocker")], np.uint64)[wiring]
    colours = np.zeros((count, rows), np.uint64)
    colours[:, parts] = 1
    for _ in range(parts):
        around = np.einsum("nij,nj->ni", edges, derive(colours[:, :parts], 0))
        around[:, :parts] += np.einsum("nij,ni->nj", edges, derive(colours, 1))
        colours = derive(colours + around, 2)
    return derive(colours.sum(axis=1), _STRUCTURE_SALT)


def check_wirings(size: Size, wiring: Array) -> None:
    """Refuse wirings `(n, rows, parts)` that are no lockbox, or that an episode cannot solve."""
    whole, parts = wiring.astype(np.int8), np.arange(size.parts)
    if (whole != wiring).any():
        raise ConfigError(
            "a wiring holds only 1 (needs that part thrown), -1 (needs it at rest) and 0, got "
            f"{wiring[whole != wiring][0]}"
        )
    if len(looped := np.argwhere(whole[:, parts, parts])):
        task, part = looped[0]
        raise ConfigError(f"part {part} locks itself in the wiring {whole[task].tolist()}")
    if len(unsolved := whole[solution_lengths(whole, size.tries) > size.tries]):
        positions = 2**size.parts
        length = solution_lengths(unsolved[:1], positions)[0]
        cause = f"it takes {length} tries, and a {size.name} lockbox allows {size.tries}"
        if length > positions:
            cause = "no order of tries satisfies the lid's locks"
        raise ConfigError(f"the wiring {unsolved[0].tolist()} cannot be solved: {cause}")
