"""One family's scene in MuJoCo: placing it, driving its robot, and reading its state."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from metabench._util.arrays import Array, Floats, Ints, Rows
from metabench._util.kernels import inlined, kernel
from metabench.sim.physics import (
    ParameterGauge,
    Physics,
    randomized_factors,
    scaled_fields,
    stop_profiler,
)
from metabench.sim.tabletop import robot
from metabench.sim.tabletop.effects import Effects
from metabench.sim.tabletop.mjcf import compile_scene
from metabench.sim.tabletop.pictures import Poses
from metabench.sim.tabletop.poses import pose_terms
from metabench.sim.tabletop.scene import Fixture, Hinge, Loose
from metabench.sim.tabletop.state import EXTENT, POINT, POSE, Arrays
from metabench.sim.tabletop.tunnelling import TunnellingGuard, long_objects
from metabench.tasks.distributions import Uniform
from metabench.tasks.family import Params
from metabench.tasks.keyed import Draws

if TYPE_CHECKING:
    from metabench.sim.tabletop.family import Tabletop

_READ = (
    *("hand", "opening", "closing", "objects", "quaternions", "joints"),
    *("goal", "reach", "way_left"),
)
"""The state that `_read` writes, in the order of its arguments."""
_GOAL_MOCAP = 0
_ABSENT, _FREE, _SLIDES, _HINGE = range(4)


class SceneBatch(Poses):
    """`size` simulations of a family's scene. Row `r` is slot `first + r` of the simulator.

    Args:
        state: the simulator's arrays, into which `read` writes.
    """

    def __init__(
        self, family: Tabletop, state: Arrays, first: int, size: int, threads: int
    ) -> None:
        self.family = family
        stop_profiler()
        self.physics = Physics(functools.partial(compile_scene, family.scene), size, threads)
        qpos, self._ctrl, mocap = map(self.physics.bind, ("qpos", "ctrl", "mocap_pos"))
        lamps = state["lamps"][first : first + size] if "lamps" in family.signals else qpos[:, :0]
        super().__init__(family.scene, first, qpos, mocap, lamps)
        qvel, caps = self.physics.bind("qvel"), _velocity_caps(self.physics.model)
        self._driven = (_workspace(family), self.qpos, self._ctrl, qvel, *caps)
        self._guard = TunnellingGuard(self.physics)
        self.effects = Effects(self.physics, family.scene, family.layout.objects)
        written = {name: state[name][first : first + size] for name in _READ}
        self._goal = written["goal"]
        if family.layout.goal_size != POINT:  # No body stands at such a goal: `start` writes it.
            written["goal"] = np.zeros((size, POINT))
        self._reading: tuple[Array, ...] = (
            self.qpos,
            self._ctrl,
            self.mocap,
            *self._objects(),
            np.array([self._address(part) for part in family.scene.unobserved], np.intp),
            *written.values(),
        )

    def step(self, rows: Ints, ids: Rows, actions: Floats, positions: Ints) -> None:
        """Advance `rows`, which MuJoCo knows as `ids`, by the `actions` at `positions`."""
        robot.prepare_step(rows, actions, positions, *self._driven)
        if guarded := self._guard.needed:
            self._guard.remember(rows)
        self.physics.step(ids)
        if guarded:
            self._guard.undo_crossings(rows)

    def read(self, rows: Ints) -> None:
        """Bring the named state of `rows` up to date with the physics."""
        _read(rows, *self._reading)

    def start(self, rows: Ints, task: Params, draws: Draws | None, parameters: Params) -> Floats:
        """Put the robot and every part in its place, and return the start states `(n, any)`.

        `draws` is None unless `random_init`.
        """
        family, physics, model = self.family, self.physics, self.physics.model
        qpos = np.tile(model.qpos0, (len(rows), 1))
        mocap = np.zeros((len(rows), model.nmocap, 3))
        self._goal[rows] = family.goal(task)
        if family.layout.goal_size == POINT:
            mocap[:, _GOAL_MOCAP] = self._goal[rows]
        shares = np.full((len(rows), 3), 0.5) if draws is None else draws.uniform("hand", (3,))
        qpos[:, :3] = family.hand_start.quantile(shares)
        qpos[:, 3 : robot.JOINTS] = robot.FINGER_TRAVEL * family.start_opening

        for number, part in enumerate(family.scene.parts):
            name = f"part{number}"
            if isinstance(part, Loose):
                place = qpos[:, :3] + part.offset
                if not part.held:
                    place = self._loose_start(part, name, task, draws, len(rows))
                qpos[:, self._address(number) + np.arange(3)] = place
            else:
                place = task[part.at] if part.at else np.zeros((len(rows), 3))
                mocap[:, model.body(name).mocapid[0]] = place + part.offset
                self._start_joints(part, number, qpos, draws)
        if draws is not None and family.scene.shuffled:
            mounts = np.array([model.body(f"part{n}").mocapid[0] for n in family.scene.shuffled])
            deal = draws.uniform("deal", mounts.shape).argsort(axis=1)
            mocap[:, mounts] = np.take_along_axis(mocap[:, mounts], deal[..., None], axis=1)
        start_state = np.concatenate([qpos, mocap[:, 1:].reshape(len(rows), -1)], axis=1)

        if parameters:
            self._randomize(rows, parameters, qpos)
        physics.reset(rows)
        self.qpos[rows], self._ctrl[rows], self.mocap[rows] = qpos, qpos[:, : robot.JOINTS], mocap
        if family.start_opening < 1:
            self._ctrl[rows, 3:] = -robot.FINGER_SQUEEZE
        self.effects.release(rows)
        return start_state

    @functools.cached_property
    def gauge(self) -> ParameterGauge:
        """Reads back what `_randomize` applied."""
        model = self.physics.model
        heavy = model.body_rootid != model.body("hand").id
        loose = model.body_dofnum[model.geom_bodyid] == 6
        # The family's own "frictions" may change the geoms that have priority.
        own = {
            "scale": ("geom_size", loose),
            "friction": ("geom_friction", model.geom_priority == 0),
        }
        return ParameterGauge(self.physics, {**scaled_fields(heavy), **own})

    def scales(self, rows: Ints) -> Floats:
        model = self.physics.model
        scales = np.ones((len(rows), model.nbody))
        if (sizes := self.physics.scaled.get("geom_size")) is not None:
            scales[:, model.geom_bodyid] = sizes[rows, :, 0] / model.geom_size[:, 0]
        return scales

    def _loose_start(
        self, part: Loose, name: str, task: Params, draws: Draws | None, count: int
    ) -> Floats:
        place: Floats = task[part.at] if part.at else np.zeros((count, 3))
        if draws is not None and part.jitter is not None:
            place = place + (2 * draws.uniform(name, (3,)) - 1) * np.asarray(part.jitter)
        elif draws is not None and part.at:
            place = self.family.task_space[part.at].sample(draws, part.at)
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
            for number, part in enumerate(self.scene.parts):
                if isinstance(part, Loose) and part.held:
                    qpos[:, 3 : robot.JOINTS] *= scale[:, None]
                elif isinstance(part, Loose):  # It grows from its underside, not into its support.
                    below = max(geom.half[2] - geom.at[2] for geom in part.geoms if geom.solid)
                    qpos[:, self._address(number) + 2] += (scale - 1) * below
        self.physics.scale(rows, factors)

    def _address(self, part: int, joint: int = 0) -> int:
        return int(self.physics.model.joint(f"part{part}/{joint}").qposadr[0])

    def _objects(self) -> tuple[Ints, Floats]:
        """What `_read` needs to know about each observed object."""
        scene, count = self.scene, self.family.layout.objects
        kinds, terms = np.zeros((count, 4), np.intp), np.zeros((count, 6, POSE))
        for place, number in enumerate(scene.observed):
            part = scene.parts[number]
            if isinstance(part, Loose):
                kinds[place] = (_FREE, self._address(number), 0, 0)
                continue
            joints = part.moving.joints if part.moving else ()
            kind = _HINGE if joints and isinstance(joints[0], Hinge) else _SLIDES
            mount = self.physics.model.body(f"part{number}").mocapid[0]
            kinds[place] = (kind, self._address(number) if joints else 0, len(joints), mount)
            terms[place] = np.vstack(pose_terms(part))
        return kinds, terms


def _velocity_caps(model: Any) -> tuple[Ints, Floats]:
    """Where each capped velocity begins in `qvel`, and its cap."""
    speeds = model.body_dofadr[model.body_dofnum == 6]
    spins = model.body_dofadr[long_objects(model)] + 3
    caps = np.repeat([robot.MAX_SPEED, robot.MAX_SPIN], [len(speeds), len(spins)])
    return np.concatenate([speeds, spins], dtype=np.intp), caps


def _workspace(family: Tabletop) -> Floats:
    """The lowest and the highest targets of the hand, `(2, 3)`."""
    if family.workspace is not None:
        return np.array([family.workspace.min_value, family.workspace.max_value], float)
    bounds = np.array([robot.WORKSPACE_LOW, robot.WORKSPACE_HIGH])
    bounds[0, 2] -= family.scene.pit_depth
    return bounds


@inlined
def _within(x: float, bound: float) -> float:
    return bound if x > bound else -bound if x < -bound else x


@kernel(
    "void(intp[::1], f8[:, :], f8[:, :], f8[:, :, :], intp[:, ::1], f8[:, :, ::1], intp[::1], "
    "f8[:, :], f8[:], f8[:], f8[:, :, :], f8[:, :, :], f8[:, :], f8[:, :], f8[:], f8[:])"
)
def _read(
    rows: Ints,
    qpos: Floats,
    ctrl: Floats,
    mocap: Floats,
    kinds: Ints,
    terms: Floats,
    unobserved: Ints,
    hand: Floats,
    opening: Floats,
    closing: Floats,
    objects: Floats,
    quaternions: Floats,
    joints: Floats,
    goal: Floats,
    reach: Floats,
    way_left: Floats,
) -> None:
    """Fill the arrays from `hand` on. What is observed stays inside the observation space."""
    pose = np.empty(POSE)
    for place in range(len(kinds)):
        kind, address, count, mount = kinds[place]
        pose[:] = 0.0
        for row in rows:
            if kind == _FREE:
                for i in range(POSE):
                    pose[i] = qpos[row, address + i]
            elif kind != _ABSENT:  # See `PoseTerms`, whose fields are the rows of `terms[place]`.
                for i in range(POSE):
                    pose[i] = terms[place, 0, i] + (mocap[row, mount, i] if i < 3 else 0.0)
                if kind == _HINGE:
                    angle = qpos[row, address]
                    for first, end, a in ((0, 3, angle), (3, POSE, 0.5 * angle)):
                        cos, sin = math.cos(a), math.sin(a)
                        for i in range(first, end):
                            pose[i] += terms[place, 1, i] * cos + terms[place, 2, i] * sin
                else:
                    for slide in range(count):
                        for i in range(3):
                            pose[i] += terms[place, 3 + slide, i] * qpos[row, address + slide]
            joints[row, place] = qpos[row, address] if count else 0.0
            for i in range(3):
                objects[row, place, i] = _within(pose[i], EXTENT)
            for i in range(4):
                quaternions[row, place, i] = _within(pose[3 + i], 1.0)

    for row in rows:
        for i in range(len(unobserved)):
            joints[row, len(kinds) + i] = qpos[row, unobserved[i]]
        to_object = to_goal = 0.0
        for i in range(3):
            hand[row, i] = _within(qpos[row, i], EXTENT)
            goal[row, i] = mocap[row, _GOAL_MOCAP, i]
            to_object += (hand[row, i] - objects[row, 0, i]) ** 2
            to_goal += (objects[row, 0, i] - goal[row, i]) ** 2
        reach[row], way_left[row] = math.sqrt(to_object), math.sqrt(to_goal)
        gap = (qpos[row, 3] + qpos[row, 4]) * (0.5 / robot.FINGER_TRAVEL)
        opening[row] = min(max(gap, 0.0), 1.0)
        squeeze = robot.FINGER_TRAVEL - ctrl[row, 3]
        closing[row] = squeeze / (robot.FINGER_TRAVEL + robot.FINGER_SQUEEZE)
