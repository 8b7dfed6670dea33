"""The table of steps that the rules read, and how the arrays of `Rollouts` fill it."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metabench.arrays import Array, Bools
from metabench.errors import ConfigError
from metabench.verification.goals import Goal

Name: TypeAlias = int | str
"""A task's id in metabench, or its label in another library."""


class Record(NamedTuple):
    """What a step shows of its task. It has a task or a goal; anything else may be missing.

    Attributes:
        sent: the task that the slot was sent.
        split: the split that the data claims for the task.
    """

    task: Name | None
    goal: Goal | None
    start: Name | None = None
    sent: Name | None = None
    split: str | None = None

    def differs(self, other: Record) -> bool:
        """Whether the two are known to show different tasks, by id or else by goal."""
        if self.task is not None and other.task is not None:
            return self.task != other.task
        return bool(self.goal and other.goal and not self.goal.matches(other.goal))

    def plain(self) -> list[Any]:
        """The task, the goal and the start state as JSON keeps them."""
        finite = self.goal and all(map(math.isfinite, self.goal.values))
        return [self.task, [*map(list, self.goal or ())] if finite else None, self.start]

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> Record:
        """The reverse of `plain`."""
        task, goal, start = plain
        return cls(as_name(task), goal and Goal(tuple(goal[0]), tuple(goal[1])), as_name(start))

    def __str__(self) -> str:
        return f"the goal {self.goal}" if self.task is None else f"task {self.task}"


class Steps(NamedTuple):
    """Some rows of the table, by column. Each slot's rows are in the order of time.

    Attributes:
        episodes: each row's episode number or None, followed by whatever tells its slot apart.
        counters: the step's number, or NaN.
        ends: whether the row is known to end its episode.
        where: a row's place in the data, for messages.
    """

    records: Sequence[Record]
    episodes: Iterable[tuple[Hashable, ...]]
    counters: Iterable[float]
    ends: Iterable[bool]
    where: Callable[[int], str]


def as_name(value: Name | None) -> Name | None:
    """The text of a whole number as that number, so that `7` is one name in every source."""
    whole = isinstance(value, str) and re.fullmatch(r"0|-?[1-9][0-9]{0,30}", value)
    return int(str(value)) if whole else value


def array_steps(
    sent: Sequence[int], valid: Bools, columns: Mapping[str, Array], source: str, first_row: int = 0
) -> Steps:
    """The steps of `columns` `(tasks, episodes, horizon, ...)`, whose rows were sent the ids `sent`.

    Steps and whole episodes that only repeat the one before are left out.
    """
    chosen = np.ones(valid.shape, bool)
    chosen[:, :, 1:] = ~valid[:, :, :-1]
    new_start = np.zeros_like(chosen[:, 1:, :1])
    for name, values in columns.items():
        if values.shape[:3] != valid.shape or len(values) != len(sent):
            raise ConfigError(
                f"env_info[{name!r}] has the shape {values.shape}, which does not fit "
                f"{len(sent)} tasks and `valid` of the shape {valid.shape}"
            )
        inner = tuple(range(3, values.ndim))
        if (changes := values[:, :, 1:] != values[:, :, :-1]).any():
            chosen[:, :, 1:] |= changes.any(axis=inner)
        new_start |= (values[:, 1:, :1] != values[:, :-1, :1]).any(axis=inner)
    chosen &= valid
    eventful = chosen[:, 1:, 1:].any(axis=2, keepdims=True)
    chosen[:, 1:, :1] &= new_start | eventful | ~valid[:, :-1, :1]
    places = np.nonzero(chosen & bool(columns.keys() & {"task_id", "goal"}))
    rows, episodes, steps = (axis.tolist() for axis in places)
    ids, goals, starts = (
        columns[name][places].tolist() if name in columns else [None] * len(rows)
        for name in ("task_id", "goal", "start_id")
    )
    records = [
        Record(
            task, None if goal is None else Goal(tuple(np.ravel(goal).tolist())), start, sent[row]
        )
        for task, goal, start, row in zip(ids, goals, starts, rows, strict=True)
    ]

    def where(at: int) -> str:
        step = f", step {steps[at] + 1}" if steps[at] else ""
        return f"{source}, row {first_row + rows[at]}, episode {episodes[at]}{step}"

    slots = zip(episodes, rows, strict=True)
    return Steps(records, slots, itertools.repeat(math.nan), itertools.repeat(False), where)
