"""`vary="goal"`: which task parameters to hold still, so that all tasks share one start."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Floats
from metabench.envs.vector import make_vec
from metabench.errors import ConfigError
from metabench.tasks.family import BaseFamily
from metabench.tasks.keyed import Draws, derive, key_of
from metabench.tasks.kind import kind_of
from metabench.tasks.task import Task, tasks_from_rows
from metabench.tasks.task_set import TaskSet

_PROBES = 8
"""The tasks on which each parameter is changed, to see what depends on it."""


def first_observations(
    tasks: Sequence[Task], seed: int | Sequence[int] = 0, **rules: Any
) -> Floats:
    """What each task shows after a reset under a task set's `rules`: rows `(len(tasks), any)`."""
    with make_vec(TaskSet(dict.fromkeys(tasks), **rules), len(tasks), threads=1) as envs:
        envs.set_task(tasks)
        return flat_rows(envs.reset(seed=seed)[0])


def flat_rows(obs: object, leading: int = 1) -> Floats:
    """An array, or a dict of those, with all numbers after the `leading` axes in one last axis."""
    if isinstance(obs, dict):
        return np.concatenate([flat_rows(part, leading) for part in obs.values()], axis=-1)
    array = np.asarray(obs, float)
    return array.reshape(*array.shape[:leading], -1)


@functools.lru_cache(maxsize=256)
def start_parameters(family: BaseFamily) -> tuple[str, ...]:
    """The task parameters that show in the first observation, or that the goal ignores.

    It is a `ConfigError` if no other parameter is left to vary.
    """
    if family.draws_own_tasks:
        raise ConfigError(f"{family.name} draws its own tasks, so vary='goal' cannot change them")
    draws = Draws(derive(key_of("probes", family.name), np.arange(_PROBES)))
    kind, space = kind_of(family), family.task_space
    uniform = {name: draws.uniform(name, values.shape) for name, values in space.items()}
    base = {name: space[name].quantile(u) for name, u in uniform.items()}
    changed = [base | {name: space[name].quantile((u + 0.5) % 1)} for name, u in uniform.items()]
    rows = np.concatenate([kind.pack(params) for params in (base, *changed)])

    def moved_by(values: Floats) -> list[str]:
        before, *after = np.split(values, len(space) + 1)
        return [name for name, each in zip(space, after, strict=True) if (each != before).any()]

    in_goal = moved_by(kind.goals(rows))
    seen = moved_by(first_observations(tasks_from_rows(kind, rows), [0] * len(rows)))
    free = [name for name in in_goal if name not in seen]
    if not free:
        cause = f"follows from {arguments.quoted(in_goal)}, which the first observation shows"
        raise ConfigError(
            f"vary='goal' needs a goal that can move while the start stays, but that of "
            f"{family.name} {cause if in_goal else 'is the same in every task'}. For tasks that "
            "cannot be solved without adapting, see mb.Puzzles."
        )
    return tuple(name for name in moved_by(rows) if name not in free)
