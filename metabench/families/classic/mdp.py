"""The random tabular MDPs of the RL² paper (Duan et al., 2016)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Array, Bools, Floats, Ints, Rows
from metabench.families.classic import canvas
from metabench.tasks.distributions import ROUNDING, Distribution, Gaussian
from metabench.tasks.family import (
    ArraySimulator,
    BaseFamily,
    Family,
    Outcome,
    Params,
    Settings,
    Simulator,
    State,
    View,
)
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import register

STATES = 10
ACTIONS = 5
STEPS = 10
VALUE_BOUND = 1000.0
"""Observed action values are clipped to this, which no drawn task comes near."""

_ONE_HOT = np.eye(STATES, dtype=np.float32)
_HIGH = np.array([1] * (STATES + 1) + [VALUE_BOUND] * (STATES * ACTIONS), np.float32)


@dataclass(frozen=True)
class FlatDirichlet(Distribution):
    """An array shaped `size`, whose last axis holds probabilities that are uniform on the simplex."""

    size: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size

    def quantile(self, u: Floats) -> Floats:
        return _normalised(-np.log(u))

    def contains(self, values: Floats) -> Bools:
        whole = np.abs(values.sum(axis=-1) - 1) <= self.size[-1] * ROUNDING
        valid = whole & (values >= 0).all(axis=-1)
        return np.asarray(valid.reshape(len(values), -1).all(axis=1))


def action_values(task: Params) -> Floats:
    """The best expected returns `(n, STEPS, STATES, ACTIONS)` with 1, 2, ... steps left."""
    rewards, transitions = task["rewards"], _normalised(task["transitions"])
    values = [rewards]
    for _ in range(STEPS - 1):
        # Not a matrix product, whose rounding could depend on the batch and the machine.
        best = values[-1].max(axis=2)[:, None, None]
        values.append(rewards + (transitions * best).sum(axis=3))
    return np.stack(values, axis=1)


@register("tabular-mdp-v1")
class TabularMdp(Family):
    """Earn the most in a random MDP of 10 states and 5 actions, as in the RL² paper."""

    horizon = STEPS
    task_space = {
        "rewards": Gaussian(np.ones((STATES, ACTIONS)), 1.0),
        "transitions": FlatDirichlet((STATES, ACTIONS, STATES)),
    }
    action_space = spaces.Discrete(ACTIONS)
    observation_space = spaces.Box(np.where(_HIGH > 1, -_HIGH, np.float32(0)), _HIGH)
    observation_parts = {
        "state": slice(0, STATES),
        "time_left": slice(STATES, STATES + 1),
        "goal": slice(STATES + 1, len(_HIGH)),
    }
    has_success = False
    render_modes = ("rgb_array",)
    render_fps = 2

    def goal(self, task: Params) -> Floats:
        """The optimal action values at an episode's start: 50 numbers that depend on all 550."""
        return action_values(task)[:, -1].reshape(-1, STATES * ACTIONS)

    def start(self, task: Params, draws: Draws | None) -> State:
        first = np.zeros(len(task["rewards"]), np.int64)
        return {"state": first if draws is None else draws.integers("state", STATES)}

    def step(self, state: State, actions: Array, draws: Draws) -> Outcome:
        chosen = (np.arange(len(actions)), state["state"], actions)
        reward = state["rewards"][chosen] + draws.normal("reward")
        ends = state["transitions"][chosen].cumsum(axis=1)
        state["state"] = (ends < draws.uniform("transition")[:, None] * ends[:, -1:]).sum(axis=1)
        state["steps_left"] = state["steps_left"] - 1
        return Outcome(reward)

    def observe(self, state: State) -> Array:
        time_left = np.minimum(state["steps_left"], STEPS)[:, None] / STEPS
        goal = state["goal"].clip(-VALUE_BOUND, VALUE_BOUND)
        return np.concatenate([_ONE_HOT[state["state"]], time_left, goal], axis=1)

    def expert(self, obs: Array, task: Params) -> Array:
        steps_left = (obs[:, STATES] * STEPS).round().astype(int).clip(1, STEPS)
        here = (np.arange(len(obs)), steps_left - 1, obs[:, :STATES].argmax(axis=1))
        return np.asarray(action_values(task)[here].argmax(axis=1))

    def render(self, state: State, view: View) -> Array:
        """A row of mean rewards for each state, from the top down, with a dot at the current one."""
        picture = canvas.Canvas(view, (-1.7, 0.3 - STATES), (ACTIONS - 0.3, 0.7))
        richness = ((state["rewards"] + 1) / 4).clip(0, 1) * view.show_goal  # ±2 std.
        for (row, action), share in np.ndenumerate(richness):
            colour = (1 - share) * np.array(canvas.GROUND) + share * np.array(canvas.GOAL)
            picture.box((action - 0.46, -row - 0.46), (action + 0.46, 0.46 - row), colour)
        picture.disc((-1, -int(state["state"])), 0.3, canvas.AGENT)
        return picture.pixels

    def simulator(self, settings: Settings) -> Simulator:
        return _MdpSimulator(self, settings)


class _MdpSimulator(ArraySimulator):
    """Tells the family its horizon, and solves each MDP at an episode's start, not at every step."""

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        steps_left = np.full(len(slots), float(self.settings.horizon))
        known = {**task, "goal": family.goal(task), "steps_left": steps_left}
        return super().start(family, slots, known, draws, parameters)

    def goal(self, slots: Rows) -> Floats:
        return self.state["goal"][slots]


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
