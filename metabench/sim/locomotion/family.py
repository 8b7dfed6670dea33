"""The base of the locomotion families, and the simulator that steps and renders one of them."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Array, Bools, Floats, Ints, Rows, all_true, row_numbers
from metabench.sim import rendering
from metabench.sim.locomotion import robots
from metabench.sim.locomotion.robots import LIMITS, TORSO, UNBOUNDED, ContactGauge, Robot
from metabench.sim.physics import (
    PHYSICS_PARAMETERS,
    ParameterGauge,
    Physics,
    load_mujoco,
    randomized_factors,
    scaled_fields,
)
from metabench.tasks.family import (
    BaseFamily,
    Outcome,
    Params,
    PixelSupport,
    Settings,
    Simulator,
    View,
)
from metabench.tasks.keyed import Draws

_CAMERAS = {"track": (3.6, -15.0), "overview": (9.0, -50.0)}
"""Each camera's distance in metres and elevation in degrees. Both look along y."""
_STROKES = 3  # An arrow's shaft and its two barbs.
_STROKE_RADIUS = 0.007  # m for each metre of the camera's distance
_BARB = 0.2  # m
_FLOOR = 1000.0  # m from the start to the edge, since a fast robot runs off Gymnasium's floor
_RUNAWAY = 1000.0  # rad/s or m/s of a joint; MuJoCo objects only at 1e10, after huge rewards


class Stride(NamedTuple):
    """What a step did. A planar robot's `place` and `velocity` are `(n, 1)`, others' `(n, 2)`."""

    qpos: Floats
    qvel: Floats
    place: Floats
    velocity: Floats
    """The mean over the step, in m/s."""
    effort: Floats
    """The sum of the squared actions, `(n,)`."""
    contact_forces: Floats
    """`(n, 6 × bodies)`, for a robot that feels them."""
    goal: Floats


class Locomotion(BaseFamily):
    """A `robot`, and what it is paid for."""

    robot: Robot

    horizon = 200
    has_success = False
    physics_in_task_space = True
    render_modes = ("rgb_array", "depth_array")
    cameras = tuple(_CAMERAS)

    def __init__(self) -> None:
        robot = self.robot
        self.parameters = dict(PHYSICS_PARAMETERS) | {
            name: replace(PHYSICS_PARAMETERS[name], low=low, high=high)
            for name, (low, high) in LIMITS[robot.file].items()
        }
        parts = [(part.name, part.stop - part.start, part.bound) for part in robot.readings]
        names, sizes, bounds = zip(*parts, ("goal", self.goal_size, UNBOUNDED), strict=True)
        ends = np.cumsum(sizes).tolist()
        high = np.repeat(bounds, sizes).astype(np.float32)
        self.observation_parts = {
            name: slice(end - size, end) for name, size, end in zip(names, sizes, ends, strict=True)
        }
        self.pixel_support = PixelSupport(names, self.cameras[0])
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-robot.action_bound, robot.action_bound, (robot.motors,))
        self.render_fps = 1 / robot.period

    @abstractmethod
    def reward(self, s: Stride) -> Floats:
        """The rewards `(n,)`."""

    def fallen(self, s: Stride) -> Bools | bool:
        """Which episodes end here."""
        return False

    def model_factors(self, goal: Floats) -> dict[str, Floats]:
        """What tasks multiply the model's fields by, as `Physics.scale` takes it."""
        return {}

    def arrow(self, goal: Floats, torso: Floats) -> tuple[Floats, Floats] | None:
        """The tail and the tip `(3,)` of an arrow that shows one slot's goal in pictures."""
        return None

    def simulator(self, settings: Settings) -> Simulator:
        return LocomotionSimulator(self, settings)


