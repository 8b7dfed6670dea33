"""Pictures of a scene that is posed by hand: no physics runs, and the robot is absent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from metabench._util.arrays import Array, Floats, Ints, Rows, row_numbers
from metabench.errors import ConfigError
from metabench.sim.tabletop import pictures
from metabench.sim.tabletop.appearance import CAMERAS, Appearance
from metabench.sim.tabletop.mjcf import compile_scene
from metabench.sim.tabletop.scene import Scene
from metabench.tasks.cameras import Camera
from metabench.tasks.family import View

STANDING_CAMERAS = tuple(name for name, camera in CAMERAS.items() if not camera.on_hand)
_UNDER_THE_FLOOR = -2.0  # m; the hand's height


class Stills:
    """`size` copies of a scene whose fixtures stand at their offsets, and have one joint at most.

    Args:
        lamps: the size of the signal "lamps".
    """

    def __init__(
        self, scene: Scene, lamps: int, appearance: Appearance, size: int, threads: int
    ) -> None:
        model = compile_scene(scene, visual=True)
        qpos, mocap = np.tile(model.qpos0, (size, 1)), np.zeros((size, model.nmocap, 3))
        qpos[:, 2] = _UNDER_THE_FLOOR
        for number, part in enumerate(scene.parts):
            mocap[:, model.body(f"part{number}").mocapid[0]] = part.offset
        moving = (*scene.observed, *scene.unobserved)
        self._columns = [model.joint(f"part{number}/0").qposadr[0] for number in moving]
        self._poses = pictures.Poses(scene, 0, qpos, mocap, np.zeros((size, lamps)))
        self._appearance = appearance
        self._pictures = pictures.Pictures(appearance, qpos[:, :3], threads)

    def restyle(self, slots: Ints) -> None:
        """Take note that the appearance of these slots has changed."""
        self._pictures.stale[slots] = True

    def pose(self, slots: Rows, joints: Floats, lamps: Floats) -> None:
        """Set the slots' `joints`, which are ordered as `State.joints`, and their `lamps`."""
        rows = row_numbers(slots, len(self._poses.qpos))
        self._poses.qpos[rows[:, None], self._columns] = joints
        self._poses.lamps[rows] = lamps

    def render(self, slot: int, view: View) -> Array:
        """As `Simulator.render`."""
        _refuse_on_hand([view.camera])
        return pictures.render(self._poses, slot, self._appearance, view)

    def draw(self, slots: Rows, cameras: Sequence[str | Camera], out: Array) -> None:
        """As `Simulator.draw`."""
        _refuse_on_hand(cameras)
        members = [(self._poses, row_numbers(slots, len(self._poses.qpos)))]
        self._pictures.draw(slots, members, cameras, False, out)

    def close(self) -> None:
        self._pictures.close()


def _refuse_on_hand(cameras: Sequence[str | Camera | None]) -> None:
    if any(isinstance(camera, Camera) and camera.on_hand for camera in cameras):
        raise ConfigError("this scene is drawn without the robot, so no camera can be on_hand")
