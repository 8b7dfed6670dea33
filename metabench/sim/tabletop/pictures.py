"""Pictures of a tabletop simulator's slots, by ray casting or through OpenGL."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from metabench._util.arrays import Array, Floats, Ints, Rows
from metabench.sim import rendering
from metabench.sim.physics import load_mujoco
from metabench.sim.raycasting.caster import RayCaster
from metabench.sim.raycasting.records import GEOM, JOB
from metabench.sim.tabletop.appearance import Appearance, find_camera
from metabench.sim.tabletop.geometry import Geometry, scene_geometry
from metabench.sim.tabletop.mjcf import MATERIALS, compile_scene, lamp_materials
from metabench.sim.tabletop.scene import Scene
from metabench.tasks.cameras import Camera
from metabench.tasks.family import View


class Poses:
    """All that pictures show of some copies of a scene. Row `r` is slot `first + r`.

    Attributes:
        qpos, mocap: MuJoCo's `qpos` and `mocap_pos`, live, `(rows, ...)`.
        lamps: the signal of that name, live.
    """

    def __init__(
        self, scene: Scene, first: int, qpos: Floats, mocap: Floats, lamps: Floats
    ) -> None:
        self.scene, self.first = scene, first
        self.qpos, self.mocap, self.lamps = qpos, mocap, lamps

    def lamp_materials(self, rows: Ints) -> tuple[Ints, Ints]:
        """The visual model's lamps `(k,)`, and the material `(n, k)` that each shows."""
        return lamp_materials(self.scene, self.lamps[rows])

    def scales(self, rows: Ints) -> Floats:
        """The factor on the size of each body's geoms, `(n, bodies)`."""
        return np.ones((len(rows), compile_scene(self.scene, visual=True).nbody))

    def camera(self, camera: str | Camera | None) -> Camera:
        """What a camera's name, or None for the default, stands for in this scene."""
        if self.scene.camera and camera in (None, "close"):
            return self.scene.camera
        return find_camera(camera, self.scene.view)


Members = Sequence[tuple[Poses, Ints]]
"""Some slots, as batches and their rows."""


class Pictures:
    """Ray casts the slots of a simulator, whose hands are at the live `hand` `(size, 3)`.

    It holds nothing but what follows from their state, so it is no part of a saved one.

    Attributes:
        stale: the slots that have begun an episode since they were last drawn.
    """

    def __init__(self, appearance: Appearance, hand: Array, threads: int) -> None:
        self._appearance, self._hand, self._threads = appearance, hand, threads
        self.stale = np.ones(len(hand), bool)
        self._request: object = None

    def close(self) -> None:
        if self._request:
            self._caster.close()

    def _set_up(self, cameras: Sequence[str | Camera], show_goal: bool, shape: Any) -> None:
        self.close()
        size, height, width = shape
        self._cameras, self._show_goal = cameras, show_goal
        self._on_hand = np.array([find_camera(camera, None).on_hand for camera in cameras])
        self._colors = np.zeros((size, len(MATERIALS) + 1, 3))  # The floor has one too.
        backdrops = size * int(np.count_nonzero(~self._on_hand))
        self._caster = RayCaster(width, height, self._threads, backdrops)
        self._local, self._world = np.zeros((2, size, 0), GEOM)
        self._jobs = np.zeros((size, len(cameras)), JOB)
        self._jobs["slot"] = self._jobs["target"] = np.arange(size)[:, None]
        self._jobs["backdrop"], self._jobs["place"] = -1, np.arange(len(cameras))
        self.stale[:] = True

    def draw(
        self,
        slots: Rows,
        members: Members,
        cameras: Sequence[str | Camera],
        show_goal: bool,
        out: Array,
    ) -> None:
        """As `Simulator.draw`. `members` are the same slots."""
        if (request := (cameras, show_goal, out["pixels"].shape[:3])) != self._request:
            self._set_up(*request)
            self._request = request
        if self.stale[slots].any():
            self._begin([(batch, rows[self.stale[batch.first + rows]]) for batch, rows in members])
        for batch, rows in members:
            geometry = scene_geometry(batch.scene, self._show_goal)
            own = slice(batch.first, None)
            _place(geometry, batch, rows, geometry.still, self._local[own], self._world[own])
            if len(geometry.lamps):
                at = rows[:, None]
                lit = self._colors[own][at, batch.lamp_materials(rows)[1]]
                self._world["color"][own][at, geometry.lamps] = lit
        jobs = self._jobs[slots]
        if self._on_hand.any():
            jobs = jobs.copy()
            jobs["view"]["position"][:, self._on_hand] += self._hand[slots, None]
        self._caster.draw(jobs.ravel(), self._world, out)

    def _begin(self, members: Members) -> None:
        """Set up what lasts for an episode: shapes, colours, views and backdrops."""
        begun = []
        for batch, rows in members:
            if not len(rows):
                continue
            slots, geometry = (
                batch.first + rows,
                scene_geometry(batch.scene, self._show_goal),
            )
            if (count := len(geometry.geoms)) > self._local.shape[1]:
                self._local, self._world = (_widened(a, count) for a in (self._local, self._world))
            self._colors[slots] = colors = self._appearance.colors(slots, geometry.materials)
            geoms = _styled(geometry, batch, rows, colors)
            self._local[slots, :count] = self._world[slots, :count] = geoms
            own = slice(batch.first, None)
            _place(geometry, batch, rows, 0, self._local[own], self._world[own])
            still = self._world[slots, : geometry.still]
            for number, name in enumerate(self._cameras):
                jobs = self._jobs[slots, number]
                camera = batch.camera(name)
                _aim(jobs["view"], camera, self._appearance, batch, rows, still)
                jobs["first"], jobs["end"] = 0 if camera.on_hand else geometry.still, count
                self._jobs[slots, number] = jobs
            begun.append(slots)
        slots = np.concatenate(begun)
        fixed = np.ix_(slots, ~self._on_hand)
        self._jobs["backdrop"][fixed] = -1
        jobs = self._jobs[fixed]
        jobs["end"] = jobs["first"]
        found = self._caster.find_backdrops(
            jobs.ravel(), self._world, self._jobs["backdrop"].ravel()
        )
        self._jobs["backdrop"][fixed] = found.reshape(jobs.shape)
        self.stale[slots] = False


