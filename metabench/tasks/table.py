"""Tasks as arrays, with a row for each."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metabench._util.arrays import Array, Bools, Floats, Ints, Rows, group_by
from metabench._util.pickling import reduced
from metabench.errors import ConfigError
from metabench.tasks.kind import STORED, TaskKind
from metabench.tasks.task import SPLITS, Task, task_rows

CHUNK = 8192
"""The rows that are worked on at a time, so that temporary arrays stay small."""
SPLIT_CODES = (None, *SPLITS)
"""What the numbers in `TaskTable.splits` stand for."""


@dataclass(frozen=True, eq=False)
class TaskTable:
    """Ordered tasks, without the rules that a `TaskSet` adds. No array ever changes.

    Attributes:
        kinds: the distinct kinds, in order of first appearance.
        kind_indices: each task's position in `kinds`, `(n,)`.
        rows: the parameters `(n, any)`. The rows of a narrower kind are padded with zeros. Small
            whole numbers may be kept as bytes, which `TaskKind.unpack` turns into floats.
        ids, splits: `(n,)`.
    """

    kinds: tuple[TaskKind, ...]
    kind_indices: Ints
    rows: Array
    ids: Ints
    splits: Ints
    _hashes: dict[str, str] = dataclasses.field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for array in (self.kind_indices, self.rows, self.ids, self.splits):
            array.flags.writeable = False

    @staticmethod
    def from_rows(kind: TaskKind, rows: Floats, ids: Ints | None = None) -> TaskTable:
        """Tasks of one kind and no split, from rows that `kind.pack` made."""
        count, ids = len(rows), kind.ids(rows) if ids is None else ids
        kinds = (kind,) if count else ()
        return TaskTable(kinds, np.zeros(count, np.int32), rows, ids, np.zeros(count, np.int8))

    @staticmethod
    def from_tasks(tasks: Sequence[Task]) -> TaskTable:
        kinds = {task.kind.identity: task.kind for task in tasks}
        numbers = {identity: number for number, identity in enumerate(kinds)}
        indices = np.array([numbers[task.kind.identity] for task in tasks], np.int32)
        rows = np.zeros((len(tasks), max((kind.width for kind in kinds.values()), default=0)))
        for _, positions in group_by(indices):
            own = task_rows([tasks[position] for position in positions])
            rows[positions, : own.shape[1]] = own
        ids = np.array([task.id for task in tasks], np.int64)
        splits = np.array([SPLIT_CODES.index(task.split) for task in tasks], np.int8)
        return TaskTable(tuple(kinds.values()), indices, rows, ids, splits)

    @staticmethod
    def join(tables: Iterable[TaskTable]) -> TaskTable:
        """The tasks of one table after another's."""
        parts = [table for table in tables if len(table)]
        if len(parts) <= 1:
            return parts[0] if parts else TaskTable.from_tasks([])
        kinds = {kind.identity: kind for part in parts for kind in part.kinds}
        numbers = {identity: number for number, identity in enumerate(kinds)}
        rows = np.zeros((sum(map(len, parts)), max(kind.width for kind in kinds.values())), STORED)
        indices, start = [], 0
        for part in parts:
            own = part.rows[:, : rows.shape[1]]
            rows[start : start + len(part), : own.shape[1]] = own
            renumbered = np.array([numbers[kind.identity] for kind in part.kinds], np.int32)
            indices.append(renumbered[part.kind_indices])
            start += len(part)
        ids = np.concatenate([part.ids for part in parts])
        splits = np.concatenate([part.splits for part in parts])
        return TaskTable(tuple(kinds.values()), np.concatenate(indices), rows, ids, splits)

    def take(self, positions: Rows | Bools) -> TaskTable:
        """The tasks at `positions`."""
        used, firsts, indices = np.unique(
            self.kind_indices[positions], return_index=True, return_inverse=True
        )
        order = firsts.argsort()
        return TaskTable(
            tuple(self.kinds[number] for number in used[order]),
            order.argsort().astype(np.int32)[indices],
            self.rows[positions],
            self.ids[positions],
            self.splits[positions],
        )

    def with_splits(self, splits: Ints) -> TaskTable:
        return dataclasses.replace(self, splits=splits.astype(np.int8))

    def task(self, position: int) -> Task:
        kind = self.kinds[self.kind_indices[position]]
        packed = self.rows[position, : kind.width].astype(STORED).tobytes()
        return Task.from_row(
            kind, packed, SPLIT_CODES[self.splits[position]], int(self.ids[position])
        )

    def tasks(self, positions: Rows) -> list[Task]:
        """`task` for each of `positions`, which may repeat."""
        kinds = [self.kinds[number] for number in self.kind_indices[positions].tolist()]
        data, size = self.rows[positions].astype(STORED).tobytes(), STORED.itemsize
        starts = itertools.count(0, self.rows.shape[1] * size)
        columns = kinds, self.splits[positions].tolist(), self.ids[positions].tolist()
        return [
            Task.from_row(kind, data[at : at + kind.width * size], SPLIT_CODES[split], task_id)
            for at, kind, split, task_id in zip(starts, *columns, strict=False)
        ]

    def goals(self, positions: Ints) -> Floats:
        """The goals `(n, goal_size)` of the tasks at `positions`, padded to the widest kind's."""
        goals = np.zeros((len(positions), max((kind.goal_size for kind in self.kinds), default=0)))
        for number, within in group_by(self.kind_indices[positions]):
            kind = self.kinds[number]
            goals[within, : kind.goal_size] = kind.goals(self.rows[positions[within]])
        return goals

    def find(self, ids: Ints) -> Ints:
        """The position of each of `ids`, or -1 for one that no task has."""
        if not len(self):
            return np.full(np.shape(ids), -1)
        order, ascending = self._by_id
        places = ascending.searchsorted(ids).clip(max=len(self) - 1)
        return np.where(ascending[places] == ids, order[places], -1)

    @functools.cached_property
    def _by_id(self) -> tuple[Ints, Ints]:
        order = self.ids.argsort()
        return order, self.ids[order]

    def check_distinct(self) -> None:
        """Refuse a task that is listed twice."""
        if len(again := repeats(self.ids)):
            first = int((self.ids == self.ids[again[0]]).argmax())
            raise ConfigError(
                f"a task set holds each task once, but tasks {first} and {again[0]} are both "
                f"{self.task(first)!r}"
            )

    def of(self, kind: TaskKind) -> Bools:
        """Which tasks are of this kind, `(n,)`."""
        same = [each.identity == kind.identity for each in self.kinds]
        return np.array(same, bool)[self.kind_indices]

    def runs(self) -> Iterator[tuple[TaskKind, slice]]:
        """The table in consecutive parts, each of one kind and of `CHUNK` tasks at most."""
        changes = np.flatnonzero(np.diff(self.kind_indices)) + 1
        edges = np.union1d(changes, [*range(0, len(self), CHUNK), len(self)]).tolist()
        for start, end in itertools.pairwise(edges):
            yield self.kinds[self.kind_indices[start]], slice(start, end)

    def sha256(self, prefix: str) -> str:
        """The hash of `prefix`, and then of each task's kind and row."""
        if prefix in self._hashes:
            return self._hashes[prefix]
        digest = hashlib.sha256(prefix.encode())
        for kind, run in self.runs():
            digest.update(kind.identity + kind.identity.join(kind.as_bytes(self.rows[run])))
        return self._hashes.setdefault(prefix, digest.hexdigest())

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = self.kind_indices, self.rows, self.ids, self.splits
        return reduced("task table", self.kinds, *arrays)


def repeats(ids: Ints) -> Ints:
    """The positions, in rising order, of the ids that also stand at an earlier position."""
    ascending = np.sort(ids)
    twice = ascending[1:][ascending[1:] == ascending[:-1]]
    # Ids are hashes, so their low bits single out the few that need a slower, stable sort.
    low_bits = np.zeros(1 << len(ids).bit_length(), bool)
    low_bits[twice % len(low_bits)] = True
    suspects = np.flatnonzero(low_bits[ids & (len(low_bits) - 1)])
    return np.delete(suspects, np.unique(ids[suspects], return_index=True)[1])


def among(ids: Ints, others: Ints) -> Bools:
    """`np.isin`, several times quicker for large arrays that repeat nothing and share little."""
    return np.isin(ids, np.intersect1d(ids, others, assume_unique=True))


def _unpickled(*fields: Any) -> TaskTable:
    return TaskTable(*fields)
