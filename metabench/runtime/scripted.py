"""Scripted policies: experts, and baselines that ignore what they see. They serve as either form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from metabench._util.arrays import Array
from metabench.errors import ConfigError
from metabench.runtime.policies import ActionRules
from metabench.tasks.family import BaseFamily, dtype_of, from_user
from metabench.tasks.task import Task, task_rows
from metabench.tasks.task_set import TaskSet, as_tasks


class Expert:
    """The experts of some tasks. With `stacked`, the observations' first axis runs over them."""

    def __init__(self, tasks: Sequence[Task], stacked: bool) -> None:
        self._count = len(tasks)
        self._stacked = stacked
        self._observed = dtype_of(tasks[0].definition.observation_space)
        positions: dict[BaseFamily, list[int]] = {}
        for position, task in enumerate(tasks):
            positions.setdefault(task.definition, []).append(position)
        self._groups = [
            (family, rows, family.unpack(task_rows([tasks[row] for row in rows])))
            for family, rows in positions.items()
        ]

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> Array:
        first = self._groups[0][0]
        obs = from_user(obs, self._observed)
        shape = self._observed.shape
        if len(shape) == 1 and obs.ndim:  # Wrappers only ever append.
            obs = obs[..., : shape[0]]
        leading = obs.shape[: obs.ndim - len(shape)]
        if obs.shape[len(leading) :] != shape or (self._stacked and leading[:1] != (self._count,)):
            wanted = (self._count, "...", *shape) if self._stacked else ("...", *shape)
            raise ConfigError(
                f"this expert needs observations shaped ({', '.join(map(str, wanted))}), "
                f"got {obs.shape}"
            )
        by_task = obs.reshape(self._count, -1, *shape)
        each, kind = by_task.shape[1], dtype_of(first.action_space)
        actions = np.empty((self._count, each), kind)
        for family, rows, params in self._groups:
            repeated = {name: values.repeat(each, axis=0) for name, values in params.items()}
            chosen = family.expert(by_task[rows].reshape(-1, *shape), repeated)
            actions[rows] = chosen.reshape(len(rows), each, *kind.shape)
        return actions.reshape((*leading, *kind.shape))[()]


def expert(task: Task | Sequence[Task]) -> Expert:
    """A task's scripted policy, `policy(obs, rng=None)`.

    It knows its task even where the goal is hidden, and takes unnormalised observations with any
    leading axes. Given a list of tasks, it is one policy for observations `(tasks, ...)`.
    """
    if isinstance(task, Task):
        return Expert([task], stacked=False)
    if not (tasks := as_tasks(task)):
        raise ConfigError("an expert needs a task, but the list is empty")
    return Expert(tasks, stacked=True)


class _OpenLoop:
    def __init__(self, tasks: TaskSet) -> None:
        self._observed = dtype_of(tasks.definitions[0].observation_space)
        self._rules = ActionRules(tasks.definitions[0].action_space, clip=True)

    def _shape(self, obs: Any) -> tuple[int, ...]:
        observed = self._observed
        while observed.names:  # Any one array of a Dict observation shows the leading axes.
            obs, observed = obs[observed.names[0]], observed[0]
        return (*obs.shape[: obs.ndim - observed.ndim], *self._rules.shape)


class RandomPolicy(_OpenLoop):
    """Uniform over the action space; an unbounded action ranges from -1 to 1."""

    def __init__(self, tasks: TaskSet) -> None:
        super().__init__(tasks)
        low, high = self._rules.low, self._rules.high
        low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
        span = np.where(np.isfinite(high), high, np.maximum(low + 2, 1)) - low
        self._low, self._span = low.astype(float), np.asarray(span, float)

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        if self._rules.dtype.kind == "f":
            actions = rng.random(self._shape(obs))
            actions *= self._span
            actions += self._low
            return actions
        return rng.integers(self._rules.low, self._rules.high, self._shape(obs), endpoint=True)


class ZeroPolicy(_OpenLoop):
    """Does nothing: the action nearest to zero."""

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        return np.zeros(self._shape(obs)).clip(self._rules.low, self._rules.high)
