"""A point that moves in the plane."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from metabench.arrays import Array
from metabench.draws.distributions import Uniform
from metabench.draws.keyed import Draws
from metabench.families.base import Outcome, Params
from metabench.families.family import Family, State
from metabench.families.registry import register

STRIDE = 0.1
"""How far an action of 1 moves the point."""
ARENA = 100.0
"""The point stays within this distance on each axis, which takes 1,000 steps to reach."""
START = Uniform((-0.1, -0.1), (0.1, 0.1))
"""Where the point starts under `random_init`."""


@register("point-nav-v1")
class PointNav(Family):
    """Walk from the origin to a goal in the unit square, as in the MAML paper."""

    horizon = 100
    task_space = {"goal": Uniform((-0.5, -0.5), (0.5, 0.5))}
    action_space = spaces.Box(-1.0, 1.0, (2,))
    observation_space = spaces.Box(-ARENA, ARENA, (4,))
    observation_parts = {"position": slice(0, 2), "goal": slice(2, 4)}
    tolerance = 0.01

    def start(self, task: Params, draws: Draws | None) -> State:
        origin = np.zeros_like(task["goal"])
        return {"position": origin if draws is None else START.sample(draws, "position")}

    def step(self, state: State, actions: Array, draws: Draws) -> Outcome:
        moved = state["position"] + STRIDE * actions.astype(float)
        state["position"] = moved.clip(-ARENA, ARENA)
        x, y = np.abs(state["position"] - state["goal"]).T
        arrived = np.maximum(x, y) < self.tolerance
        return Outcome(-np.sqrt(x * x + y * y), success=arrived, terminated=arrived)

    def observe(self, state: State) -> Array:
        return np.concatenate([state["position"], state["goal"]], axis=1)

    def expert(self, obs: Array, task: Params) -> Array:
        return np.asarray(((task["goal"] - obs[:, :2]) / STRIDE).clip(-1.0, 1.0))
