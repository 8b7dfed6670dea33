"""The episode loop, and the interface of the wrappers that it applies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from gymnasium import Space

from metabench._util.arrays import (
    ALL,
    Array,
    Bools,
    Floats,
    Ints,
    Keys,
    Rows,
    row_numbers,
    rows_where,
)
from metabench.errors import ResetNeeded
from metabench.runtime.policies import ActionRules
from metabench.runtime.randomization import Varied
from metabench.runtime.slots import Frame, Slots, Starts
from metabench.tasks.family import dtype_of
from metabench.tasks.keyed import Draws, derive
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


class Wrapper(ABC):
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

    def learn(self, memory: Memory) -> None:  # noqa: B027
        """Update statistics from the memory of all slots, in their order, after a collect."""

    def state_dict(self) -> dict[str, Any]:
        """The statistics, as plain data."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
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


class Player(Protocol):
    """Acts in the episodes of `EpisodeLoop.play`, and reads what it needs from the loop's `frame`."""

    def begin(self, starting: Bools, active: Rows) -> None:
        """The `active` slots will step until one ends. Those in the mask `starting` were just reset."""

    def act(self, active: Rows) -> Array:
        """Actions, with a row for every slot up to the last active one."""

    def observe(self, active: Rows) -> None:
        """These slots have stepped."""

    def end(self, ended: Ints) -> None:
        """These slots have finished an episode, and still show its last step."""


class EpisodeLoop:
    """Runs episodes in `slots`, which may be in this process or on workers.

    Attributes:
        frame: what each slot last reported, after the wrappers.
        task_indices: the task that each slot was given.
        running: which slots may step.
        ended: which slots finished an episode, and have been neither reset nor given a task since.
    """

    def __init__(
        self, slots: Slots, wrappers: Sequence[Wrapper], *, online: bool, resample: bool = False
    ) -> None:
        self.slots = slots
        self.size = size = slots.size
        self.tasks = slots.tasks
        self.stack = WrapperStack(wrappers, self.tasks, size, online)
        self.frame = slots.frame
        if wrappers:
            self.frame = Frame(size, self.stack.obs_dtype, slots.frame.facts.dtype)
        families = self.tasks.definitions
        self.actions = ActionRules(families[0].action_space, any(f.clips_actions for f in families))
        self.task_indices = np.zeros(size, np.intp)
        self.running = np.zeros(size, bool)
        self.ended = np.zeros(size, bool)
        self._resample = resample
        self._chosen = np.zeros(size, bool)
        self._seeds = np.zeros(size, np.uint64)
        self._episodes = np.zeros(size, np.int64)

    def seed(self, slots: Rows, seeds: Keys) -> None:
        """Start the slots' episode streams afresh."""
        self._seeds[slots] = seeds
        self._episodes[slots] = 0
        self.stack.forget(slots)

    def set_task(self, slots: Rows, task_indices: Ints) -> None:
        """Choose the tasks of the slots' next episodes. Only their indices will travel."""
        self.task_indices[slots] = task_indices
        self.running[slots] = self.ended[slots] = False
        self._chosen[slots] = True
        self.stack.forget(slots)

    def reset(self, slots: Rows, varied: tuple[Varied, ...]) -> None:
        """Begin each slot's next episode."""
        numbers = row_numbers(slots, self.size)
        keys = derive(self._seeds[slots], self._episodes[slots])
        if self._resample:
            free = ~self._chosen[slots]
            self.set_task(numbers[free], Draws(keys[free]).integers("task", len(self.tasks)))
        try:
            self.slots.reset(Starts(numbers, self.task_indices[numbers], keys, varied))
            self._wrap(slots, None)
        except BaseException:
            self._abandon()
            raise
        self._episodes[slots] += 1
        self._chosen[slots] = self.ended[slots] = False
        self.running[slots] = True

    def step(self, slots: Rows, actions: Array) -> None:
        """Advance `slots`. `actions` has a row for every slot, and came from `actions.convert`."""
        running = self.running[slots]
        if np.count_nonzero(running) < len(running):  # Several times quicker than `all`.
            raise self._reset_needed(slots)
        prepared = self.actions.prepare(actions, slots, self.name)
        try:
            self.slots.step(slots, prepared)
            self._wrap(slots, prepared)
        except BaseException:
            self._abandon()
            raise
        self.ended[slots] = ended = self.frame.terminated[slots] | self.frame.truncated[slots]
        self.running[slots] = ~ended

    def play(self, player: Player, episodes: Ints, varied: tuple[Varied, ...]) -> None:
        """Run `episodes` `(size,)` whole episodes in each slot, and then let it wait for the rest.

        Even a slot that has none to run is reset, so that no worker depends on earlier calls.
        """
        left = episodes.copy()
        self.reset(ALL, varied)
        self.running[:] = starting = left > 0
        while self.running.any():
            active = rows_where(self.running)
            player.begin(starting, active)
            while not np.count_nonzero(self.ended):
                self.step(active, player.act(active))
                player.observe(active)
            player.end(np.flatnonzero(self.ended))
            left -= self.ended
            starting = self.ended & (left > 0)
            self.ended[:] = False
            if starting.any():
                self.reset(rows_where(starting), varied)

    def name(self, slot: int) -> str:
        """How messages call a slot."""
        return f"slot {self.slots.first + slot}"

    def _wrap(self, slots: Rows, actions: Array | None) -> None:
        if self.stack.wrappers:
            self.stack.apply(self.slots.frame, slots, actions, self.frame)

    def _abandon(self) -> None:
        """After a failure some slots have moved and others have not, so no episode may go on."""
        self.running[:] = self.ended[:] = False

    def _reset_needed(self, slots: Rows) -> ResetNeeded:
        slot = int(row_numbers(slots, self.size)[self.running[slots].argmin()])
        if self.ended[slot]:
            cause = "its episode has ended"
        elif self._chosen[slot]:
            cause = "it was given a task by set_task"
        else:
            cause = "an error ended its episode" if self._episodes[slot] else "it was never reset"
        return ResetNeeded(f"{self.name(slot)} cannot step, because {cause}. Call reset() first.")
