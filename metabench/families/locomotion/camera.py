"""Pictures of a robot, with an arrow for its goal."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from metabench.arrays import Array, Floats
from metabench.families import rendering
from metabench.families.base import View
from metabench.families.locomotion.family import Locomotion
from metabench.families.locomotion.robots import TORSO, Robot, compile_spec, read_spec
from metabench.families.physics import load_mujoco

_SHOTS = {"track": (3.6, -15.0), "overview": (9.0, -50.0)}
"""Each camera's distance in metres and elevation in degrees. Both look along y."""
_STROKES = 3  # An arrow's shaft and its two barbs.
_STROKE_RADIUS = 0.007  # m for each metre of the camera's distance
_BARB = 0.2  # m
_FLOOR = 1000.0  # m from the start to the edge, since a fast robot runs off Gymnasium's floor


def photograph(family: Locomotion, qpos: Floats, goal: Floats, view: View) -> Array:
    """Draw one slot. "track" follows the robot, and "overview" stays on the start."""
    mujoco, model = load_mujoco(), _visible_model(family.robot)
    if family.robot.tracked:
        torso = qpos[:3]
    else:
        torso = model.body_pos[TORSO] + np.insert(qpos[:2] - model.qpos0[:2], 1, 0.0)
    name, camera = view.camera or family.cameras[0], mujoco.MjvCamera()
    camera.distance, camera.elevation = _SHOTS[name]
    camera.azimuth = 90.0
    if name == "track":
        camera.lookat = [torso[0], torso[1], 0.8 * model.body_pos[TORSO, 2]]

    state, sizes = {"qpos": qpos}, model.geom_size.copy()
    if arrow := family.arrow(goal, torso):
        starts, ends = _strokes(*arrow, np.radians(camera.elevation))
        state["mocap_pos"], state["mocap_quat"] = (starts + ends) / 2, np.zeros((_STROKES, 4))
        for turn, along in zip(state["mocap_quat"], ends - starts, strict=True):
            mujoco.mju_quatZ2Vec(turn, along)
        sizes[-_STROKES:, 0] = _STROKE_RADIUS * camera.distance
        sizes[-_STROKES:, 1] = np.linalg.norm(ends - starts, axis=1) / 2
    else:
        view = dataclasses.replace(view, show_goal=False)
    return rendering.draw(model, state, view, camera, {"geom_size": sizes})


def _strokes(tail: Floats, tip: Floats, elevation: float) -> tuple[Floats, Floats]:
    """The ends `(3, 3)` of an arrow's strokes, with its barbs spread across the line of sight."""
    length = max(float(np.linalg.norm(tip - tail)), 1e-9)
    back = (tail - tip) * min(_BARB / length, 0.5)
    side = np.cross(back, [0.0, np.cos(elevation), np.sin(elevation)])
    side *= 0.7 * np.linalg.norm(back) / max(float(np.linalg.norm(side)), 1e-9)
    return np.array([tail, tip + back + side, tip + back - side]), np.array([tip] * _STROKES)


@functools.cache
def _visible_model(robot: Robot) -> Any:
    mujoco, spec = load_mujoco(), read_spec(robot)
    spec.geom("floor").size[:2] = _FLOOR
    spec.stat.extent = 3.0  # m; shadows and clipping planes would otherwise grow with the floor
    floor = spec.material("MatPlane")
    floor.texuniform, floor.texrepeat, floor.reflectance = True, [1, 1], 0.0
    spec.texture("texplane").rgb1 = [0.6, 0.6, 0.6]  # Black squares would swallow the shadows.
    light = spec.body("torso").add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    light.mode, light.pos, light.diffuse = (
        mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM,
        [0, 0, 3],
        [0.8] * 3,
    )
    spec.delete(spec.lights[0])  # It stays at the start, and the shadow with it.
    for _ in range(_STROKES):
        spec.worldbody.add_body(mocap=True).add_geom(
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            size=[1, 1, 0],
            rgba=[0.9, 0.15, 0.1, 1],
            group=rendering.GOAL_GROUP,
        )
    return compile_spec(spec)
