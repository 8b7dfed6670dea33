"""Families whose tasks change the reward, by a speed, a heading or a place, or the robot's body."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, replace

import numpy as np

from metabench._util.arrays import Bools, Floats
from metabench.sim.locomotion.family import Locomotion, Stride
from metabench.sim.locomotion.robots import ANT, CHEETAH, HOPPER, HUMANOID, WALKER
from metabench.tasks.distributions import ROUNDING, Choice, Distribution, LogUniform, Uniform
from metabench.tasks.family import Params
from metabench.tasks.registry import register

_UP = np.array([0.0, 0.0, 1.0])
_ARROW_HEIGHT = 0.6  # m above the torso


@dataclass(frozen=True)
class Disc(Distribution):
    """Uniform in a disc around the origin.

    Concentric squares of quantiles map to concentric circles (Shirley and Chiu, 1997), so that
    under `shift="extrapolate"` training goals are near and test goals are far.
    """

    radius: float
    shape = (2,)

    def quantile(self, u: Floats) -> Floats:
        x, y = 2 * u.T - 1
        wide = np.abs(x) > np.abs(y)
        far, near = np.where(wide, x, y), np.where(wide, y, x)
        angle = np.pi / 4 * near / np.where(far == 0, 1, far)
        point = self.radius * far[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
        return np.asarray(np.where(wide[:, None], point, point[:, ::-1]))

    def contains(self, values: Floats) -> Bools:
        return np.asarray(np.hypot(*values.T) <= self.radius + ROUNDING)


class _Directed(Locomotion):
    """A family whose goal is a vector along the ground."""

    def arrow(self, goal: Floats, torso: Floats) -> tuple[Floats, Floats]:
        middle, half = torso + _ARROW_HEIGHT * _UP, np.pad(goal, (0, 3 - len(goal))) / 2
        return middle - half, middle + half


class _Headed(_Directed):
    """A family whose task is an angle. The goal is its unit vector, which has no seam at 2π."""

    task_space = {"heading": Uniform(0.0, 2 * math.pi)}

    def goal(self, task: Params) -> Floats:
        return np.stack([np.cos(task["heading"]), np.sin(task["heading"])], axis=1)


@register("cheetah-vel-v1")
class CheetahVel(_Directed):
    """Run at a target speed, as in the MAML and PEARL papers."""

    robot = CHEETAH
    task_space = {"speed": Uniform(0.0, 3.0)}  # m/s

    def reward(self, s: Stride) -> Floats:
        error: Floats = np.abs(s.velocity[:, 0] - s.goal[:, 0])
        return -error - 0.05 * s.effort

    def arrow(self, goal: Floats, torso: Floats) -> tuple[Floats, Floats]:
        return super().arrow(goal / 2, torso)


@register("cheetah-dir-v1")
class CheetahDir(_Directed):
    """Run forward or backward, as in the MAML and PEARL papers."""

    robot = CHEETAH
    task_space = {"direction": Choice((1.0, -1.0))}

    def reward(self, s: Stride) -> Floats:
        return _progress(s) - 0.05 * s.effort


@register("ant-dir-v1")
class AntDir(_Headed):
    """Walk along a heading without toppling, as in the PEARL paper."""

    robot = ANT

    def reward(self, s: Stride) -> Floats:
        return _progress(s) + 1 - 0.5 * s.effort - _ant_contact_cost(s)

    def fallen(self, s: Stride) -> Bools:
        return _height_outside(s, 0.2, 1.0)


@register("ant-goal-v1")
class AntGoal(Locomotion):
    """Walk to a point on the ground, as in the PEARL paper."""

    # Unlike the others, this robot has to know where it is.
    robot = dataclasses.replace(
        ANT, readings=(ANT.readings[0]._replace(start=0), *ANT.readings[1:])
    )
    task_space = {"goal": Disc(3.0)}  # m
    cameras = ("overview", "track")

    def reward(self, s: Stride) -> Floats:
        distance: Floats = np.abs(s.place - s.goal).sum(axis=1)
        return -distance - 0.1 * s.effort - _ant_contact_cost(s)

    def arrow(self, goal: Floats, torso: Floats) -> tuple[Floats, Floats]:
        spot = np.append(goal, 0.0)
        return spot + 1.2 * _UP, spot


@register("humanoid-dir-v1")
class HumanoidDir(_Headed):
    """Run along a heading on two legs, as in the PEARL paper."""

    robot = HUMANOID

    def reward(self, s: Stride) -> Floats:
        # The paper divides a whole step's progress by the length of one substep.
        pace = _progress(s) * self.robot.substeps
        impact = np.minimum(5e-7 * np.square(s.contact_forces).sum(axis=1), 10.0)
        return np.asarray(0.25 * pace + 5 - 0.1 * s.effort - impact)

    def fallen(self, s: Stride) -> Bools:
        return _height_outside(s, 1.0, 2.0)


def _progress(s: Stride) -> Floats:
    return np.asarray((s.velocity * s.goal).sum(axis=1))


def _ant_contact_cost(s: Stride) -> Floats:
    return np.asarray(5e-4 * np.minimum(np.square(s.contact_forces), 1.0).sum(axis=1))


def _height_outside(s: Stride, low: float, high: float) -> Bools:
    return (s.qpos[:, 2] < low) | (s.qpos[:, 2] > high)


SPREAD = 1.5**3
"""Masses, inertias and frictions are multiplied or divided by up to this."""
DAMPING_SPREAD = 1.3**3

_ROOT_JOINTS = 3


class _Rebuilt(Locomotion):
    """A planar robot, which has a body on each motor besides its torso, and a geom on each body."""

    def __init__(self) -> None:
        bodies = self.robot.motors + 1
        self.task_space = {
            "body_mass": _factors(bodies, SPREAD),
            "body_inertia": _factors(bodies, SPREAD),
            "geom_friction": _factors(1 + bodies, SPREAD),  # The floor comes first.
            "dof_damping": _factors(self.robot.motors, DAMPING_SPREAD),
        }
        super().__init__()

    def model_factors(self, goal: Floats) -> dict[str, Floats]:
        ends = np.cumsum([factors.shape[0] for factors in self.task_space.values()])
        mass, inertia, friction, damping = np.split(goal, ends[:-1], axis=1)
        # The world's body has no mass to change, and the root's joints have no damping.
        world, root = np.ones((len(goal), 1)), np.ones((len(goal), _ROOT_JOINTS))
        return {
            "body_mass": np.hstack([world, mass]),
            "body_inertia": np.hstack([world, inertia])[:, :, None],
            "geom_friction": friction[:, :, None],
            "dof_damping": np.hstack([root, damping]),
        }

    def reward(self, s: Stride) -> Floats:
        return s.velocity[:, 0] + 1 - 0.001 * s.effort


@register("walker-params-v1")
class WalkerParams(_Rebuilt):
    """Walk forward with unknown masses, frictions and dampings, as in the PEARL paper."""

    robot = WALKER

    def fallen(self, s: Stride) -> Bools:
        height, pitch = s.qpos[:, 1], s.qpos[:, 2]
        return (height <= 0.8) | (height >= 2.0) | (np.abs(pitch) >= 1.0)


@register("hopper-params-v1")
class HopperParams(_Rebuilt):
    """Hop forward with unknown masses, frictions and dampings."""

    robot = HOPPER

    def fallen(self, s: Stride) -> Bools:
        height, pitch = s.qpos[:, 1], s.qpos[:, 2]
        wild: Bools = np.abs(np.hstack([s.qpos[:, 2:], s.qvel])).max(axis=1) >= 100
        return (height <= 0.7) | (np.abs(pitch) >= 0.2) | wild


@register("walker-params-v1.1")
class WalkerParams16ms(WalkerParams):
    """Walk forward with unknown masses, frictions and dampings. An action lasts the papers' 16 ms."""

    robot = replace(WALKER, substeps=8)

    def __init__(self) -> None:
        super().__init__()
        # A lighter walker kicks its feet through the floor before its fall ends the episode.
        self.parameters = {**self.parameters, "mass": replace(self.parameters["mass"], low=0.1)}


@register("hopper-params-v1.1")
class HopperParams16ms(HopperParams):
    """Hop forward with unknown masses, frictions and dampings. An action lasts the papers' 16 ms."""

    robot = replace(HOPPER, substeps=8)


def _factors(count: int, spread: float) -> LogUniform:
    return LogUniform([1 / spread] * count, [spread] * count)