def render(batch: Poses, row: int, appearance: Appearance, view: View) -> Array:
    """One picture, as `Simulator.render` gives it."""
    return (_ray_cast if view.ray_cast else _rasterize)(batch, row, appearance, view)


def _ray_cast(batch: Poses, row: int, appearance: Appearance, view: View) -> Array:
    geometry, rows = scene_geometry(batch.scene, view.show_goal), np.array([row])
    local = _styled(
        geometry, batch, rows, appearance.colors(batch.first + rows, geometry.materials)
    )
    world, job = local.copy(), np.zeros(1, JOB)
    camera, qpos, mocap = batch.camera(view.camera), batch.qpos[rows], batch.mocap[rows]
    geometry.skeleton.place(np.array([0]), qpos, mocap, geometry.bodies, 0, local, world)
    _aim(job["view"], camera, appearance, batch, rows, world[:, : geometry.still])
    job["view"]["position"] += camera.on_hand * qpos[:, :3]
    job["end"], job["backdrop"] = len(geometry.geoms), -1
    name, sides = "depth" if view.depth else "pixels", (view.height, view.width)
    out = np.empty(1, [(name, np.float32, sides) if view.depth else (name, np.uint8, (*sides, 3))])
    RayCaster(view.width, view.height).draw(job, world, out)
    return np.asarray(out[name][0])


def _rasterize(batch: Poses, row: int, appearance: Appearance, view: View) -> Array:
    """Through OpenGL."""
    model, slots = compile_scene(batch.scene, visual=True), np.array([batch.first + row])
    state = {"qpos": batch.qpos[row], "mocap_pos": batch.mocap[row]}
    camera, quaternion = batch.camera(view.camera), np.empty(4)
    (position,), ((right, down, forward),) = appearance.pose(slots, camera)
    load_mujoco().mju_mat2Quat(quaternion, np.column_stack([right, -down, -forward]).ravel())
    light, intensity = appearance.light(slots)
    materials = scene_geometry(batch.scene, True).materials
    colors = model.mat_rgba.copy()
    # As a factor, since the floor's colour is in its texture.
    colors[:, :3] *= appearance.colors(slots, materials)[0] / list(materials.values())
    scale = batch.scales(np.array([row]))[0, model.geom_bodyid, None]
    shown, (lamps, (lit,)) = model.geom_matid.copy(), batch.lamp_materials(np.array([row]))
    shown[lamps] = lit
    changes = {
        "geom_matid": shown,
        "cam_pos": position + camera.on_hand * state["qpos"][:3],
        "cam_quat": quaternion,
        "cam_fovy": np.array(camera.fov),
        "light_dir": -light,
        "light_pos": model.stat.center + math.dist(model.light_pos[0], model.stat.center) * light,
        "light_diffuse": model.light_diffuse * intensity,
        "mat_rgba": colors,
        "geom_size": model.geom_size * scale,
        "geom_pos": model.geom_pos * scale,
    }
    return rendering.draw(model, state, view, model.camera(0).name, changes)


def _styled(geometry: Geometry, batch: Poses, rows: Ints, colors: Array) -> Array:
    """The geoms `(n, geoms)` of some rows in their bodies' frames, given their materials' `colors`."""
    geoms = np.tile(geometry.geoms, (len(rows), 1))
    scale = batch.scales(rows)[:, geometry.bodies, None]
    geoms["half"] *= scale
    geoms["position"] *= scale
    which = geometry.material_of
    geoms["color"][:, which >= 0] = colors[:, which[which >= 0]]
    lit = batch.lamp_materials(rows)[1]
    geoms["color"][:, geometry.lamps] = np.take_along_axis(colors, lit[..., None], axis=1)
    return geoms


def _place(
    geometry: Geometry, batch: Poses, rows: Ints, first: int, local: Array, world: Array
) -> None:
    geometry.skeleton.place(rows, batch.qpos, batch.mocap, geometry.bodies, first, local, world)


def _aim(
    views: Array,
    camera: Camera,
    appearance: Appearance,
    batch: Poses,
    rows: Ints,
    still: Array,
) -> None:
    """Fill the `VIEW` records of some rows, whose geoms `still` stand still."""
    slots = batch.first + rows
    views["position"], views["axes"] = appearance.pose(slots, camera)
    views["focal"] = 0.5 / math.tan(math.radians(camera.fov) / 2)
    views["light"], views["intensity"] = appearance.light(slots)
    tops = still["position"][..., 2] + np.abs(still["axes"][..., 2] * still["half"]).sum(axis=-1)
    views["lowest"], views["highest"] = -batch.scene.pit_depth, tops.max(axis=1)


def _widened(geoms: Array, count: int) -> Array:
    wider = np.zeros((len(geoms), count), GEOM)
    wider[:, : geoms.shape[1]] = geoms
    return wider
