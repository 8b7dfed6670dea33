"""Turning a recording into `Rollouts`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from metabench.arrays import Array
from metabench.episodes.frame import facts_dtype, info_columns
from metabench.episodes.recording import Order, Recording
from metabench.episodes.slots import Slots
from metabench.families.spaces import dtype_of, for_user
from metabench.resources import check_fits
from metabench.rollouts.rollouts import Rollouts
from metabench.tasks.task import Task

_IDENTITY = ("task_id", "task_index", "goal", "start_id", "parameters")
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

    facts = recording.packed.view(slots.frame.facts.dtype).reshape(shape)
    valid = facts["step"] > 0
    last = np.take_along_axis(facts, valid.sum(axis=2, keepdims=True) - 1, axis=2)
    if not valid.all():
        for name in _IDENTITY:
            facts[name][~valid] = np.broadcast_to(last[name], facts[name].shape)[~valid]
    env_info = info_columns(facts, tasks, slots.parameters)
    env_info |= {f"parameters/{k}": v for k, v in env_info.pop("parameters", {}).items()}
    names = np.array([family.name for family in tasks.definitions])
    env_info["family"] = np.broadcast_to(names[tasks.family_indices[last["task_index"]]], shape)
    return Rollouts(
        tasks=list(sent),
        obs=for_user(shaped(recording.obs)),
        actions=shaped(recording.actions),
        rewards=facts["reward"].copy(),
        terminated=facts["terminated"].copy(),
        truncated=facts["truncated"].copy(),
        valid=valid,
        last_obs=for_user(recording.last_obs.reshape(*shape[:2], *recording.last_obs.shape[2:])),
        returns=last["earned"][..., 0].copy(),
        env_info=env_info,
        agent_info={name: shaped(values) for name, values in recording.extras.items()},
        rules=tasks.rules,
    )