class LocomotionSimulator(Simulator):
    """MuJoCo's derived fields are no part of its state, so what is needed of them is kept here."""

    def __init__(self, family: Locomotion, settings: Settings) -> None:
        size, robot = settings.size, family.robot
        self.family = family
        build = functools.partial(robots.physical_model, robot)
        self.physics = Physics(build, size, settings.threads)
        self._random_init = settings.random_init
        self._goal = np.zeros((size, family.goal_size))
        self._place = np.zeros((size, 2 if robot.tracked else 1))
        self._obs = np.zeros((size, family.observation_parts["goal"].stop), np.float32)
        self._live = _Live(family, self.physics)

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        physics, live = self.physics, self._live
        self._goal[slots] = family.goal(task)
        factors = randomized_factors(parameters, heavy=np.ones(physics.model.nbody, bool))
        for field, factor in self.family.model_factors(self._goal[slots]).items():
            factors[field] = factor * factors.get(field, 1.0)
        if self.family.robot.floor_pairs and "geom_friction" in factors:
            factors["pair_friction"] = factors.pop("geom_friction")
        physics.scale(slots, factors)
        physics.reset(slots)
        if self._random_init:
            self._disturb(slots, draws)
        start = np.concatenate([live.qpos[slots], live.qvel[slots]], axis=1)
        if self.family.robot.tracked:
            physics.forward(slots)
        self._place[slots] = live.place[slots]
        self._obs[slots, self.family.observation_parts["goal"]] = self._goal[slots]
        self._read(slots)
        if forces := self.family.observation_parts.get("contact_force"):
            self._obs[slots, forces] = 0  # As in Gymnasium, which sums them only after a step.
        return start

    def step(self, slots: Rows, actions: Array, draws: Draws) -> Outcome:
        family, live, controls = self.family, self._live, actions.astype(float)
        live.ctrl[slots] = controls
        live.step(slots, family.robot.substeps)
        place = live.place[slots]
        stride = Stride(
            live.qpos[slots],
            live.qvel[slots],
            place,
            (place - self._place[slots]) / family.robot.period,
            np.square(controls).sum(axis=1),
            live.contact_forces[slots],
            self._goal[slots],
        )
        self._place[slots] = place
        self._read(slots)
        rewards, calm = family.reward(stride), np.abs(stride.qvel) < _RUNAWAY
        self.known_finite = all_true(calm) and not self.physics.diverged
        if not self.known_finite:
            failed = np.isin(row_numbers(slots, self.physics.size), list(self.physics.diverged))
            rewards = np.where(failed | ~calm.all(axis=1), np.nan, rewards)
        return Outcome(rewards, terminated=family.fallen(stride))

    def observe(self, slots: Rows) -> Array:
        return self._obs[slots]

    def goal(self, slots: Rows) -> Floats:
        return self._goal[slots]

    def read_parameter(self, name: str, slots: Rows) -> Floats:
        return self._live.gauge.read(name, slots, self.family.model_factors(self._goal[slots]))

    def render(self, slot: int, view: View) -> Array:
        """The camera "track" follows the robot, and "overview" stays on the start."""
        family, qpos = self.family, self._live.qpos[slot]
        mujoco, model = load_mujoco(), _visual_model(family.robot)
        if family.robot.tracked:
            torso = qpos[:3]
        else:
            torso = model.body_pos[TORSO] + np.insert(qpos[:2] - model.qpos0[:2], 1, 0.0)
        name, camera = view.camera or family.cameras[0], mujoco.MjvCamera()
        camera.distance, camera.elevation = _CAMERAS[f"{name}"]
        camera.azimuth = 90.0
        if name == "track":
            camera.lookat = [torso[0], torso[1], 0.8 * model.body_pos[TORSO, 2]]

        state, sizes = {"qpos": qpos}, model.geom_size.copy()
        if arrow := family.arrow(self._goal[slot], torso):
            starts, ends = _strokes(*arrow, np.radians(camera.elevation))
            state["mocap_pos"], state["mocap_quat"] = (starts + ends) / 2, np.zeros((_STROKES, 4))
            for turn, along in zip(state["mocap_quat"], ends - starts, strict=True):
                mujoco.mju_quatZ2Vec(turn, along)
            sizes[-_STROKES:, 0] = _STROKE_RADIUS * camera.distance
            sizes[-_STROKES:, 1] = np.linalg.norm(ends - starts, axis=1) / 2
        else:
            view = replace(view, show_goal=False)
        return rendering.draw(model, state, view, camera, {"geom_size": sizes})

    def _disturb(self, slots: Ints, draws: Draws) -> None:
        """Add Gymnasium's reset noise."""
        robot, model = self.family.robot, self.physics.model
        if robot.gaussian_velocities:
            velocities = draws.normal("velocity", (model.nv,))
        else:
            velocities = 2 * draws.uniform("velocity", (model.nv,)) - 1
        positions = 2 * draws.uniform("position", (model.nq,)) - 1
        self._live.qpos[slots] += robot.start_noise * positions
        self._live.qvel[slots] += robot.start_noise * velocities

    def _read(self, slots: Rows) -> None:
        for values, part, bound in self._live.readings:
            self._obs[slots, part] = np.minimum(np.maximum(values[slots], -bound), bound)

    def state_dict(self) -> dict[str, Any]:
        return {
            "physics": self.physics.state_dict(np.arange(self.physics.size)),
            "goals": self._goal.copy(),
            "places": self._place.copy(),
            "observations": self._obs.copy(),
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.physics.load_state_dict(saved["physics"], np.arange(self.physics.size))
        self._goal[:], self._place[:] = saved["goals"], saved["places"]
        self._obs[:] = saved["observations"]


class _Live:
    """Views `(size, ...)` of a batch's arrays. A field must be bound before it is computed."""

    def __init__(self, family: Locomotion, physics: Physics) -> None:
        def flat(field: str) -> Floats:
            return physics.bind(field).reshape(physics.size, -1)

        robot = family.robot
        self.qpos, self.qvel, self.ctrl = flat("qpos"), flat("qvel"), flat("ctrl")
        self.place = (
            physics.bind(robot.tracked)[:, TORSO, :2] if robot.tracked else self.qpos[:, :1]
        )
        self.readings = [
            (flat(field)[:, start:stop], family.observation_parts[name], bound)
            for name, field, start, stop, bound in robot.readings
        ]
        pairs = {"friction": ("pair_friction", True)} if robot.floor_pairs else {}
        self.gauge = ParameterGauge(physics, {**scaled_fields(), **pairs})
        if robot.feels_contacts:
            self.contact_forces, self.step = flat("cfrc_ext"), ContactGauge(physics).step
        else:
            self.contact_forces, self.step = np.zeros((physics.size, 0)), physics.step


def _strokes(tail: Floats, tip: Floats, elevation: float) -> tuple[Floats, Floats]:
    """The ends `(3, 3)` of an arrow's strokes, with its barbs spread across the line of sight."""
    length = max(float(np.linalg.norm(tip - tail)), 1e-9)
    back = (tail - tip) * min(_BARB / length, 0.5)
    side = np.cross(back, [0.0, np.cos(elevation), np.sin(elevation)])
    side *= 0.7 * np.linalg.norm(back) / max(float(np.linalg.norm(side)), 1e-9)
    return np.array([tail, tip + back + side, tip + back - side]), np.array([tip] * _STROKES)


@functools.cache
def _visual_model(robot: Robot) -> Any:
    mujoco, spec = load_mujoco(), robots.read_spec(robot)
    spec.geom("floor").size[:2] = _FLOOR
    spec.stat.extent = 3.0  # m; shadows and clipping planes would otherwise grow with the floor
    floor = spec.material("MatPlane")
    floor.texuniform, floor.texrepeat, floor.reflectance = True, [1, 1], 0.0
    spec.texture("texplane").rgb1 = [0.6, 0.6, 0.6]  # Black squares would swallow the shadows.
    light = spec.body("torso").add_light(type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    light.mode = mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM
    light.pos, light.diffuse = [0, 0, 3], [0.8] * 3
    spec.delete(spec.lights[0])  # It stays at the start, and the shadow with it.
    for _ in range(_STROKES):
        spec.worldbody.add_body(mocap=True).add_geom(
            type=mujoco.mjtGeom.mjGEOM_CAPSULE,
            size=[1, 1, 0],
            rgba=[0.9, 0.15, 0.1, 1],
            group=rendering.GOAL_GROUP,
        )
    return robots.compile_spec(spec, robot)
