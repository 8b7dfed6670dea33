"""What data has shown of the tasks of a set, kept in arrays so that a batch is noted at once."""

from __future__ import annotations

import base64
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from metabench._util.arrays import Bools, Floats, Ints
from metabench.tasks.table import SPLIT_CODES
from metabench.tasks.task_set import TaskSet

NO_START = -1
START_MODULUS = 2**31 - 1
"""Start states are only compared, so the remainder of their ids by this prime is enough."""
_ENTRY = np.dtype([("position", "<u4"), ("start", "<i4"), ("has_goal", "?")])


class TaskRows(NamedTuple):
    """What some data shows of its tasks, with a row for each showing.

    Attributes:
        goals: `(n, any)`, exact wherever `has_goal`.
        starts: as `start_key` gives them.
    """

    ids: Ints
    goals: Floats
    has_goal: Bools
    starts: Ints


def start_key(start: int | str | None) -> int:
    """A small number that stands for a start state's id. That of such a number is itself."""
    if start is None:
        return NO_START
    return (start if isinstance(start, int) else zlib.crc32(start.encode())) % START_MODULUS


class Members:
    """Which tasks of a set were shown, with a goal or not, and with which start state.

    Attributes:
        count, goal_count: how many were shown, and how many of those with a goal.
        origins: how many of them came from each split.
        journal: for each call of `add` that brought news, that news as text. It only grows, so it
            is the saved state as it stands, and a report can refer to its beginning.
    """

    def __init__(self, tasks: TaskSet) -> None:
        self.tasks = tasks
        self.count = self.goal_count = 0
        self.origins: Counter[str | None] = Counter()
        self.journal: list[str] = []
        self.has_goal = np.zeros(len(tasks), bool)
        self._shown = np.zeros(len(tasks), bool)
        self._starts = np.full(len(tasks), NO_START, np.int32)

    def add(self, positions: Ints, has_goal: Bools, starts: Ints) -> tuple[Ints, Bools]:
        """Note some showings, `(n,)` each.

        Returns the rows that show a task for the first time, in order, and which rows have another
        start than the first that their task showed.
        """
        new_tasks = _firsts(positions, ~self._shown[positions])
        new_goals = _firsts(positions, has_goal & ~self.has_goal[positions])
        new_starts = _firsts(
            positions, (starts != NO_START) & (self._starts[positions] == NO_START)
        )
        self._shown[positions[new_tasks]] = self.has_goal[positions[new_goals]] = True
        self._starts[positions[new_starts]] = starts[new_starts]
        if len(changed := np.unique(positions[np.concatenate([new_tasks, new_goals, new_starts])])):
            self.count += len(new_tasks)
            self.goal_count += len(new_goals)
            splits = np.bincount(self.tasks.table.splits[positions[new_tasks]])
            self.origins += Counter(dict(zip(SPLIT_CODES, splits.tolist(), strict=False)))
            entries = np.rec.fromarrays(
                [changed, self._starts[changed], self.has_goal[changed]], dtype=_ENTRY
            )
            self.journal.append(base64.b64encode(entries.tobytes()).decode())
        return new_tasks, (starts != NO_START) & (starts != self._starts[positions])


def read_journal(journal: Iterable[str]) -> tuple[Ints, Bools, Ints]:
    """The arguments of `Members.add` that repeat a journal."""
    packed = b"".join(base64.b64decode(part, validate=True) for part in journal)
    entries = np.frombuffer(packed, _ENTRY)
    return entries["position"].astype(np.intp), entries["has_goal"], entries["start"]


def _firsts(positions: Ints, chosen: Bools) -> Ints:
    """The chosen rows, in order, without those whose position an earlier one has."""
    rows = np.flatnonzero(chosen)
    return np.sort(rows[np.unique(positions[rows], return_index=True)[1]])
