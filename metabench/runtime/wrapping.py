"""The interface of wrappers, and the stack of them that the episode loop applies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space

from metabench._util.arrays import ALL, Array, Bools, Floats, Ints, Rows
from metabench._util.pickling import PickledByKind
from metabench.runtime.slots import Frame
from metabench.tasks.family import dtype_of
from metabench.tasks.task_set import TaskSet

Memory: TypeAlias = dict[str, Floats]
"""What a wrapper remembers about each slot, as arrays `(n, ...)` that begin at zero."""


@dataclass
class Transition:
    """What some slots just did. A wrapper may replace `obs`, `reward` and `terminated`."""

    tasks: TaskSet
    task_index: Ints
    actions: Array | None
    """As the simulator took them; None after a reset."""
    obs: Array
    reward: Floats
    terminated: Bools
    truncated: Bools
    success: Bools
    online: bool
    """Whether statistics follow every step. In a collect they stay frozen until its end."""


class Wrapper(PickledByKind, ABC):
    """Changes what a batch of slots reports. One definition serves `make`, `make_vec` and `Sampler`."""

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        """The space of the wrapped observations. This is also the place to refuse a task set."""
        return space

    def added_parts(self, space: Space[Any], tasks: TaskSet) -> dict[str, slice]:
        """The named parts that this wrapper adds to flat observations of `space`."""
        return {}

    def memory(self, space: Space[Any], tasks: TaskSet) -> dict[str, tuple[int, ...]]:
        """The shapes of what is remembered for one slot, until `set_task` or the next collect."""
        return {}

    @abstractmethod
    def apply(self, transition: Transition, memory: Memory) -> None:
        """Change `transition`, and update the arrays of `memory` in place."""

    def learn(self, memory: Memory) -> None:
        """Update statistics from the memory of all slots, in their order, after a collect."""

    def state_dict(self) -> dict[str, Any]:
        """The statistics, as plain data."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""


class WrapperStack:
    """Wrappers, innermost first, with their memory of `size` slots."""

    def __init__(
        self, wrappers: Sequence[Wrapper], tasks: TaskSet, size: int = 0, online: bool = False
    ) -> None:
        self.wrappers = tuple(wrappers)
        self.tasks = tasks
        self.online = online
        self.memories: list[Memory] = []
        space = tasks.definitions[0].observation_space
        self.observation_parts = dict(tasks.definitions[0].observation_parts)
        for wrapper in self.wrappers:
            wrapped = wrapper.observation_space(space, tasks)
            shapes = wrapper.memory(space, tasks)
            self.memories.append({name: np.zeros((size, *shape)) for name, shape in shapes.items()})
            self.observation_parts |= wrapper.added_parts(space, tasks)
            space = wrapped
        self.observation_space = space
        self.obs_dtype = dtype_of(space)

    def forget(self, slots: Rows) -> None:
        for memory in self.memories:
            for values in memory.values():
                values[slots] = 0

    def apply(self, raw: Frame, slots: Rows, actions: Array | None, out: Frame) -> None:
        """Write into `out` what the wrappers make of the `slots` of `raw`."""
        transition = Transition(
            self.tasks,
            raw.task_index[slots],
            actions,
            raw.obs[slots],
            raw.reward[slots],
            raw.terminated[slots],
            raw.truncated[slots],
            raw.success[slots],
            self.online,
        )
        for wrapper, memory in zip(self.wrappers, self.memories, strict=True):
            if slots is ALL:
                wrapper.apply(transition, memory)
                continue
            rows = {name: values[slots] for name, values in memory.items()}
            wrapper.apply(transition, rows)
            for name, values in rows.items():
                memory[name][slots] = values
        out.packed[slots] = raw.packed[slots]
        out.obs[slots] = transition.obs
        out.reward[slots] = transition.reward
        out.terminated[slots] = transition.terminated
