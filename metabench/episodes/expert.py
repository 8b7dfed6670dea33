"""Scripted policies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from metabench.arrays import Array
from metabench.episodes.spaces import dtype_of
from metabench.errors import ConfigError
from metabench.families.base import BaseFamily, Params
from metabench.tasks.task import Task, task_rows
from metabench.tasks.task_set import as_tasks


class Expert:
    """A family's expert, told the parameters `(1, ...)` of one task."""

    def __init__(self, family: BaseFamily, params: Params) -> None:
        self.family = family
        self.params = params

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> Array:
        family = self.family
        obs, shape = np.asarray(obs), family.observation_space.shape or ()
        if len(shape) == 1 and obs.ndim:  # Wrappers only ever append.
            obs = obs[..., : shape[0]]
        leading = obs.shape[: obs.ndim - len(shape)]
        if obs.shape[len(leading) :] != shape:
            raise ConfigError(
                f"the expert of {family.name} needs observations shaped {shape}, got {obs.shape}"
            )
        rows = obs.reshape(-1, *shape)
        params = {name: values.repeat(len(rows), axis=0) for name, values in self.params.items()}
        kind = dtype_of(family.action_space)
        actions = np.asarray(family.expert(rows, params), kind.base)
        return actions.reshape((*leading, *kind.shape))[()]


class _ExpertPerRow:
    def __init__(self, experts: Sequence[Expert]) -> None:
        self.experts = experts

    def __call__(self, obs: Array, rng: np.random.Generator | None = None) -> Array:
        if len(obs) != len(self.experts):
            raise ConfigError(
                f"this expert serves {len(self.experts)} tasks, but the observations' first axis "
                f"has {len(obs)} entries"
            )
        return np.stack([each(row) for each, row in zip(self.experts, obs, strict=True)])


def expert(task: Task | Sequence[Task]) -> Expert | _ExpertPerRow:
    """A task's scripted policy, `policy(obs, rng=None)`.

    It knows its task even where the goal is hidden, and takes unnormalised observations with any
    leading axes. Given a list of tasks, it is one policy for observations `(tasks, ...)`.
    """
    if not isinstance(task, Task):
        return _ExpertPerRow([_expert_of(each) for each in as_tasks(task)])
    return _expert_of(task)


def _expert_of(task: Task) -> Expert:
    return Expert(task.definition, task.definition.unpack(task_rows([task])))
