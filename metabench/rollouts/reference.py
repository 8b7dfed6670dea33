"""The task set that data is checked against, with look-ups by id and by goal."""

from __future__ import annotations

import functools

import numpy as np

from metabench.arrays import Ints
from metabench.errors import ConfigError
from metabench.rollouts.goals import Goal, GoalIndex
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet


class Reference:
    """A task set, and the other split of its benchmark where that is known."""

    def __init__(self, tasks: TaskSet, other: TaskSet | None = None) -> None:
        self.tasks = tasks
        self.other = other
        self.other_split = {"train": "test", "test": "train"}.get(tasks.split or "")

    def find(self, task_id: int) -> Task | None:
        """The set's task with this id."""
        ids, order = self._sorted_ids
        if not (len(ids) and int(ids[0]) <= task_id <= int(ids[-1])):
            return None
        place = ids.searchsorted(task_id)
        return self.tasks[int(order[place])] if ids[place] == task_id else None

    def knows(self, task_id: int) -> bool:
        """Whether a task of either split has this id."""
        return task_id in self.tasks.other_ids or self.find(task_id) is not None

    def goals_like(self, goal: Goal) -> int:
        """How many of the set's goals this could be: 0, 1, or 2 for several."""
        size = min((family.goal_size for family in self.tasks.definitions), default=0)
        if len(goal.values) < size:
            raise ConfigError(
                f"the goal {goal} has {len(goal.values)} of the {size} numbers that goals have in "
                f"{self.tasks.describe()}. Check the task set, and name all the goal's columns."
            )
        return self._goals.count(goal, most=2)

    def other_has_goal(self, goal: Goal) -> bool:
        """Whether a task of the other split is known to have this goal."""
        return bool(self._other_goals.count(goal, most=1))

    @functools.cached_property
    def apart(self) -> bool:
        """Whether the other split has tasks, and none of them is in this set."""
        others = self.tasks.other_ids
        return bool(others) and others.isdisjoint(self.tasks.ids.tolist())

    @functools.cached_property
    def _sorted_ids(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.tasks.ids)
        return self.tasks.ids[order], order

    @functools.cached_property
    def _goals(self) -> GoalIndex:
        return GoalIndex(self.tasks.goals.tolist())

    @functools.cached_property
    def _other_goals(self) -> GoalIndex:
        return GoalIndex(self.other.goals.tolist() if self.other else ())


def as_reference(tasks: object) -> Reference | None:
    """What a user's `tasks` argument means. A benchmark stands for its train set."""
    if tasks is None or isinstance(tasks, Reference):
        return tasks
    if isinstance(tasks, TaskSet):
        return Reference(tasks)
    if isinstance(train := getattr(tasks, "train_tasks", None), TaskSet):
        return Reference(train, getattr(tasks, "test_tasks", None))
    hint = " For a number of tasks, write max_tasks=." if isinstance(tasks, int) else ""
    raise ConfigError(
        "tasks must be a benchmark or a TaskSet, such as benchmark.train_tasks or "
        f"mb.TaskSet(list_of_tasks), got a {type(tasks).__name__}.{hint}"
    )
