"""The tabletop's cameras, light and colours, and how `randomize=` varies them in each episode."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from metabench._util.arrays import Floats, Ints
from metabench.tasks.cameras import Camera
from metabench.tasks.distributions import Uniform
from metabench.tasks.family import Parameter, Params
from metabench.tasks.keyed import Draws

CAMERAS: Mapping[str, Camera] = {
    "corner": Camera((0.66, 0.02, 0.64), (0.03, 0.755, 0.145)),
    "front": Camera((0.0, 1.65, 0.85), (0.0, 0.72, 0.14)),
    "behind": Camera((0.0, -0.3, 0.42), (0.0, 0.75, 0.16)),
    "side": Camera((1.25, 0.77, 0.42), (0.0, 0.77, 0.16)),
    "top": Camera((0.0, 0.749, 1.45), (0.0, 0.75, 0.0)),
    "overview": Camera((1.6, -1.35, 1.15), (0.0, 0.75, -0.17)),
    "close": Camera((0.38, 0.1, 0.56), (0.01, 0.74, 0.12)),
    "wrist": Camera((0.0, 0.03, 0.085), (0.0, 0.045, 0.0), fov=100, on_hand=True),
}
"""The first is the default of `render`."""

LIGHT = (0.12, 0.25, -1.0)
"""The direction in which it shines."""
_LIGHT_AZIMUTH = math.atan2(LIGHT[0], LIGHT[1])
_LIGHT_ELEVATION = math.degrees(math.atan2(-LIGHT[2], math.hypot(*LIGHT[:2])))

VISUAL_PARAMETERS: Mapping[str, Parameter] = {
    "color_noise": Parameter("how far each material's colour moves to a random one", 0.0, 0.0, 1.0),
    "light_azimuth": Parameter("degrees that the light turns about the vertical", 0.0, -180, 180),
    "light_elevation": Parameter("the light's degrees above the table", _LIGHT_ELEVATION, 20, 90),
    "light_intensity": Parameter("multiplier of the light that casts shadows", 1.0, 0.0, 3.0),
    "camera_azimuth": Parameter("degrees that cameras circle their targets", 0.0, -180, 180),
    "camera_elevation": Parameter("degrees that cameras rise about their targets", 0.0, -90, 90),
    "camera_distance": Parameter("multiplier of cameras' distance to their targets", 1.0, 0.2, 5.0),
    "camera_shift": Parameter("the most metres that cameras move along each axis", 0.0, 0.0, 0.5),
}


def find_camera(camera: str | Camera | None, view: Uniform | None) -> Camera:
    """A named camera moves without turning, so that a scene's `view` fills its picture."""
    if isinstance(camera, Camera):
        return camera
    named = CAMERAS[camera or next(iter(CAMERAS))]
    if view is None or named.on_hand:
        return named
    low, high = np.array([view.min_value, view.max_value])
    back = np.subtract(named.position, named.target)
    back *= math.dist(low, high) / 2 / math.tan(math.radians(named.fov / 2)) / math.hypot(*back)
    return Camera(((low + high) / 2 + back).tolist(), ((low + high) / 2).tolist(), named.fov)


class Appearance:
    """How each of `size` slots looks in its current episode."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[str, Floats] = {}
        self._keys = np.zeros(size, np.uint64)

    def start(self, slots: Ints, parameters: Params, draws: Draws) -> None:
        """Take the visual parameters among an episode's randomized ones."""
        for name in parameters.keys() & VISUAL_PARAMETERS.keys():
            self._values.setdefault(name, np.zeros(self._size))[slots] = parameters[name]
            self._keys[slots] = draws.keys

    def colors(self, slots: Ints, materials: Mapping[str, Floats]) -> Floats:
        """The colours `(n, materials, 3)` of materials that are given by name."""
        colors = np.tile(list(materials.values()), (len(slots), 1, 1)).astype(float)
        if "color_noise" in self._values:
            draws = Draws(self._keys[slots])
            random = np.stack([draws.uniform(f"color/{name}", (3,)) for name in materials], axis=1)
            colors += self._values["color_noise"][slots, None, None] * (random - colors)
        return colors

    def light(self, slots: Ints) -> tuple[Floats, Floats]:
        """The unit vectors towards the light `(n, 3)`, and its intensities `(n,)`."""
        azimuth = _LIGHT_AZIMUTH - np.radians(self._value("light_azimuth", slots))
        shining = _axes(azimuth, np.radians(self._value("light_elevation", slots)))[:, 2]
        return -shining, self._value("light_intensity", slots)

    def pose(self, slots: Ints, camera: Camera) -> tuple[Floats, Floats]:
        """A camera's positions `(n, 3)`, and its right, down and forward axes `(n, 3, 3)`."""
        x, y, z = np.subtract(camera.target, camera.position).tolist()
        azimuth = math.atan2(x, y) - np.radians(self._value("camera_azimuth", slots))
        elevation = math.atan2(-z, math.hypot(x, y))
        axes = _axes(azimuth, elevation + np.radians(self._value("camera_elevation", slots)))
        distance = math.hypot(x, y, z) * self._value("camera_distance", slots)
        positions = np.subtract(camera.target, distance[:, None] * axes[:, 2])
        if "camera_shift" in self._values:
            shifts = 2 * Draws(self._keys[slots]).uniform("camera_shift", (3,)) - 1
            positions += self._values["camera_shift"][slots, None] * shifts
        return positions, axes

    def state_dict(self) -> dict[str, Any]:
        """Nothing, unless a visual parameter is randomized."""
        values = {name: values.copy() for name, values in self._values.items()}
        return {"appearance": {"values": values, "keys": self._keys.copy()}} if values else {}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        if own := saved.get("appearance"):
            self._values = {name: values.copy() for name, values in own["values"].items()}
            self._keys[:] = own["keys"]

    def _value(self, name: str, slots: Ints) -> Floats:
        if name in self._values:
            return self._values[name][slots]
        return np.full(len(slots), VISUAL_PARAMETERS[name].default)


def _axes(azimuth: Floats, elevation: Floats) -> Floats:
    """Right, down and forward, looking `azimuth` clockwise from +y and `elevation` downwards."""
    sin, cos, fall, level = np.sin(azimuth), np.cos(azimuth), np.sin(elevation), np.cos(elevation)
    axes = [
        [cos, -sin, np.zeros_like(sin)],
        [-fall * sin, -fall * cos, -level],
        [level * sin, level * cos, -fall],
    ]
    return np.array(axes).transpose(2, 0, 1)
