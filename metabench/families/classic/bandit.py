"""The multi-armed bandit of the RL² paper (Duan et al., 2016)."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from metabench._util import arguments
from metabench._util.arrays import Array
from metabench.families.classic import canvas
from metabench.tasks.distributions import Uniform
from metabench.tasks.family import Family, Outcome, Params, State, View
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import register

MAX_ARMS = 100_000


@register("bandit-v1")
class Bandit(Family):
    """Pull arms that pay 1 with unknown odds. A pull of the best arm is a success."""

    render_modes = ("rgb_array",)

    def __init__(self, arms: int = 5, pulls: int = 100) -> None:
        arms = arguments.integer("arms", arms, minimum=2, maximum=MAX_ARMS)
        self.horizon = arguments.integer("pulls", pulls)
        self.task_space = {"odds": Uniform([0.0] * arms, [1.0] * arms)}
        self.action_space = spaces.Discrete(arms)
        self.observation_space = spaces.Box(0.0, 1.0, (arms,))
        self.observation_parts = {"goal": slice(0, arms)}

    def start(self, task: Params, draws: Draws | None) -> State:
        count = len(task["odds"])  # The last pull is kept only for pictures.
        return {"pulled": np.full(count, -1), "paid": np.zeros(count, bool)}

    def step(self, state: State, actions: Array, draws: Draws) -> Outcome:
        odds = state["odds"][np.arange(len(actions)), actions]
        paid = draws.uniform("payout") < odds
        state["pulled"], state["paid"] = actions, paid
        return Outcome(paid.astype(float), success=odds == state["odds"].max(axis=1))

    def observe(self, state: State) -> Array:
        return state["odds"]

    def expert(self, obs: Array, task: Params) -> Array:
        return np.asarray(task["odds"].argmax(axis=1))

    def render(self, state: State, view: View) -> Array:
        """A bar for each arm's odds, and a mark under the arm last pulled: blue if it paid."""
        width = 1 / len(state["odds"])
        picture = canvas.Canvas(view, (-0.05, -0.17), (1.05, 1.05))
        for arm, odds in enumerate(state["odds"]):
            left, right = (arm + 0.1) * width, (arm + 0.9) * width
            picture.box((left, 0), (right, 1), canvas.GROUND)
            if view.show_goal:
                picture.box((left, 0), (right, odds), canvas.GOAL)
            if arm == state["pulled"]:
                colour = canvas.AGENT if state["paid"] else canvas.MARK
                picture.box((left, -0.12), (right, -0.04), colour)
        return picture.pixels
