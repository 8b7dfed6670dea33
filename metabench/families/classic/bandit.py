"""The multi-armed bandit of the RL² paper (Duan et al., 2016)."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from metabench import arguments
from metabench.arrays import Array
from metabench.draws.distributions import Uniform
from metabench.draws.keyed import Draws
from metabench.families.base import Outcome, Params
from metabench.families.family import Family, State
from metabench.families.registry import register


@register("bandit-v1")
class Bandit(Family):
    """Pull arms that pay 1 with unknown odds. A pull of the best arm is a success."""

    def __init__(self, arms: int = 5, pulls: int = 100) -> None:
        arms = arguments.integer("arms", arms, minimum=2)
        self.horizon = arguments.integer("pulls", pulls)
        self.task_space = {"odds": Uniform([0.0] * arms, [1.0] * arms)}
        self.action_space = spaces.Discrete(arms)
        self.observation_space = spaces.Box(0.0, 1.0, (arms,))
        self.observation_parts = {"goal": slice(0, arms)}

    def start(self, task: Params, draws: Draws | None) -> State:
        return {}

    def step(self, state: State, actions: Array, draws: Draws) -> Outcome:
        odds = state["odds"][np.arange(len(actions)), actions]
        paid = draws.uniform("payout") < odds
        return Outcome(paid.astype(float), success=odds == state["odds"].max(axis=1))

    def observe(self, state: State) -> Array:
        return state["odds"]

    def expert(self, obs: Array, task: Params) -> Array:
        return np.asarray(task["odds"].argmax(axis=1))
