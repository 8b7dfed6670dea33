"""Rollouts as a flat table of steps, for replay buffers and offline data sets."""

from __future__ import annotations

import dataclasses
from typing import Any

from metabench._util.arrays import Array, Bools, Floats, Ints
from metabench._util.text import counted


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Transitions:
    """The `n = len(self)` valid steps of some rollouts, ordered by task, episode and time.

    Attributes:
        obs: what the policy saw, `(n, ...)`; a dict for a `Dict` space.
        actions: the policy's actions before clipping, `(n, ...)`.
        rewards: the rewards as the wrappers gave them, `(n,)`.
        next_obs: what the action led to, like `obs`. It is never the next episode's start.
        terminated: whether the episode reached a terminal state, `(n,)`. Do not bootstrap there.
        truncated: whether the episode was cut off, `(n,)`. Bootstrap there, unless it also
            terminated.
        task_row: the position of each step's task in `rollouts.tasks`, `(n,)`.
        episode: each step's position on the rollouts' episode axis, `(n,)`.
        env_info: the environments' `info`, each entry `(n, ...)`.
        agent_info: the policy's extras, each entry `(n, ...)`.
    """

    obs: Any
    actions: Array
    rewards: Floats
    next_obs: Any
    terminated: Bools
    truncated: Bools
    task_row: Ints
    episode: Ints
    env_info: dict[str, Array]
    agent_info: dict[str, Array]

    @property
    def task_id(self) -> Ints:
        """The id of each step's task, `(n,)`. Unlike `task_row`, it holds across collects."""
        return self.env_info["task_id"]

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"<Transitions of {counted(len(self), 'step')}>"
