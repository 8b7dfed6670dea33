"""The base of the locomotion families."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Bools, Floats
from metabench.sim.locomotion.robots import LIMITS, UNBOUNDED, Robot
from metabench.sim.physics import PHYSICS_PARAMETERS
from metabench.tasks.family import BaseFamily, Settings, Simulator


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
    render_modes = ("rgb_array", "depth_array")
    cameras = ("track", "overview")

    def __init__(self) -> None:
        robot = self.robot
        parts = [(part.name, part.stop - part.start, part.bound) for part in robot.readings]
        names, sizes, bounds = zip(*parts, ("goal", self.goal_size, UNBOUNDED), strict=True)
        ends = np.cumsum(sizes).tolist()
        high = np.repeat(bounds, sizes).astype(np.float32)
        self.observation_parts = {
            name: slice(end - size, end) for name, size, end in zip(names, sizes, ends, strict=True)
        }
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-robot.action_bound, robot.action_bound, (robot.motors,))
        self.render_fps = 1 / robot.period
        self.parameters = dict(PHYSICS_PARAMETERS) | {
            name: replace(PHYSICS_PARAMETERS[name], low=low, high=high)
            for name, (low, high) in LIMITS[robot.file].items()
        }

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
        from metabench.sim.locomotion.simulator import LocomotionSimulator

        return LocomotionSimulator(self, settings)
