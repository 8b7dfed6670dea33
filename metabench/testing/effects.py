"""Whether a task parameter has an effect: pairs of tasks that differ in it alone, run alike."""

from __future__ import annotations

import collections
import contextlib
import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metabench._util.arrays import Array
from metabench.envs.vector import make_vec
from metabench.families.adapters.gymnasium import Wrapped
from metabench.runtime.policies import RandomPolicy, expert
from metabench.tasks.array_family import Family
from metabench.tasks.family import NOISE_PARAMETERS
from metabench.tasks.keyed import Draws, derive
from metabench.tasks.physics import QUANTILES
from metabench.tasks.task import Task, task_rows, tasks_from_rows
from metabench.tasks.task_set import TaskSet

_PAIRS = 16
_HELD_STEPS = (1, 20)
"""How long a random action is held. New ones at every step cancel out, and get nowhere."""


def find_idle_parameters(tasks: TaskSet) -> list[str]:
    """The parameters that can vary among one family's `tasks`, yet change nothing that a learner gets.

    Goals are hidden. The expert acts first, since it finds the contacts that random actions miss.
    """
    (family,) = tasks.definitions
    holds = (None, *_HELD_STEPS) if family.has_expert else _HELD_STEPS
    runs = list(itertools.product(sorted({False, family.has_random_init}), holds))
    return [
        name
        for name in tasks.kinds[0].space
        if (pairs := _pair_up(tasks, name)) and not any(_differ(pairs, *run) for run in runs)
    ]


def is_read(task: Task, name: str) -> bool:
    """Whether the family's own code looks a parameter up. True where that cannot be watched."""
    family, kind = task.definition, task.kind
    if name in NOISE_PARAMETERS and name in kind.physics:
        return True
    values: Any = _Watched(kind.unpack(task_rows([task])))
    if isinstance(family, Wrapped) and name not in kind.added_physics:
        values.data = {
            key: value[0] for key, value in values.data.items() if key not in kind.added_physics
        }
        with contextlib.closing(family.hooks.new_env()) as env:
            if family.hooks.set_task:
                family.hooks.set_task(env, values)
            if family.hooks.reset:
                values.data |= family.defaults
                family.hooks.reset(env, values, 0)
    elif isinstance(family, Family):
        draws = Draws(derive(0, 0))
        defaults = {key: np.full(1, float(p.default)) for key, p in family.parameters.items()}
        own = family.start(values, draws if family.has_random_init else None)
        values.data = {**defaults, **values.data, **own}
        space = copy.deepcopy(family.action_space)
        space.seed(0)
        family.step(values, np.array([space.sample()]), draws)
    else:
        return True
    return name in values.read


class _Watched(collections.UserDict[str, Any]):
    """Notes which of its keys are read."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)


def _pair_up(tasks: TaskSet, name: str) -> list[tuple[Task, Task]]:
    """Tasks, each with a twin that has another value of `name`. None for a constant."""
    (kind,) = tasks.kinds
    rows, column = task_rows(list(tasks)), kind.columns[name]
    seen, space = rows[:, column], kind.space[name]
    if (seen == seen[0]).all():  # Its other values may be rare, so try the ends of its range.
        ends = space.quantile(np.multiply.outer(QUANTILES[[0, -1]], np.ones(space.shape)))
        seen = np.concatenate(
            [seen, kind.pack(kind.unpack(rows[[0, 0]]) | {name: ends})[:, column]]
        )
    values, own = np.unique(seen, axis=0, return_inverse=True)
    if len(values) == 1:
        return []
    twins = rows[:_PAIRS].copy()
    twins[:, column] = values[(own.ravel()[: len(twins)] + len(values) // 2) % len(values)]
    return list(zip(tasks, tasks_from_rows(kind, twins), strict=False))


def _differ(pairs: Sequence[tuple[Task, Task]], random_init: bool, hold: int | None) -> bool:
    """Whether any twin's episode departs from its task's, under the expert or held random actions."""
    sent = [task for pair in pairs for task in pair]
    tasks = TaskSet(dict.fromkeys(sent), random_init=random_init)
    policy, rng = RandomPolicy(tasks) if hold else expert(sent), np.random.default_rng(0)
    with make_vec(tasks, len(sent), threads=1) as envs:
        seeds = [slot // 2 for slot in range(len(sent))]
        obs, _ = envs.reset(seed=seeds, options={"task": sent})
        if _twins_differ(obs):
            return True
        for step in range(tasks.horizon):
            if step % (hold or 1) == 0:
                actions = np.asarray(policy(obs, rng))[::2].repeat(2, axis=0)
            obs, *outcome, info = envs.step(actions)
            if any(map(_twins_differ, (obs, *outcome, info.get("success", np.zeros(2))))):
                return True
    return False


def _twins_differ(batch: Array | dict[str, Any]) -> bool:
    if isinstance(batch, dict):
        return any(map(_twins_differ, batch.values()))
    return not np.array_equal(batch[::2], batch[1::2])
