"""Drawing a benchmark's tasks from lists of families."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from metabench import arguments
from metabench.families.base import BaseFamily
from metabench.tasks.drawing import SHIFTS, draw_splits
from metabench.tasks.notes import shared_note
from metabench.tasks.task import Task
from metabench.tasks.task_set import check_same_spaces, check_size

TASKS_PER_FAMILY = 50
SHIFT_NOTE = "Training tasks come from the inner part of the task space, test tasks from the outer."


class Drawn(NamedTuple):
    """A benchmark's tasks, with what its notes and its manifest must say about them."""

    train: list[Task]
    test: list[Task]
    notes: list[str]
    versions: Mapping[str, str]


def draw_benchmark(
    train: Sequence[BaseFamily],
    test: Sequence[BaseFamily],
    seed: int,
    tasks_per_family: int,
    shift: str | None,
) -> Drawn:
    """Draw the tasks of both sides. A family may be on both, and then has other tasks on each."""
    count = arguments.integer("tasks_per_family", tasks_per_family)
    check_size(count * max(len(train), len(test)))
    check_same_spaces([*train, *test])
    if shift is not None:
        arguments.one_of("shift", shift, SHIFTS)
    splits = {
        family: draw_splits(
            family, seed, count * (family in train), count * (family in test), shift
        )
        for family in dict.fromkeys([*train, *test])
    }
    notes = [shared_note(drawn.train) for drawn in splits.values() if drawn.shared]
    if count != TASKS_PER_FAMILY:
        notes.append(
            f"Not the standard benchmark: it has {count} tasks per family, not {TASKS_PER_FAMILY}."
        )
    if shift:
        notes.append(SHIFT_NOTE)
    return Drawn(
        [task for family in train for task in splits[family].train],
        [task for family in test for task in splits[family].test],
        notes,
        {},
    )
