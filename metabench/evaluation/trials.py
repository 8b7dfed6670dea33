"""Which trials an evaluation runs, in which order, and in which meta-batches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Array, Ints
from metabench.evaluation.options import Options, is_agent, is_per_task
from metabench.runtime.policies import expert
from metabench.tasks.keyed import derive, key_of
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet

WHOLE_SPACE_TRIALS = 400
"""The least that the tasks of whole spaces get together. A rate's standard error is then 2.5 points
at most, and the tasks of some rows say next to nothing about that of another."""
USUAL_META_BATCH, LARGEST_META_BATCH = 100, 500


class MetaBatch(NamedTuple):
    """The initial policy, each row's task, and the task on which each row's control is scored."""

    policy: Any
    tasks: list[Task]
    other_tasks: list[Task]


class Schedule:
    """One trial for each task, or many for those of a space that the set holds whole.

    Trials are numbered task by task.

    Attributes:
        counts: each task's number of trials, `(tasks,)`.
        positions: each trial's task, as its position in the set, `(trials,)`.
        order: the trials in the order in which they run.
        others: for each trial, one on another task, in whose place its control is scored.
    """

    def __init__(self, tasks: TaskSet, options: Options, policy: Any) -> None:
        self._tasks, self._policy = tasks, policy
        # An agent, and a policy that knows the rows' tasks, expect a row for each task of the set.
        any_rows = is_per_task(policy) or bool(options.hide_tasks and not is_agent(policy))
        whole = tasks.whole_families[tasks.family_indices]
        if not (any_rows or options.hide_tasks or whole.all()):
            whole[:] = False  # Further trials of some tasks would put them into other tasks' rows.
        copies = math.ceil(WHOLE_SPACE_TRIALS / max(whole.sum(), 1)) if len(tasks) > 1 else 1
        self.counts: Ints = np.where(whole, copies, 1)
        self.positions: Ints = np.repeat(np.arange(len(tasks)), self.counts)
        trials = np.arange(len(self.positions))
        if options.hide_tasks:
            keys = derive(key_of("evaluation", "order", options.seed, tasks.fingerprint), trials)
            self.order = keys.argsort()
        else:  # The set in its own order, and then again those tasks that have trials left.
            rounds = trials - np.searchsorted(self.positions, self.positions)
            self.order = rounds.argsort(kind="stable")
        self.others = self._other_trials()
        rows = len(tasks)
        if any_rows and len(trials) > rows:
            rows = _even_share(len(trials), max(rows, USUAL_META_BATCH))
        self.meta_batch_size = options.meta_batch_size or _even_share(rows, LARGEST_META_BATCH)

    def __len__(self) -> int:
        return math.ceil(len(self.order) / self.meta_batch_size)

    def __iter__(self) -> Iterator[MetaBatch]:
        """The last meta-batch is filled up from the first."""
        size = self.meta_batch_size
        for trials in np.resize(self.order, (len(self), size)):
            positions = self.positions[trials].tolist()
            tasks = [self._tasks[at] for at in positions]
            others = [self._tasks[at] for at in self.positions[self.others[trials]].tolist()]
            policy = self._policy
            if isinstance(policy, Sequence):
                policy = [policy[at] for at in positions]
            elif is_per_task(policy):
                policy = expert(tasks)
            yield MetaBatch(policy, tasks, others)

    def by_trial(self, batches: Sequence[Array]) -> Array:
        """The meta-batches' values `(..., rows)` as one array `(..., trials)`."""
        return np.concatenate(batches, axis=-1)[..., self.order.argsort()]

    def _other_trials(self) -> Ints:
        """Those of the next task of the same family or, if some family has only one, of all."""
        families = self._tasks.family_indices
        if 1 in np.bincount(families):
            families = np.zeros_like(families)
        first_run = np.unique(self.positions[self.order], return_index=True)[1]
        by_task = first_run[self.positions].argsort(kind="stable")
        others = np.empty_like(by_task)
        for family in np.unique(families):
            members = by_task[families[self.positions[by_task]] == family]
            others[members] = np.roll(members, -self.counts[self.positions[members]].max())
        return others


def _even_share(count: int, most: int) -> int:
    """The size of the fewest equal parts, each of at most `most`, that hold `count`."""
    return math.ceil(count / math.ceil(count / most))
