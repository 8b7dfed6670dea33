"""Policies that ignore what they see. They serve as either policy form."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench.arrays import Array
from metabench.episodes.actions import ActionRules
from metabench.tasks.task_set import TaskSet


class _Blind:
    def __init__(self, tasks: TaskSet) -> None:
        space: Space[Any] = tasks.definitions[0].observation_space
        self._path = []  # The keys that lead to one array of a Dict observation.
        while isinstance(space, spaces.Dict):
            name, space = next(iter(space.items()))
            self._path.append(name)
        self._own_axes = len(space.shape or ())
        self._rules = ActionRules(tasks.definitions[0].action_space, clip=True)

    def _shape(self, obs: Any) -> tuple[int, ...]:
        for name in self._path:
            obs = obs[name]
        return (*obs.shape[: obs.ndim - self._own_axes], *self._rules.shape)


class RandomPolicy(_Blind):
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


class ZeroPolicy(_Blind):
    """Does nothing: the action nearest to zero."""

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        return np.zeros(self._shape(obs)).clip(self._rules.low, self._rules.high)
