"""One family's scene, simulated for a range of slots.

MuJoCo's own poses lag a step unless collisions are computed twice. Instead, each observed number is
`offset + slope * q + cosine * cos(w q) + sine * sin(w q)` of one coordinate `q`, where `w` is 1 for a
position and a half for a quaternion. One formula then serves all slots, whatever their families.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from metabench._util.arrays import Array, Floats, Ints
from metabench.sim import rendering
from metabench.sim.physics import Physics, randomized_factors
from metabench.sim.tabletop import robot
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.mjcf import CAMERAS, compile_scene
from metabench.sim.tabletop.scene import Fixture, Hinge, Loose, Scene
from metabench.tasks.distributions import Uniform
from metabench.tasks.family import Params, View
from metabench.tasks.keyed import Draws

POSE = 7
"""A position and a quaternion."""

PoseFormula: TypeAlias = Floats
"""`(4, n, 2 * POSE)`: the offsets, slopes, cosines and sines for two objects in each slot."""

_FREQUENCY = np.tile([1.0] * 3 + [0.5] * 4, 2)


def evaluate(
    formula: Iterable[Floats], q: Floats, hinged: Ints, out: Floats | None = None
) -> Floats:
    """The poses at coordinates `q`, of one object or two. Only the rows `hinged` have sines."""
    offset, slope, cosine, sine = formula
    poses: Floats = np.multiply(slope, q, out=out)
    poses += offset
    if len(hinged):
        angles = q[hinged] * _FREQUENCY[: q.shape[1]]
        poses[hinged] += cosine[hinged] * np.cos(angles) + sine[hinged] * np.sin(angles)
    return poses


def pose_formula(scene: Scene, origins: Sequence[Floats], count: int) -> PoseFormula:
    """The formula for `count` slots whose parts stand at `origins`, each `(count, 3)`."""
    formula = np.zeros((4, count, 2, POSE))
    for place, number in enumerate(scene.observed):
        part = scene.parts[number]
        if isinstance(part, Loose):
            formula[1, :, place] = 1.0
        else:
            formula[:, :, place] = _terms(part)[:, None]
            formula[0, :, place, :3] += origins[number]
    return formula.reshape(4, count, 2 * POSE)


def driving_joints(part: Fixture) -> Ints:
    """Which of a fixture's joints each number of its pose follows, `(POSE,)`."""
    return np.concatenate([np.abs(_axes(part)).argmax(axis=0), np.zeros(4, int)])


def _terms(part: Fixture) -> Floats:
    terms = np.zeros((4, POSE))
    turn, c, s = _turn(part.yaw), math.cos(part.yaw / 2), math.sin(part.yaw / 2)
    moving = part.moving
    if moving is None:
        terms[0] = (*turn @ np.array(part.landmark), c, 0, 0, s)
    elif isinstance(moving.joints[0], Hinge):
        axis, handle = _axes(part)[0], turn @ moving.handle
        along = axis * (axis @ handle)
        x, y, z = np.array(moving.joints[0].axis) / np.linalg.norm(moving.joints[0].axis)
        terms[0, :3] = turn @ moving.pivot + along
        terms[2] = (*(handle - along), c, 0, 0, s)
        terms[3] = (*np.cross(axis, handle), -s * z, c * x - s * y, c * y + s * x, c * z)
    else:
        terms[0] = (*turn @ np.add(moving.pivot, moving.handle), c, 0, 0, s)
        terms[1, :3] = _axes(part)[driving_joints(part)[:3], np.arange(3)]
    return terms


def _axes(part: Fixture) -> Floats:
    """The joints' unit axes in the world, `(joints, 3)`."""
    assert part.moving is not None
    axes = np.array([joint.axis for joint in part.moving.joints], float)
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True) @ _turn(part.yaw).T)


def _turn(yaw: float) -> Floats:
    c, s = math.cos(yaw), math.sin(yaw)
    return np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])


JOINTS = 5
"""The robot's: three for the hand, then two fingers. They come first in `qpos` and `ctrl`."""

# A reading is the part of a simulation's state that observations and rewards are made from.
GOAL = slice(JOINTS, JOINTS + 3)
POSES = slice(GOAL.stop, GOAL.stop + 2 * POSE)
READING_SIZE = POSES.stop


