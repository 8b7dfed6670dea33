"""The robots that Gymnasium ships, with the conventions of its v5 environments.

Their sizes are written out here, so that a family can be declared without loading MuJoCo.
"""

from __future__ import annotations

import functools
import operator
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from metabench._util.arrays import Rows, row_numbers
from metabench.sim.physics import Physics, load_mujoco

TORSO = 1
"""The number of every robot's root body."""
UNBOUNDED = 1e6
"""The bound of goals, and of readings that Gymnasium does not clip."""


class Reading(NamedTuple):
    """A part of the observation: the numbers `start:stop` of a flattened `MjData` field."""

    name: str
    field: str
    start: int
    stop: int
    bound: float = UNBOUNDED


@dataclass(frozen=True)
class Robot:
    """A model, and how it is driven, started and observed."""

    file: str
    timestep: float  # s
    substeps: int
    motors: int
    readings: tuple[Reading, ...]
    start_noise: float
    """Under `random_init`, positions and velocities are moved by up to this much."""
    gaussian_velocities: bool = False
    """Whether `start_noise` is instead the standard deviation of the velocities."""
    action_bound: float = 1.0
    tracked: str | None = None
    """The field whose row for the torso says where a free robot is. A planar one has none."""
    floor_pairs: bool = False
    """Whether its only contacts are with the floor, and all its surfaces are alike."""

    @property
    def period(self) -> float:
        """The seconds that one step takes."""
        return self.timestep * self.substeps

    @property
    def feels_contacts(self) -> bool:
        """Whether it observes contact forces."""
        return any(reading.field == "cfrc_ext" for reading in self.readings)


CHEETAH = Robot(
    "half_cheetah.xml",
    timestep=0.01,
    substeps=5,
    motors=6,
    readings=(Reading("position", "qpos", 1, 9), Reading("velocity", "qvel", 0, 9)),
    start_noise=0.1,
    gaussian_velocities=True,
    floor_pairs=True,
)
ANT = Robot(
    "ant.xml",
    timestep=0.01,
    substeps=5,
    motors=8,
    readings=(
        Reading("position", "qpos", 2, 15),
        Reading("velocity", "qvel", 0, 14),
        Reading("contact_force", "cfrc_ext", 6, 84, bound=1.0),
    ),
    start_noise=0.1,
    gaussian_velocities=True,
    floor_pairs=True,
    tracked="xpos",
)
HUMANOID = Robot(
    "humanoid.xml",
    timestep=0.003,
    substeps=5,
    motors=17,
    readings=(
        Reading("position", "qpos", 2, 24),
        Reading("velocity", "qvel", 0, 23),
        Reading("body_inertia", "cinert", 10, 140),
        Reading("body_velocity", "cvel", 6, 84),
        Reading("actuator_force", "qfrc_actuator", 6, 23),
        Reading("contact_force", "cfrc_ext", 6, 84),
    ),
    start_noise=0.01,
    action_bound=0.4,
    tracked="subtree_com",
)
WALKER = Robot(
    "walker2d_v5.xml",
    timestep=0.002,
    substeps=4,
    motors=6,
    readings=(Reading("position", "qpos", 1, 9), Reading("velocity", "qvel", 0, 9, bound=10.0)),
    start_noise=0.005,
)
HOPPER = Robot(
    "hopper.xml",
    timestep=0.002,
    substeps=4,
    motors=3,
    readings=(Reading("position", "qpos", 1, 6), Reading("velocity", "qvel", 0, 6, bound=10.0)),
    start_noise=0.005,
)

LIMITS = {
    CHEETAH.file: {"friction": (0.01, 6.0)},
    ANT.file: {"friction": (0.01, 4.0)},
    HUMANOID.file: {"friction": (0.01, 3.0), "damping": (0.0, 4.0)},
    WALKER.file: {"friction": (0.01, 2.0)},
    HOPPER.file: {"friction": (0.01, 1.3), "gravity": (0.01, 30.0)},
}
"""Friction softens contacts until the feet sink, and damping blows up an explicit integrator."""
TOTAL_MASS = {CHEETAH.file: 14.0}  # kg
"""Gymnasium's file sets it by `settotalmass`, which MuJoCo has deprecated."""


