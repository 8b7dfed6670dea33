"""Applying a list of wrappers to the slots that have moved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench._util.arrays import ALL, Array, Ints, Keys, Rows
from metabench.runtime.slots import Frame
from metabench.runtime.wrapping.checks import CheckedWrapper
from metabench.runtime.wrapping.interface import Memory, Transition, Wrapper, held_out, is_built_in
from metabench.runtime.wrapping.pixel_stage import OnState, PixelStage
from metabench.runtime.wrapping.pixels import Pixels
from metabench.runtime.wrapping.state import check_trained
from metabench.tasks.family import dtype_of
from metabench.tasks.keyed import Draws
from metabench.tasks.task_set import TaskSet


class WrapperStack:
    """Wrappers, innermost first, with their memory of `size` slots."""

    def __init__(
        self, wrappers: Sequence[Wrapper], tasks: TaskSet, size: int = 0, online: bool = False
    ) -> None:
        self.wrappers = tuple(wrappers)
        self.tasks = tasks
        self.online = online and any(type(each).learn is not Wrapper.learn for each in wrappers)
        self._held_out = held_out(tasks) if self.online else np.zeros(0, bool)
        self._has_held_out = bool(self._held_out.any())
        self.memories: list[Memory] = []
        space = tasks.definitions[0].observation_space
        self.observation_parts = dict(tasks.definitions[0].observation_parts)
        self._applied: list[Wrapper | CheckedWrapper | PixelStage | OnState] = list(self.wrappers)
        self._has_users_own = not all(map(is_built_in, self.wrappers))
        self.pixels: PixelStage | None = None
        for position, wrapper in enumerate(self.wrappers):
            given = space
            if isinstance(wrapper, Pixels):
                stage = PixelStage(wrappers, position, space, self.observation_parts, tasks, size)
                self._applied[position] = self.pixels = stage
                space, shapes, self.observation_parts = stage.space, {}, stage.parts
            elif not is_built_in(wrapper):
                self._applied[position] = checked = CheckedWrapper(wrapper, position, space, tasks)
                space, shapes = checked.space, checked.shapes
                if not _begins_with(self._state_of(space), self._state_of(given)):
                    self.observation_parts = {}
            elif isinstance(space, spaces.Dict) and self._state_of(space) is not space:
                self._applied[position] = on_state = OnState(wrapper, space, tasks)
                given = space["state"]
                space, shapes = on_state.space, wrapper.memory(given, tasks)
            else:
                space, shapes = (
                    wrapper.observation_space(given, tasks),
                    wrapper.memory(given, tasks),
                )
            self.memories.append({name: np.zeros((size, *shape)) for name, shape in shapes.items()})
            self.observation_parts |= wrapper.added_parts(given, tasks)
        self.observation_space = space
        self.obs_dtype = dtype_of(space)

    def _state_of(self, space: Space[Any]) -> Space[Any]:
        """What built-in wrappers act on: beside pictures, the state alone."""
        return (
            space.get("state", space) if self.pixels and isinstance(space, spaces.Dict) else space
        )

    def forget(self, slots: Rows) -> None:
        for memory in self.memories:
            for values in memory.values():
                values[slots] = 0

    def apply(
        self,
        raw: Frame,
        slots: Rows,
        actions: Array | None,
        out: Frame,
        seeds: Keys,
        episodes: Ints,
    ) -> None:
        """Write into `out` what the wrappers make of the `slots` of `raw`.

        Args:
            seeds, episodes: of every slot. The episode that a reset begins is not yet counted.
        """
        given = raw.task_index, raw.obs, raw.reward, raw.terminated, raw.truncated, raw.success
        index, obs, reward, terminated, truncated, success = (
            given if slots is ALL else [values[slots] for values in given]
        )
        transition = Transition(
            self.tasks, index, actions, obs, reward, terminated, truncated, success, self.online
        )
        if self._has_held_out:
            transition.learning = np.flatnonzero(~self._held_out[index])
            transition.online = len(transition.learning) > 0
            if actions is None and self._held_out.all():
                check_trained(self.wrappers)
        if self._has_users_own:
            transition.step, transition.goal = raw.step[slots], raw.goal[slots]
            episode = episodes[slots] + (actions is None)
            transition.draws = Draws(seeds[slots], episode << 32 | transition.step)
        for wrapper, memory in zip(self._applied, self.memories, strict=True):
            if slots is ALL:
                wrapper.apply(transition, memory)
                continue
            rows = {name: values[slots] for name, values in memory.items()}
            wrapper.apply(transition, rows)
            for name, values in rows.items():
                memory[name][slots] = values
        out.packed[slots] = raw.packed[slots]
        apart = self.pixels and not self.pixels.passes_pictures
        (out.obs["state"] if apart else out.obs)[slots] = transition.obs
        out.reward[slots] = transition.reward
        if self._has_users_own or transition.terminated is not terminated:
            out.terminated[slots] = transition.terminated


def _begins_with(wrapped: Space[Any], space: Space[Any]) -> bool:
    """Whether the named parts of `space` can still be in their places."""
    if not (isinstance(wrapped, spaces.Box) and isinstance(space, spaces.Box)):
        return False
    width = space.low.size
    return wrapped.shape == space.shape or (
        np.array_equal(wrapped.low[:width], space.low)
        and np.array_equal(wrapped.high[:width], space.high)
    )
