"""Tabular tasks: the RL² paper's bandits and random MDPs (Duan et al., 2016), and the VariBAD
paper's gridworld (Zintgraf et al., 2020).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from metabench._util import arguments
from metabench._util.arrays import Array, Bools, Floats, Ints, Rows
from metabench.families.classic import canvas
from metabench.tasks.array_family import ArraySimulator, Family, FamilyArrays
from metabench.tasks.distributions import ROUNDING, Choice, Distribution, Gaussian, Uniform
from metabench.tasks.family import BaseFamily, Outcome, Params, Settings, Simulator, View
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

    def start(self, task: Params, draws: Draws | None) -> FamilyArrays:
        count = len(task["odds"])  # The last pull is kept only for pictures.
        return {"pulled": np.full(count, -1), "paid": np.zeros(count, bool)}

    def step(self, state: FamilyArrays, actions: Array, draws: Draws) -> Outcome:
        odds = state["odds"][np.arange(len(actions)), actions]
        paid = draws.uniform("payout") < odds
        state["pulled"], state["paid"] = actions, paid
        return Outcome(paid.astype(float), success=odds == state["odds"].max(axis=1))

    def observe(self, state: FamilyArrays) -> Array:
        return state["odds"]

    def expert(self, obs: Array, task: Params) -> Array:
        return np.asarray(task["odds"].argmax(axis=1))

    def render(self, state: FamilyArrays, view: View) -> Array:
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

    def start(self, task: Params, draws: Draws | None) -> FamilyArrays:
        first = np.zeros(len(task["rewards"]), np.int64)
        return {"state": first if draws is None else draws.integers("state", STATES)}

    def step(self, state: FamilyArrays, actions: Array, draws: Draws) -> Outcome:
        chosen = (np.arange(len(actions)), state["state"], actions)
        reward = state["rewards"][chosen] + draws.normal("reward")
        ends = state["transitions"][chosen].cumsum(axis=1)
        state["state"] = (ends < draws.uniform("transition")[:, None] * ends[:, -1:]).sum(axis=1)
        state["steps_left"] = state["steps_left"] - 1
        return Outcome(reward)

    def observe(self, state: FamilyArrays) -> Array:
        time_left = np.minimum(state["steps_left"], STEPS)[:, None] / STEPS
        goal = state["goal"].clip(-VALUE_BOUND, VALUE_BOUND)
        return np.concatenate([_ONE_HOT[state["state"]], time_left, goal], axis=1)

    def expert(self, obs: Array, task: Params) -> Array:
        steps_left = (obs[:, STATES] * STEPS).round().astype(int).clip(1, STEPS)
        here = (np.arange(len(obs)), steps_left - 1, obs[:, :STATES].argmax(axis=1))
        return np.asarray(action_values(task)[here].argmax(axis=1))

    def render(self, state: FamilyArrays, view: View) -> Array:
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


SIDE = 5
HOME = 2
"""The side of the corner block that holds the start, and never a goal."""
MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
"""Stay, up, right, down, left."""

_CELLS = [(x, y) for y in range(SIDE) for x in range(SIDE)]
_ONE_HOT_CELLS = np.eye(len(_CELLS), dtype=np.float32)


@register("gridworld-v1")
class Gridworld(Family):
    """Find the one cell of a 5 × 5 grid that pays, and stay on it, as in the VariBAD paper."""

    horizon = 15
    task_space = {"goal": Choice([cell for cell in _CELLS if max(cell) >= HOME])}
    action_space = spaces.Discrete(len(MOVES))
    observation_space = spaces.Box(0.0, np.array([1] * len(_CELLS) + [SIDE - 1] * 2, np.float32))
    observation_parts = {"cell": slice(0, len(_CELLS)), "goal": slice(len(_CELLS), len(_CELLS) + 2)}
    render_modes = ("rgb_array",)
    render_fps = 4

    def start(self, task: Params, draws: Draws | None) -> FamilyArrays:
        corner = np.zeros(task["goal"].shape, np.int64)
        return {"cell": corner if draws is None else draws.integers("cell", HOME, (2,))}

    def step(self, state: FamilyArrays, actions: Array, draws: Draws) -> Outcome:
        state["cell"] = (state["cell"] + MOVES[actions]).clip(0, SIDE - 1)
        found = (state["cell"] == state["goal"].round()).all(axis=1)
        return Outcome(np.where(found, 1.0, -0.1), success=found)

    def observe(self, state: FamilyArrays) -> Array:
        x, y = state["cell"].T
        return np.concatenate([_ONE_HOT_CELLS[y * SIDE + x], state["goal"].round()], axis=1)

    def expert(self, obs: Array, task: Params) -> Array:
        cell = np.array(_CELLS)[obs[:, self.observation_parts["cell"]].argmax(axis=1)]
        distances = np.abs(cell[:, None] + MOVES - task["goal"][:, None]).sum(axis=2)
        return np.asarray(distances.argmin(axis=1))

    def render(self, state: FamilyArrays, view: View) -> Array:
        picture = canvas.Canvas(view, (-0.6, -0.6), (SIDE - 0.4, SIDE - 0.4))
        for cell in np.array(_CELLS):
            picture.box(cell - 0.47, cell + 0.47, canvas.GROUND)
        if view.show_goal:
            picture.box(state["goal"] - 0.47, state["goal"] + 0.47, canvas.GOAL)
        picture.disc(state["cell"], 0.3, canvas.AGENT)
        return picture.pixels
