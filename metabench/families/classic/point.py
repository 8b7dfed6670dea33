"""A point that moves in the plane."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Array, Bools, Floats
from metabench.families.classic import canvas
from metabench.tasks.array_family import Family, FamilyArrays
from metabench.tasks.distributions import ROUNDING, Distribution, Uniform
from metabench.tasks.family import Outcome, Params, View
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import register

STRIDE = 0.1
"""How far an action of 1 moves the point."""
ARENA = 100.0
"""The point stays within this distance on each axis, which takes 1,000 steps to reach."""
START = Uniform((-0.1, -0.1), (0.1, 0.1))
"""Where the point starts under `random_init`."""


@dataclass(frozen=True)
class HalfCircle(Distribution):
    """Uniform on the upper half of the unit circle."""

    shape = (2,)

    def quantile(self, u: Floats) -> Floats:
        angle = np.pi * u[:, 0]
        return np.stack([np.cos(angle), np.sin(angle)], axis=1)

    def contains(self, values: Floats) -> Bools:
        x, y = values.T
        return np.asarray((np.abs(np.hypot(x, y) - 1) <= ROUNDING) & (y >= -ROUNDING))


class _Point(Family):
    action_space = spaces.Box(-1.0, 1.0, (2,))
    observation_space = spaces.Box(-ARENA, ARENA, (4,))
    observation_parts = {"position": slice(0, 2), "goal": slice(2, 4)}
    render_modes = ("rgb_array",)

    tolerance: float
    reach: float
    """Goals lie within this distance of the origin on each axis."""

    def start(self, task: Params, draws: Draws | None) -> FamilyArrays:
        origin = np.zeros_like(task["goal"])
        return {"position": origin if draws is None else START.sample(draws, "position")}

    def _move(self, state: FamilyArrays, actions: Array) -> Floats:
        """Move the points, and return their distances from the goal on each axis, `(2, n)`."""
        moved = state["position"] + STRIDE * actions.astype(float)
        state["position"] = moved.clip(-ARENA, ARENA)
        return np.asarray(np.abs(state["position"] - state["goal"]).T)

    def observe(self, state: FamilyArrays) -> Array:
        return np.concatenate([state["position"], state["goal"]], axis=1)

    def expert(self, obs: Array, task: Params) -> Array:
        return np.asarray(((task["goal"] - obs[:, :2]) / STRIDE).clip(-1.0, 1.0))

    def render(self, state: FamilyArrays, view: View) -> Array:
        # The view widens when the point strays, so that it is always in the picture.
        edge = max(1.3 * self.reach, 1.1 * np.abs(state["position"]).max())
        picture = canvas.Canvas(view, (-edge, -edge), (edge, edge))
        self._draw_goal_space(picture)
        picture.disc((0, 0), 0.015 * edge, canvas.MARK)
        if view.show_goal:
            picture.disc(state["goal"], max(self.tolerance, 0.05 * edge), canvas.GOAL)
        picture.disc(state["position"], 0.035 * edge, canvas.AGENT)
        return picture.pixels

    def _draw_goal_space(self, picture: canvas.Canvas) -> None:
        picture.box((-self.reach, -self.reach), (self.reach, self.reach), canvas.GROUND)


@register("point-nav-v1")
class PointNav(_Point):
    """Walk from the origin to a goal in the unit square, as in the MAML paper."""

    horizon = 100
    reach = 0.5
    task_space = {"goal": Uniform((-reach, -reach), (reach, reach))}
    tolerance = 0.01

    def step(self, state: FamilyArrays, actions: Array, draws: Draws) -> Outcome:
        x, y = self._move(state, actions)
        arrived = np.maximum(x, y) < self.tolerance
        return Outcome(-np.sqrt(x * x + y * y), success=arrived, terminated=arrived)


@register("point-sparse-v1")
class PointSparse(_Point):
    """Find a goal on the unit half circle that pays only nearby, as in the PEARL paper."""

    horizon = 20
    reach = 1.0
    task_space = {"goal": HalfCircle()}
    tolerance = 0.2

    def step(self, state: FamilyArrays, actions: Array, draws: Draws) -> Outcome:
        x, y = self._move(state, actions)
        distance = np.sqrt(x * x + y * y)
        near = distance <= self.tolerance
        return Outcome(np.where(near, 1 - distance, 0.0), success=near)

    def _draw_goal_space(self, picture: canvas.Canvas) -> None:
        on_circle = np.abs(np.hypot(picture.x, picture.y) - 1) < 0.03
        picture.pixels[on_circle & (picture.y >= 0)] = canvas.GROUND
