"""The gridworld of the VariBAD paper (Zintgraf et al., 2020)."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Array
from metabench.families.classic import canvas
from metabench.tasks.distributions import Choice
from metabench.tasks.family import Family, Outcome, Params, State, View
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import register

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

    def start(self, task: Params, draws: Draws | None) -> State:
        corner = np.zeros(task["goal"].shape, np.int64)
        return {"cell": corner if draws is None else draws.integers("cell", HOME, (2,))}

    def step(self, state: State, actions: Array, draws: Draws) -> Outcome:
        state["cell"] = (state["cell"] + MOVES[actions]).clip(0, SIDE - 1)
        found = (state["cell"] == state["goal"].round()).all(axis=1)
        return Outcome(np.where(found, 1.0, -0.1), success=found)

    def observe(self, state: State) -> Array:
        x, y = state["cell"].T
        return np.concatenate([_ONE_HOT_CELLS[y * SIDE + x], state["goal"].round()], axis=1)

    def expert(self, obs: Array, task: Params) -> Array:
        cell = np.array(_CELLS)[obs[:, self.observation_parts["cell"]].argmax(axis=1)]
        distances = np.abs(cell[:, None] + MOVES - task["goal"][:, None]).sum(axis=2)
        return np.asarray(distances.argmin(axis=1))

    def render(self, state: State, view: View) -> Array:
        picture = canvas.Canvas(view, (-0.6, -0.6), (SIDE - 0.4, SIDE - 0.4))
        for cell in np.array(_CELLS):
            picture.box(cell - 0.47, cell + 0.47, canvas.GROUND)
        if view.show_goal:
            picture.box(state["goal"] - 0.47, state["goal"] + 0.47, canvas.GOAL)
        picture.disc(state["cell"], 0.3, canvas.AGENT)
        return picture.pixels
