"""Cameras, as users give them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from metabench._util import arguments
from metabench._util.pickling import PickledByKind
from metabench.errors import ConfigError

_REACH = 100.0  # m from the origin, beyond which float32 rays would lose the scene
_FOV = (1.0, 170.0)  # degrees
_CLOSEST = 1e-3  # m


@dataclass(frozen=True)
class Camera(PickledByKind):
    """A pinhole camera over a tabletop scene. It is level: the world's z axis points up in it.

    Args:
        position: where it stands, in metres. The table's top is at z = 0, around (0, 0.75).
        target: the point in the middle of the picture. Seen from straight above, +y is up.
        fov: the vertical field of view, in degrees.
        on_hand: whether it moves with the hand, to which both points are then relative.
    """

    position: Sequence[float]
    target: Sequence[float]
    fov: float = 38.0
    on_hand: bool = False

    def __post_init__(self) -> None:
        low, high = _FOV
        if not (arguments.is_number(self.fov) and low <= self.fov <= high):
            raise ConfigError(f"fov must be from {low:g} to {high:g} degrees, got {self.fov!r}")
        vars(self).update(
            position=_point("position", self.position),
            target=_point("target", self.target),
            fov=float(self.fov),
            on_hand=arguments.flag("on_hand", self.on_hand),
        )
        if math.dist(self.position, self.target) < _CLOSEST:
            raise ConfigError(f"a camera cannot look at its own position, {self.position}")


CameraLike: TypeAlias = str | Camera | Mapping[str, Any]
"""A camera, its name, or its arguments as an experiment file gives them."""


def as_cameras(given: object) -> tuple[str | Camera, ...]:
    """The cameras that one `CameraLike`, or a list of them, stands for."""
    listed = given if isinstance(given, list | tuple) else [given]
    if not listed:
        raise ConfigError("the list of cameras is empty")
    return tuple(map(_as_camera, listed))


def _as_camera(given: object) -> str | Camera:
    if isinstance(given, str | Camera):
        return given
    if not isinstance(given, Mapping):
        raise ConfigError(f"a camera is a name or an mb.Camera, got {given!r}")
    if not {"position", "target"} <= given.keys() <= Camera.__annotations__.keys():
        raise ConfigError(
            "a camera needs 'position' and 'target', and may have 'fov' and 'on_hand', got "
            f"{arguments.quoted(given) or 'nothing'}"
        )
    return Camera(**given)


def _point(name: str, given: object) -> tuple[float, ...]:
    values = given.tolist() if isinstance(given, np.ndarray) else given
    if not (
        isinstance(values, list | tuple)
        and len(values) == 3
        and all(arguments.is_number(value) and abs(value) <= _REACH for value in values)
    ):
        raise ConfigError(
            f"a camera's {name} must be three numbers from -{_REACH:g} to {_REACH:g}, got {given!r}"
        )
    return tuple(map(float, values))
