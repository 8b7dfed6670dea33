"""The task set that data is checked against, with look-ups by id and by goal."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from metabench._util.arrays import Ints
from metabench.errors import ConfigError
from metabench.tasks.keyed import ID_BITS
from metabench.tasks.task import Task, task_rows
from metabench.tasks.task_set import TaskSet
from metabench.verification.goals import Goal, GoalIndex


class Reference:
    """A task set, and the other split of its benchmark where that is known.

    A task's whole vector of parameters, such as Meta-World's `rand_vec`, serves as its goal does.
    """

    def __init__(self, tasks: TaskSet, other: TaskSet | None = None) -> None:
        self.tasks = tasks
        self.other = other
        others = {"train": "test", "test": "train", "validation": "train or test"}
        self.other_split = others.get(tasks.split or "")
        self._indices: dict[tuple[bool, int], tuple[list[list[float]], GoalIndex]] = {}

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

    def fits(self, values: tuple[float, ...]) -> bool:
        """Whether a vector has the size of a task's parameters, or of a goal padded with zeros."""
        goals, parameters = self.sizes
        is_goal = len(values) >= min(goals, default=0) and not any(values[max(goals, default=0) :])
        return is_goal or len(values) in parameters

    def matching(self, goal: Goal, *, other: bool = False) -> int:
        """How many goals this could be, up to 2: the set's, or those of the other split alone."""
        size = len(goal.values)
        if (other, size) not in self._indices:
            tasks = self.tasks
            if other:
                tasks = tasks.replace([task for task in self.other or () if task not in tasks])
            goals = tasks.goals[~tasks.goals[:, size:].any(axis=1), :size]
            vectors = np.pad(goals, ((0, 0), (0, size - goals.shape[1]))).tolist()
            vectors += [each for task in tasks for each in parameter_vectors(task, size)]
            values = np.unique(np.reshape(vectors, (-1, size)), axis=0)
            self._indices[other, size] = values.tolist(), GoalIndex(values)
        known, index = self._indices[other, size]
        (near,) = index.near(np.array([goal.values]), np.array([goal.slack or (0.0,) * size]))
        found = (row for row in near if goal.matches(Goal(tuple(known[row]))))
        return len(list(itertools.islice(found, 2)))

    @functools.cached_property
    def sizes(self) -> tuple[set[int], set[int]]:
        """How many numbers the families' goals have, and how many their parameters."""
        families = self.tasks.definitions
        parameters = {max(part.stop for part in family.columns.values()) for family in families}
        return {family.goal_size for family in families}, parameters

    @functools.cached_property
    def apart(self) -> bool:
        """Whether the other split has tasks, and none of them is in this set."""
        others = self.tasks.other_ids
        return bool(others) and others.isdisjoint(self.tasks.ids.tolist())

    @functools.cached_property
    def _sorted_ids(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.tasks.ids)
        return self.tasks.ids[order], order


def parameter_vectors(task: Task, size: int) -> list[list[float]]:
    """A task's parameters as `size` numbers, in the order of their names and in the declared one."""
    if len(task.packed) != 8 * size or task.definition.goal_size == size:
        return []
    declared = np.concatenate([np.ravel(values) for values in task.params.values()])
    return [task_rows([task])[0].tolist(), declared.tolist()]


def is_id(name: object, reference: Reference | None) -> bool:
    """Whether a task's name is one of metabench's hashes, and not another library's label."""
    if not isinstance(name, int):
        return False
    return 2**32 <= name < 2**ID_BITS or (reference is not None and reference.knows(name))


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
