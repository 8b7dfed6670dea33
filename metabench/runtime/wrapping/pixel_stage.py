"""`Pixels` in a stack of wrappers: drawing, stacking frames, and keeping them from later wrappers.

Pictures are large, so they are drawn straight into the loop's observations, and only the state passes
through the wrappers. If a user's wrapper comes later, it may want them, and so all passes through.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench._util.arrays import Array, Ints, Rows, row_numbers
from metabench._util.kernels import kernel
from metabench._util.resources import check_fits
from metabench.errors import ConfigError
from metabench.runtime.slots import Slots
from metabench.runtime.wrapping.interface import Memory, Transition, Wrapper, is_built_in
from metabench.runtime.wrapping.pixels import Pixels, cameras_for, picture_spaces, state_columns
from metabench.tasks.family import dtype_of
from metabench.tasks.task_set import TaskSet

_COPIES = 10
"""About how often a vector environment holds its observations, with its space's bounds."""


class PixelStage:
    """Stands in for `wrappers[position]`, which is given observations of `space` with these `parts`.

    Attributes:
        space, parts: the space after it, and the named parts of its state.
        passes_pictures: whether later wrappers are given the pictures.
        newest: each slot's latest pictures, if they are not drawn straight into the observations.
    """

    def __init__(
        self,
        wrappers: Sequence[Wrapper],
        position: int,
        space: Space[Any],
        parts: Mapping[str, slice],
        tasks: TaskSet,
        size: int,
    ) -> None:
        pixels, later = wrappers[position], wrappers[position + 1 :]
        assert isinstance(pixels, Pixels)
        self._pixels, self._cameras = pixels, cameras_for(pixels, tasks)
        if not is_built_in(pixels):
            raise ConfigError(
                f"{type(pixels).__name__} overrides a method of Pixels. List a wrapper of your own "
                "after Pixels instead."
            )
        if any(isinstance(wrapper, Pixels) for wrapper in later):
            raise ConfigError("list Pixels only once, and give it all the cameras")
        if not parts or not isinstance(space, spaces.Box):
            raise ConfigError(
                "list Pixels before a wrapper that rearranges the observation, or it cannot tell the "
                "robot's state from the objects' poses"
            )
        self.space = pixels.observation_space(space, tasks)
        self.parts = _moved(parts, state_columns(tasks.definitions[0], space.shape[0]).tolist())
        self.passes_pictures = not all(map(is_built_in, later))
        dtype = dtype_of(self.space)
        check_fits(_COPIES * size * dtype.itemsize, f"pictures of {size:,} environments", REDUCE)
        self._own = np.zeros(size, dtype) if self.passes_pictures else None
        one_frame = dtype_of(spaces.Dict(picture_spaces(pixels, len(self._cameras))))
        self.names: tuple[str, ...] = one_frame.names or ()
        self.newest = np.zeros(size, one_frame) if pixels.frames > 1 else None
        self.stored_frames = 1 if self.passes_pictures else pixels.frames
        """How many frames the loop's observations are known to stack."""

    def draw(self, source: Slots, slots: Rows, obs: Array, first: bool) -> None:
        """Draw the slots that have moved, before `apply`. `obs` are the loop's."""
        self._obs, self._slots = obs if self._own is None else self._own, slots
        if self.newest is None:
            source.draw(slots, self._cameras, self._obs)
            return
        source.draw(slots, self._cameras, self.newest)
        rows = row_numbers(slots, len(obs))
        for name in self.names:
            stacked, newest = (_as_bytes(each[name]) for each in (self._obs, self.newest))
            _push(rows, newest, stacked, self._pixels.size**2, first)

    def apply(self, transition: Transition, memory: Memory) -> None:
        if self._pixels.full_state:
            self._obs["full_state"][self._slots] = transition.obs
        self._pixels.apply(transition, memory)
        if self.passes_pictures:
            self._obs["state"][self._slots] = transition.obs
            transition.obs = self._obs[self._slots]

    def state_dict(self) -> dict[str, Array]:
        """The stacked frames, where the loop's observations do not hold them."""
        if self._own is None or self.newest is None:
            return {}
        return {name: self._own[name].copy() for name in self.names}

    def load_state_dict(self, saved: Mapping[str, Array]) -> None:
        for name, values in saved.items():
            assert self._own is not None
            self._own[name] = values


REDUCE = "Reduce the environments, or the size, cameras or frames of Pixels."


class OnState:
    """Stands in for a built-in wrapper, and shows it only the "state" of a Dict observation.

    Attributes:
        space: the whole space after it.
    """

    def __init__(self, wrapper: Wrapper, space: spaces.Dict, tasks: TaskSet) -> None:
        self._wrapper = wrapper
        self.space = spaces.Dict(
            {**space, "state": wrapper.observation_space(space["state"], tasks)}
        )
        self._dtype = dtype_of(self.space)

    def apply(self, transition: Transition, memory: Memory) -> None:
        whole = transition.obs
        if whole.dtype.names is None:  # It is the state alone.
            self._wrapper.apply(transition, memory)
            return
        transition.obs = whole["state"]
        self._wrapper.apply(transition, memory)
        state, transition.obs = transition.obs, np.zeros(len(whole), self._dtype)
        for name in whole.dtype.names:
            transition.obs[name] = state if name == "state" else whole[name]


def _moved(parts: Mapping[str, slice], columns: list[int]) -> dict[str, slice]:
    """The places of those parts that lie wholly among `columns`, once only those are left."""
    moved = {}
    for name, part in parts.items():
        if part.start in columns and set(range(part.start, part.stop)) <= set(columns):
            first = columns.index(part.start)
            moved[name] = slice(first, first + part.stop - part.start)
    return moved


def _as_bytes(pictures: Array) -> Array:
    return pictures.reshape(len(pictures), -1).view(np.uint8)


@kernel("void(intp[:], u1[:, :], u1[:, :], intp, b1)")
def _push(rows: Ints, newest: Array, stacked: Array, pixels: int, first: bool) -> None:
    """Drop each pixel's oldest frame and append the newest. The `first` of an episode fills all."""
    new, whole = newest.shape[1] // pixels, stacked.shape[1] // pixels
    for row in rows:
        source, target = newest[row], stacked[row]
        # One shift of the whole picture does it, since what spills over is overwritten below.
        later = target[new:]
        for i in range(len(later)):
            target[i] = later[i]
        for byte in range(0 if first else whole - new, whole):
            read, write = source[byte % new :: new], target[byte::whole]
            for pixel in range(pixels):
                write[pixel] = read[pixel]