class Station:
    """One family's simulator. Its rows are numbered from the first slot of its range."""

    def __init__(self, family: Tabletop, size: int, threads: int) -> None:
        self.family = family
        self.physics = Physics(functools.partial(_model, family), size, threads)
        self.reading_columns = self._reading_columns()
        controls = self.physics.column("ctrl")
        self.control_columns = slice(controls, controls + JOINTS)

    def start(
        self, rows: Ints, task: Params, draws: Draws | None, parameters: Params
    ) -> tuple[PoseFormula, Floats, Floats]:
        """Put the robot and every part in its place. `draws` is None unless `random_init`.

        Returns the episodes' pose formula, first readings and start states.
        """
        family, physics, model = self.family, self.physics, self.physics.model
        qpos = np.tile(model.qpos0, (len(rows), 1))
        mocap = np.zeros((len(rows), model.nmocap, 3))
        mocap[:, 0] = family.goal(task)
        shares = np.full((len(rows), 3), 0.5) if draws is None else draws.uniform("hand", (3,))
        qpos[:, :3] = family.hand_start.quantile(shares)
        qpos[:, 3:JOINTS] = robot.FINGER_TRAVEL

        origins = []
        for number, part in enumerate(family.scene.parts):
            name = f"part{number}"
            if isinstance(part, Loose):
                origins.append(self._loose_start(part, name, task, draws))
                qpos[:, self._address(number) + np.arange(3)] = origins[-1]
            else:
                place = task[part.at] if part.at else np.zeros((len(rows), 3))
                origins.append(place + part.offset)
                mocap[:, model.body(name).mocapid[0]] = origins[-1]
                self._start_joints(part, number, qpos, draws)
        start_state = np.concatenate([qpos, mocap[:, 1:].reshape(len(rows), -1)], axis=1)

        if parameters:
            self._randomize(rows, parameters, qpos)
        physics.reset(rows)
        physics.bind("qpos")[rows] = qpos
        physics.bind("ctrl")[rows] = qpos[:, :JOINTS]
        physics.bind("mocap_pos")[rows] = mocap
        readings = physics.state[rows[:, None], self.reading_columns]
        return pose_formula(family.scene, origins, len(rows)), readings, start_state

    def render(self, row: int, view: View) -> Array:
        """Pose the visual model as simulation `row` stands, and draw it."""
        physics, visual = self.physics, compile_scene(self.family.scene, visual=True)
        state = {field: physics.bind(field)[row] for field in ("qpos", "mocap_pos")}
        changes = {}
        if (sizes := physics.scaled.get("geom_size")) is not None:
            # The two models have the same bodies but other geoms, so the scale goes across by body.
            scale = np.ones((visual.nbody, 1))
            scale[physics.model.geom_bodyid, 0] = sizes[row, :, 0] / physics.model.geom_size[:, 0]
            by_geom = scale[visual.geom_bodyid]
            changes = {name: getattr(visual, name) * by_geom for name in ("geom_size", "geom_pos")}
        return rendering.draw(visual, state, view, view.camera or CAMERAS[0], changes)

    def _loose_start(self, part: Loose, name: str, task: Params, draws: Draws | None) -> Floats:
        place: Floats = task[part.at]
        if draws is not None and part.jitter is None:
            place = self.family.task_space[part.at].sample(draws, part.at)
        elif draws is not None:
            place = place + (2 * draws.uniform(name, (3,)) - 1) * np.asarray(part.jitter)
        return place + part.offset

    def _start_joints(self, part: Fixture, number: int, qpos: Floats, draws: Draws | None) -> None:
        for j, joint in enumerate(part.moving.joints if part.moving else ()):
            column = self._address(number, j)
            qpos[:, column] = joint.start
            if draws is not None and joint.random_start:
                qpos[:, column] = Uniform(*joint.random_start).sample(draws, f"part{number}/{j}")

    def _randomize(self, rows: Ints, parameters: Params, qpos: Floats) -> None:
        model = self.physics.model
        on_robot = model.body_rootid == model.body("hand").id
        factors = randomized_factors(parameters, heavy=~on_robot)
        if "gravity" in parameters:  # The robot goes on lifting its weight as it is on Earth.
            factors["body_gravcomp"] = np.where(on_robot, 1 / factors["opt.gravity"], 1.0)
        if "scale" in parameters:
            scale = parameters["scale"]
            loose = model.body_dofnum == 6
            by_body = np.where(loose, scale[:, None], 1.0)[:, :, None]
            factors["geom_size"] = factors["geom_pos"] = by_body[:, model.geom_bodyid]
            factors["body_inertia"] = factors.get("body_inertia", 1.0) * by_body**2
            for number, part in enumerate(self.family.scene.parts):
                if isinstance(part, Loose):  # It grows from its underside, not into its support.
                    below = max(geom.half[2] - geom.at[2] for geom in part.geoms if geom.solid)
                    qpos[:, self._address(number) + 2] += (scale - 1) * below
        self.physics.scale(rows, factors)

    def _address(self, part: int, joint: int = 0) -> int:
        return int(self.physics.model.joint(f"part{part}/{joint}").qposadr[0])

    def _reading_columns(self) -> Ints:
        scene = self.family.scene
        poses = np.zeros((2, POSE), int)
        for pose, number in zip(poses, scene.observed, strict=False):
            part = scene.parts[number]
            if isinstance(part, Loose):
                pose[:] = self._address(number) + np.arange(POSE)
            elif part.moving:
                pose[:] = self._address(number) + driving_joints(part)
        qpos, goal = self.physics.column("qpos"), self.physics.column("mocap_pos")
        return np.concatenate([qpos + np.arange(JOINTS), goal + np.arange(3), qpos + poses.ravel()])


def _model(family: Tabletop) -> Any:
    return compile_scene(family.scene)
