"""A scene's visual model, as the ray caster takes it."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from metabench._util.arrays import Floats, Ints
from metabench.sim.physics import load_mujoco
from metabench.sim.raycasting import records
from metabench.sim.raycasting.kinematics import Skeleton
from metabench.sim.rendering import GOAL_GROUP
from metabench.sim.tabletop.mjcf import compile_scene, lamps_of
from metabench.sim.tabletop.scene import Fixture, Scene

BACKGROUND, TABLE, ROBOT, GOAL, FIXTURE, FIRST_OBJECT = range(6)
"""The labels of the segmentation. The observed objects have those from the last on."""

_PLANE, _SPHERE, _CAPSULE, _CYLINDER, _BOX = 0, 2, 3, 5, 6
"""MuJoCo's geom types."""
_SHAPES = {
    _PLANE: records.BOX,
    _BOX: records.BOX,
    _SPHERE: records.SPHERE,
    _CAPSULE: records.CAPSULE,
    _CYLINDER: records.CYLINDER,
}
_FLOOR_COLOR = (0.78, 0.81, 0.86)
"""The mean of the texture that OpenGL draws."""


class Geometry:
    """The geoms and sites that are drawn, with those that stand still through an episode first.

    Attributes:
        geoms: `GEOM` records, in their bodies' frames.
        ids: the model's number of each geom. Its sites follow on from its geoms.
        bodies: the body of each.
        still: how many stand still.
        lamps: which of them are the scene's lamps.
        materials: the colour of each material, by name.
        material_of: each geom's place among those, or -1 if it has a colour of its own.
    """

    def __init__(self, scene: Scene, show_goal: bool) -> None:
        model = compile_scene(scene, visual=True)
        self.skeleton = Skeleton(model)
        bodies, groups = _both(model, "bodyid"), _both(model, "group")
        marks = groups == GOAL_GROUP
        for number, part in enumerate(scene.parts):
            if _only_marks_the_goal(part):
                marks |= bodies == model.body(f"part{number}").id
        jointed = model.body_dofnum > 0
        for body, parent in enumerate(model.body_parentid):
            jointed[body] |= jointed[parent]
        # The marker is left out of the backdrop, so that tasks with other goals can share that.
        moves = jointed[bodies] | (bodies == model.body("goal").id)
        lamps = lamps_of(scene)[0]
        moves[lamps] = True  # They change within an episode too.
        shown = np.flatnonzero(~marks | show_goal)
        self.ids = ids = shown[np.argsort(moves[shown], kind="stable")]
        self.bodies: Ints = bodies[ids].astype(np.intp)
        self.lamps: Ints = np.array([ids.tolist().index(lamp) for lamp in lamps], np.intp)
        self.still = int(np.count_nonzero(~moves[ids]))
        self.material_of: Ints = _both(model, "matid")[ids]
        self.materials: dict[str, Floats] = {
            model.material(number).name: rgba[:3] for number, rgba in enumerate(model.mat_rgba)
        }
        self.materials["floor"] = np.array(_FLOOR_COLOR)

        self.geoms = geoms = _shapes(model)[ids]
        geoms["label"] = np.where(marks, GOAL, _labels(scene, model)[bodies])[ids]
        # The table is the highest thing in the room: the floor and the legs are no part of it.
        room = np.flatnonzero(self.bodies == 0)
        geoms["label"][room[geoms["position"][room, 2].argmax()]] = TABLE
        geoms["casts_shadow"] = geoms["label"] > TABLE
        geoms["receives_shadow"] = ~moves[ids] & (geoms["label"] != BACKGROUND)


scene_geometry = functools.cache(Geometry)


def _both(model: Any, field: str) -> Any:
    return np.concatenate([getattr(model, f"geom_{field}"), getattr(model, f"site_{field}")])


def _only_marks_the_goal(part: object) -> bool:
    """Whether it is paint at the goal, which nothing can touch and which nothing observes."""
    if not isinstance(part, Fixture) or part.at != "goal" or part.moving or part.landmark:
        return False
    return not any(geom.solid or geom.lamp for geom in part.geoms)


def _shapes(model: Any) -> Any:
    types, sizes = _both(model, "type"), _both(model, "size")
    geoms = np.zeros(len(types), records.GEOM)
    geoms["position"], geoms["color"] = _both(model, "pos"), _both(model, "rgba")[:, :3]
    matrix = np.empty(9)
    for geom, kind, (a, b, c), turn in zip(geoms, types, sizes, _both(model, "quat"), strict=True):
        halves = {
            _PLANE: (a, b, 0),
            _SPHERE: (a, a, a),
            _CAPSULE: (a, a, a + b),
            _CYLINDER: (a, a, b),
        }
        load_mujoco().mju_quat2Mat(matrix, turn)
        geom["shape"], geom["half"] = _SHAPES[kind], halves.get(kind, (a, b, c))
        geom["axes"] = matrix.reshape(3, 3).T
    return geoms


def _labels(scene: Scene, model: Any) -> Ints:
    """The label of each body."""
    labels = np.full(model.nbody, FIXTURE)
    labels[0], labels[model.body_rootid == model.body("hand").id] = BACKGROUND, ROBOT
    for number, part in enumerate(scene.parts):
        body = model.body(f"part{number}").id
        if isinstance(part, Fixture) and part.pit_depth:
            labels[body] = TABLE
        if number in scene.observed:
            moving = isinstance(part, Fixture) and part.moving
            observed = model.body_parentid == body if moving else body
            labels[observed] = FIRST_OBJECT + scene.observed.index(number)
    return labels
