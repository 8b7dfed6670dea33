"""Running the same episodes again, to see them through other wrappers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from metabench._util.arrays import Array, Bools
from metabench.errors import SimulationError
from metabench.runtime.rollouts import Rollouts


class _Replay:
    def __init__(self, rollouts: Rollouts, episodes: int) -> None:
        tasks, _, *rest = rollouts.actions.shape
        self._actions = rollouts.actions.reshape(tasks, -1, episodes, *rest)
        self._slots = tuple(np.indices(self._actions.shape[:2]))
        self._episode, self._step = np.full((2, *self._actions.shape[:2]), -1)

    def on_episode_start(self, mask: Bools) -> None:
        self._episode[mask] += 1
        self._step[mask] = -1

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        self._step = np.minimum(self._step + 1, self._actions.shape[3] - 1)
        return np.asarray(self._actions[*self._slots, self._episode, self._step])


def replay(rollouts: Rollouts, collect: Callable[..., Rollouts]) -> Rollouts:
    """`collect` is that of a Sampler with the same seed, sizes and number of earlier collects."""
    episodes = rollouts.trial_episodes or 1
    again = collect(_Replay(rollouts, episodes), rollouts.tasks, episodes, training=False)
    if not np.array_equal(again.returns, rollouts.returns):
        raise SimulationError(
            "the same actions gave other returns when they were replayed. The environment must "
            "draw all its random numbers from its own seed."
        )
    return again
