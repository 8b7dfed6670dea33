"""What a batch of slots last reported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from metabench.arrays import Array
from metabench.tasks.task_set import TaskSet

Facts: TypeAlias = dict[str, Array]
"""The fields of `facts_dtype` over many steps, each an array `(slots, steps, ...)` of its own."""

CONSTANT_FACTS = ("task_id", "task_index", "start_id", "parameters")
"""Those that are set when an episode starts."""


def facts_dtype(tasks: TaskSet, parameters: Sequence[str]) -> np.dtype[np.void]:
    """Everything but the observation that a slot reports after a reset or a step."""
    goal_size = max(family.goal_size for family in tasks.definitions)
    return np.dtype(
        [
            ("reward", np.float64),
            ("earned", np.float64),  # The episode's return so far, untouched by wrappers.
            ("task_id", np.int64),
            ("start_id", np.int64),
            ("goal", np.float64, (goal_size,)),
            ("parameters", np.float64, (len(parameters),)),
            ("task_index", np.int32),
            ("step", np.int32),
            ("terminated", np.bool_),
            ("truncated", np.bool_),
            ("success", np.bool_),
        ],
        align=True,
    )


class Frame:
    """The latest observation and facts of each slot, overwritten in place.

    Attributes:
        obs: `(size, ...)`.
        packed: the facts as bytes `(size, bytes)`, so that storing or sending them is one copy.
    """

    def __init__(self, size: int, obs: np.dtype[Any], facts: np.dtype[np.void]) -> None:
        self._hold(np.zeros(size, obs), np.zeros((size, facts.itemsize), np.uint8), facts)

    def _hold(self, obs: Array, packed: Array, dtype: np.dtype[np.void]) -> None:
        self.obs = obs
        self.packed = packed
        self.facts: Array = packed.view(dtype)[:, 0]
        self.reward = self.facts["reward"]
        self.earned = self.facts["earned"]
        self.task_id = self.facts["task_id"]
        self.start_id = self.facts["start_id"]
        self.goal = self.facts["goal"]
        self.parameters = self.facts["parameters"]
        self.task_index = self.facts["task_index"]
        self.step = self.facts["step"]
        self.terminated = self.facts["terminated"]
        self.truncated = self.facts["truncated"]
        self.success = self.facts["success"]

    def __getstate__(self) -> tuple[Array, Array, np.dtype[np.void]]:
        return self.obs, self.packed, self.facts.dtype

    def __setstate__(self, saved: tuple[Array, Array, np.dtype[np.void]]) -> None:
        self._hold(saved[0].copy(), saved[1].copy(), saved[2])


def info_names(tasks: TaskSet) -> list[str]:
    """The facts that are entries of `info` as they are."""
    success = ["success"] if tasks.has_success else []
    return ["task_id", "task_index", "goal", *success, "step", "start_id"]


def info_columns(facts: Array, tasks: TaskSet, parameters: Sequence[str]) -> dict[str, Any]:
    """The numeric entries of `info`, as new arrays shaped like `facts`."""
    columns: dict[str, Any] = {name: facts[name].copy() for name in info_names(tasks)}
    if parameters:
        values = facts["parameters"]
        columns["parameters"] = {name: values[..., i].copy() for i, name in enumerate(parameters)}
    return columns
