"""The base of the tabletop families."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Mapping

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Array, Bools, Floats
from metabench.sim.physics import PHYSICS_PARAMETERS
from metabench.sim.tabletop import mjcf, robot
from metabench.sim.tabletop.scene import Scene, region
from metabench.sim.tabletop.state import FRAME, OBSERVATION_PARTS, Fit, Seen, State
from metabench.tasks.distributions import Uniform
from metabench.tasks.family import BaseFamily, Parameter, Params, Settings, Simulator

EXTENT = 3.0  # m; a pinched object can fly off, and is then observed at this bound

_POSE = [EXTENT] * 3 + [1.0] * 4
_HIGH = np.array([EXTENT] * 3 + [1.0] + _POSE * 2, np.float32)
_LOW = np.where(np.arange(FRAME) == 3, 0, -_HIGH)
_SCALE = Parameter("multiplier of the free objects' size", 1.0, low=0.1, high=3.0)


class Tabletop(BaseFamily):
    """A gripper, a `scene`, and something to achieve in it.

    `reward` and `success` are static, so that a mixed batch calls each function once, for all the
    families that share it.
    """

    scene: Scene
    tolerance: float = 0.05  # m
    fit: Fit = Fit()
    hand_start: Uniform = region(x=(-0.05, 0.05), y=(0.55, 0.65), z=(0.17, 0.23))
    """The hand starts in the middle of this region or, under `random_init`, anywhere in it."""

    horizon = 200
    action_space = spaces.Box(-1.0, 1.0, (4,))
    observation_space = spaces.Box(
        np.concatenate([_LOW, _LOW, _LOW[:3]]), np.concatenate([_HIGH, _HIGH, _HIGH[:3]])
    )
    observation_parts = OBSERVATION_PARTS
    render_modes = ("rgb_array", "depth_array")
    cameras = mjcf.CAMERAS
    render_fps = 1 / robot.TIMESTEP

    @property
    def parameters(self) -> Mapping[str, Parameter]:  # type: ignore[override]
        return {**PHYSICS_PARAMETERS, "scale": _SCALE} if self.scene.loose else PHYSICS_PARAMETERS

    @staticmethod
    @abstractmethod
    def reward(s: State) -> Floats:
        """How near each slot is to success, from 0 to 1."""

    @staticmethod
    def success(s: State) -> Bools:
        """Whether each slot is solved. By default: the object is at the goal."""
        return s.way_left < s.tolerance

    @abstractmethod
    def solve(self, s: Seen) -> Floats:
        """The expert's actions `(n, 4)`."""

    def expert(self, obs: Array, task: Params) -> Array:
        row = np.concatenate([obs[:, : 2 * FRAME], self.goal(task)], axis=1, dtype=float)
        return self.solve(Seen(row)).clip(-1.0, 1.0)

    @property
    def simulator_key(self) -> Hashable:
        return Tabletop

    def simulator(self, settings: Settings) -> Simulator:
        from metabench.sim.tabletop.simulator import TabletopSimulator

        return TabletopSimulator(settings)
