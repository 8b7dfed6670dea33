"""`Pixels`: the way to ask the slots for pictures, which also hides the poses that they replace."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench._util import arguments
from metabench._util.arrays import Ints
from metabench.errors import ConfigError
from metabench.runtime.pictures import PictureRequest
from metabench.runtime.wrapping.interface import Memory, Transition, Wrapper, is_built_in
from metabench.sim.raycasting.records import FAR
from metabench.tasks.cameras import Camera, CameraLike, as_cameras
from metabench.tasks.family import BaseFamily, PixelSupport, dtype_of
from metabench.tasks.task_set import TaskSet

MAX_SIZE, MAX_FRAMES, MAX_CAMERAS = 1024, 16, 16


class Pixels(Wrapper):
    """Observes pictures in place of object poses. A goal that the tasks hide is never drawn.

    The observation becomes a dict. With `n = cameras × frames`, oldest frame first:

    - "pixels": `(size, size, 3 × n)`, bytes of red, green and blue.
    - "state": what the robot knows of itself, the goal's place, and a family's signals. Later
      built-in wrappers act on this alone.
    - "depth": `(size, size, n)`, float32 metres along the camera's axis.
    - "segmentation": `(size, size, n)` bytes: 0 background, 1 table, 2 robot, 3 goal marker,
      4 fixtures, and from 5 on the scene's objects.

    Args:
        size: a picture's side, up to 1,024 pixels.
        cameras: names or `mb.Camera`s. By default the family's one for small pictures.
        frames: how many of the latest steps to stack. An episode begins with copies of its first.
        depth, segmentation: whether to observe those too.
        full_state: also observe, as "full_state", what was observed without this wrapper. It is for
            experts and critics.
    """

    def __init__(
        self,
        size: int = 64,
        cameras: Sequence[CameraLike] | CameraLike | None = None,
        frames: int = 1,
        depth: bool = False,
        segmentation: bool = False,
        full_state: bool = False,
    ) -> None:
        self.size = arguments.integer("size", size, maximum=MAX_SIZE)
        self.cameras = None if cameras is None else as_cameras(cameras)
        if self.cameras:
            arguments.integer("the number of cameras", len(self.cameras), maximum=MAX_CAMERAS)
        self.frames = arguments.integer("frames", frames, maximum=MAX_FRAMES)
        self.depth = arguments.flag("depth", depth)
        self.segmentation = arguments.flag("segmentation", segmentation)
        self.full_state = arguments.flag("full_state", full_state)

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        count = len(cameras_for(self, tasks)) * self.frames
        assert isinstance(space, spaces.Box)
        columns = state_columns(tasks.definitions[0], space.shape[0])
        state = spaces.Box(space.low[columns], space.high[columns], dtype=space.dtype.type)
        whole = {"full_state": space} if self.full_state else {}
        return spaces.Dict({**picture_spaces(self, count), "state": state, **whole})

    def apply(self, transition: Transition, memory: Memory) -> None:
        """Reduce the observations `(n, obs_dim)` to the state, and put the pictures beside it."""
        obs = transition.obs
        transition.beside = transition.pictures | ({"full_state": obs} if self.full_state else {})
        transition.obs = obs.take(state_columns(transition.tasks.definitions[0], obs.shape[1]), 1)


def find_pixels(wrappers: Sequence[Wrapper]) -> Pixels | None:
    """The `Pixels` among `wrappers`, if there is one."""
    found = [wrapper for wrapper in wrappers if isinstance(wrapper, Pixels)]
    if len(found) > 1:
        raise ConfigError("list Pixels only once, and give it all the cameras")
    if found and not is_built_in(found[0]):
        raise ConfigError(
            f"{type(found[0]).__name__} overrides a method of Pixels. List a wrapper of your own "
            "after Pixels instead."
        )
    return found[0] if found else None


def requested_pictures(wrappers: Sequence[Wrapper], tasks: TaskSet) -> PictureRequest | None:
    """What the slots must draw for these wrappers."""
    if (pixels := find_pixels(wrappers)) is None:
        return None
    cameras = cameras_for(pixels, tasks)
    one_frame = dtype_of(spaces.Dict(picture_spaces(pixels, len(cameras))))
    return PictureRequest(cameras, one_frame, pixels.frames)


def state_parts(parts: Mapping[str, slice], space: Space[Any], tasks: TaskSet) -> dict[str, slice]:
    """Where those `parts` of `space` that `Pixels` keeps lie in its "state"."""
    if not parts or not isinstance(space, spaces.Box):
        raise ConfigError(
            "list Pixels before a wrapper that rearranges the observation, or it cannot tell the "
            "robot's state from the objects' poses"
        )
    kept, columns = {}, state_columns(tasks.definitions[0], space.shape[0]).tolist()
    for name, part in parts.items():
        if part.start in columns and set(range(part.start, part.stop)) <= set(columns):
            first = columns.index(part.start)
            kept[name] = slice(first, first + part.stop - part.start)
    return kept


def picture_spaces(pixels: Pixels, count: int) -> dict[str, Space[Any]]:
    """The spaces of `count` pictures side by side in the channels."""
    sides = (pixels.size, pixels.size)
    found: dict[str, Space[Any]] = {"pixels": spaces.Box(0, 255, (*sides, 3 * count), np.uint8)}
    if pixels.depth:
        found["depth"] = spaces.Box(0.0, FAR, (*sides, count), np.float32)
    if pixels.segmentation:
        found["segmentation"] = spaces.Box(0, 255, (*sides, count), np.uint8)
    return found


def cameras_for(pixels: Pixels, tasks: TaskSet) -> tuple[str | Camera, ...]:
    """The wrapper's cameras, if all that it asks for can be drawn of these tasks."""
    supports = [_support(pixels, family) for family in tasks.definitions]
    cameras = pixels.cameras or (supports[0].camera,)
    for family, support in zip(tasks.definitions, supports, strict=True):
        if support.state_parts != supports[0].state_parts:
            raise ConfigError(
                f"{tasks.definitions[0].name} and {family.name} keep different state beside their "
                "pictures, so Pixels cannot observe both"
            )
        names = arguments.quoted(family.cameras)
        for camera in cameras:
            if isinstance(camera, Camera) and not support.ray_cast:
                raise ConfigError(f"{family.name} takes only the cameras {names}")
            if isinstance(camera, str) and camera not in family.cameras:
                raise ConfigError(
                    f"{family.name} has no camera {camera!r}."
                    f"{arguments.did_you_mean(camera, family.cameras)} It has {names}."
                )
    return cameras


@functools.lru_cache(maxsize=256)
def state_columns(family: BaseFamily, width: int) -> Ints:
    """Which of `width` numbers are the state: some of the family's, and all that wrappers appended."""
    assert family.pixel_support is not None
    assert family.observation_space.shape is not None
    parts = [family.observation_parts[name] for name in family.pixel_support.state_parts]
    parts.append(slice(family.observation_space.shape[0], width))
    return np.concatenate([np.arange(width)[part] for part in parts])


def _support(pixels: Pixels, family: BaseFamily) -> PixelSupport:
    if (support := family.pixel_support) is None:
        raise ConfigError(
            f"{family.name} cannot be drawn for Pixels, which serves tabletop families, locomotion "
            "and Meta-World"
        )
    if pixels.depth and "depth_array" not in family.render_modes:
        raise ConfigError(f"{family.name} cannot be drawn with depth")
    if pixels.segmentation and not support.ray_cast:
        raise ConfigError(f"{family.name} has no segmentation: only tabletop families do")
    return support
