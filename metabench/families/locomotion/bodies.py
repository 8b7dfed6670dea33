"""Families whose tasks change the robot's body, and leave the reward alone."""

from __future__ import annotations

import numpy as np

from metabench._util.arrays import Bools, Floats
from metabench.sim.locomotion.family import Locomotion, Stride
from metabench.sim.locomotion.robots import HOPPER, WALKER
from metabench.tasks.distributions import LogUniform
from metabench.tasks.registry import register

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


def _factors(count: int, spread: float) -> LogUniform:
    return LogUniform([1 / spread] * count, [spread] * count)