def read_spec(robot: Robot) -> Any:
    """The robot's `MjSpec`, from the installed Gymnasium."""
    assets = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
    mjcf = re.sub(r'settotalmass="[^"]*"', "", (assets / robot.file).read_text("utf-8"))
    return load_mujoco().MjSpec.from_string(mjcf)


def compile_spec(spec: Any, robot: Robot) -> Any:
    """The `MjModel`, scaled to the robot's `TOTAL_MASS` if it has one."""
    mujoco, model = load_mujoco(), spec.compile()
    if total := TOTAL_MASS.get(robot.file):
        scale = total / functools.reduce(operator.add, model.body_mass.tolist())
        model.body_mass *= scale
        model.body_inertia *= scale
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


@functools.cache
def physical_model(robot: Robot) -> Any:
    """The `MjModel` to simulate. It is shared, and must not be changed."""
    mujoco, spec = load_mujoco(), read_spec(robot)
    for unused in (*spec.cameras, *spec.lights):  # MuJoCo would move them at every substep.
        spec.delete(unused)
    if robot.feels_contacts:  # MuJoCo sums the contact forces only if a sensor needs them.
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_FRAMEANGACC,
            objtype=mujoco.mjtObj.mjOBJ_XBODY,
            objname="torso",
        )
    if robot.floor_pairs:
        _list_floor_pairs(spec)
    return compile_spec(spec, robot)


def _list_floor_pairs(spec: Any) -> None:
    """Name the pairs that can touch. MuJoCo finds the same contacts, and is spared the search."""
    floor, *limbs = spec.geoms
    slide, spin, roll = floor.friction
    for limb in limbs:
        spec.add_pair(
            geomname1=floor.name,
            geomname2=limb.name,
            margin=floor.margin + limb.margin,
            friction=[slide, slide, spin, roll, roll],
            solref=floor.solref,
            solimp=floor.solimp,
        )
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0


_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


class ContactGauge:
    """Steps a robot whose root is free and whose hinges all have motors, and sets `cfrc_ext`.

    Gymnasium sums the forces after `mj_step`, when `MjData` holds the last of the integrator's four
    Runge-Kutta stages. A batch can sum them only through a sensor, and sensors run at the first stage:
    during an impact, those are quite different forces. So the last stage is evaluated once more.
    """

    def __init__(self, physics: Physics) -> None:
        model, bind = physics.model, physics.bind
        self._physics = physics
        self._converges = model.opt.solver == load_mujoco().mjtSolver.mjSOL_NEWTON
        self._motors = np.argsort(model.actuator_trnid[:, 0])  # In the order of their hinges.
        self._gears = model.actuator_gear[self._motors, 0]
        self._qpos, self._qvel, self._guess = bind("qpos"), bind("qvel"), bind("qacc_warmstart")
        self._lengths, self._speeds = bind("actuator_length"), bind("actuator_velocity")
        self._torso = [
            bind(field)[:, TORSO] for field in ("xpos", "xquat", "xmat", "subtree_com", "cvel")
        ]

    def step(self, slots: Rows, substeps: int) -> None:
        """Advance `slots` exactly as `Physics.step` does."""
        physics = self._physics
        if self._converges:
            physics.step(slots, substeps)
            guess = self._guess[slots]
        else:  # The solver's answer depends on its first guess, so it must get the same one again.
            physics.step(slots, substeps - 1)
            guess = self._guess[slots].copy()
            physics.step(slots)
        reached = physics.state[slots].copy()
        self._return_to_last_stage(slots)
        self._guess[slots] = guess
        physics.forward(row_numbers(slots, physics.size))
        physics.state[slots] = reached

    def _return_to_last_stage(self, slots: Rows) -> None:
        """Its positions and velocities are gone, but what MuJoCo derived from them is not."""
        place, orientation, axes, centre, motion = (field[slots] for field in self._torso)
        spin, arm = motion[:, :3], place - centre
        swing = spin[:, _NEXT] * arm[:, _LAST] - spin[:, _LAST] * arm[:, _NEXT]
        own_spin = (axes.reshape(-1, 3, 3) * spin[:, :, None]).sum(axis=1)
        angles = self._lengths[slots][:, self._motors] / self._gears
        rates = self._speeds[slots][:, self._motors] / self._gears
        self._qpos[slots] = np.concatenate([place, orientation, angles], axis=1)
        self._qvel[slots] = np.concatenate([motion[:, 3:] + swing, own_spin, rates], axis=1)
