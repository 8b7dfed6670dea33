"""Turning a recording into `Rollouts`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from metabench.arrays import Array
from metabench.episodes.frame import CONSTANT_FACTS, facts_dtype, info_names
from metabench.episodes.recording import Order, Recording
from metabench.episodes.slots import Slots
from metabench.families.spaces import dtype_of, for_user
from metabench.resources import check_fits
from metabench.rollouts.rollouts import Rollouts
from metabench.tasks.task import Task

_IDENTITY = (*CONSTANT_FACTS, "goal")
"""Repeated through the padding, so that `np.unique` finds no task or goal that never ran."""


def check_room(slots: Slots, obs: np.dtype[Any], episodes: int) -> None:
    """Refuse a collect whose arrays cannot fit in memory."""
    tasks = slots.tasks
    action = dtype_of(tasks.definitions[0].action_space)
    step_bytes = obs.itemsize + action.itemsize + 2 * facts_dtype(tasks, slots.parameters).itemsize
    check_fits(
        slots.size * episodes * tasks.horizon * step_bytes,
        f"{slots.size:,} environments × {episodes:,} episodes × {tasks.horizon:,} steps",
        "Collect fewer episodes or environments at a time.",
    )


def assemble(recording: Recording, order: Order, slots: Slots, sent: Sequence[Task]) -> Rollouts:
    """Shape a recording as `(tasks, episodes, horizon, ...)`."""
    tasks = slots.tasks
    shape = (len(sent), order.envs_per_task * order.episodes, tasks.horizon)

    def shaped(array: Array) -> Array:
        return array.reshape(*shape, *array.shape[2:])

    facts = {name: shaped(values) for name, values in recording.facts.items()}
    valid = facts["step"] > 0
    last = (*np.indices(shape[:2]), np.count_nonzero(valid, axis=2) - 1)
    if not valid.all():
        for name in _IDENTITY:
            values = facts[name]
            values[~valid] = np.broadcast_to(values[last][:, :, None], values.shape)[~valid]
    env_info = {name: facts[name] for name in info_names(tasks)}
    for number, name in enumerate(slots.parameters):
        env_info[f"parameters/{name}"] = facts["parameters"][..., number].copy()
    names = np.array([family.name for family in tasks.definitions])
    families = tasks.family_indices[facts["task_index"][..., :1]]
    env_info["family"] = np.broadcast_to(names[families], shape)
    return Rollouts(
        tasks=list(sent),
        obs=for_user(shaped(recording.obs)),
        actions=shaped(recording.actions),
        rewards=facts["reward"],
        terminated=facts["terminated"],
        truncated=facts["truncated"],
        valid=valid,
        last_obs=for_user(recording.last_obs.reshape(*shape[:2], *recording.last_obs.shape[2:])),
        returns=facts["earned"][last],
        env_info=env_info,
        agent_info={name: shaped(values) for name, values in recording.extras.items()},
        rules=tasks.rules,
    )
