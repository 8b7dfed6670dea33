"""A light ball, a cup, and a hidden wind that blows between them."""

from __future__ import annotations

import functools

import numpy as np

from metabench.families.puzzles.common import CENTRE, SHAPING, Array, Arrays, fullest_window
from metabench.tabletop import (
    CLOSE,
    OPEN,
    Fixture,
    Loose,
    Puzzle,
    Scene,
    Seen,
    State,
    box,
    frame,
    lamp,
    length,
    move_to,
    near,
    region,
    sphere,
    wire,
)
from metabench.tasks.distributions import Uniform
from metabench.tasks.registry import register

RADIUS, MASS, DRAG = 0.015, 0.02, 8.0  # m, kg, 1/s
WEIGHT = MASS * 9.81  # N
HEIGHT = 0.34  # m; the hand's
WIND_TOP, WIND_BOTTOM = 0.29, 0.075  # m; the ball feels the wind between these heights
STRONGEST = 0.7
"""The wind's force along each axis, at most, as a share of the ball's weight."""
CUP, WALL, RIM = 0.033, 0.004, 0.055  # m; half its opening, its thickness, its height
MIDDLE = (0.0, CENTRE)


@functools.cache
def _drifts() -> tuple[Array, Array]:
    """Heights of a ball that was let go at rest, rising, and how far a wind of 1 has moved it there."""
    place, velocity, path, step = np.array([HEIGHT, 0.0]), np.zeros(2), [], 0.0125
    while place[0] > 0:
        pull = 9.81 * np.array([-1.0, place[0] < WIND_TOP])
        velocity = (velocity + step * pull) / (1 + step * DRAG)
        path.append(place := place + step * velocity)
    heights, drifts = np.array(path[::-1]).T
    return heights, drifts


def _drift(height: Array | float) -> Array:
    return np.asarray(np.interp(height, *_drifts()))


_CORNERS = [(x, CENTRE + y) for x, y in ((-0.2, -0.2), (0.2, -0.2), (0.2, 0.2), (-0.2, 0.2))]
_CAGE = [
    *wire([(*corner, WIND_TOP) for corner in (*_CORNERS, _CORNERS[0])], 0.002, "glass"),
    *(geom for c in _CORNERS for geom in wire([(*c, 0.0), (*c, WIND_TOP)], 0.002, "glass")),
]
_CUP = [
    *frame((CUP, CUP), WALL, RIM / 2, (*MIDDLE, RIM / 2), "blue"),
    lamp(box((CUP + 0.02, CUP + 0.02, 0.002), (*MIDDLE, 0.0), "white"), 0),
]


@register("windy-drop-v1")
class WindyDrop(Puzzle):
    """Drop the ball into the cup, through a hidden wind."""

    scene = Scene(
        Loose(
            [sphere(RADIUS, material="orange")],
            mass=MASS,
            rolling_drag=DRAG * MASS,
            friction=1.0,
            held=True,
        ),
        Fixture([*_CUP, *_CAGE], None),
        goal_marker=False,
        view=region((-0.18, 0.18), (0.54, 0.9), (0.0, 0.48)),
    )
    task_space = {"wind": Uniform([-STRONGEST] * 2, [STRONGEST] * 2)}
    hand_start = region(x=(-0.02, 0.02), y=(CENTRE - 0.02, CENTRE + 0.02), z=HEIGHT)
    workspace = region(x=(-0.13, 0.13), y=(CENTRE - 0.13, CENTRE + 0.13), z=HEIGHT)
    start_opening = RADIUS / 0.045
    horizon = 18
    trial_episodes = 3

    def goal(self, task: Arrays) -> Array:
        return np.pad(task["wind"], ((0, 0), (0, 1)))

    def start(self, task: Arrays, draws: object) -> Arrays:
        count = len(task["wind"])
        forces = np.zeros((count, self.min_objects, 3))
        return {**self.blank(count), "forces": forces, "due": np.full(count, WIND_TOP)}

    def update(self, s: State) -> Arrays:
        """The ball passes three heights: into the wind, out of it, and below the rim."""
        if not (now := s.object[:, 2] < s.due).any():
            return {}
        entered, left = now & (s.due == WIND_TOP), now & (s.due == WIND_BOTTOM)
        landed, forces, lamps = now & ~entered & ~left, s.forces.copy(), s.lamps.copy()
        forces[entered, 0], forces[left, 0] = WEIGHT * s.goal[entered], 0.0
        lamps[landed, 0] = np.where(np.abs(s.object[landed, :2] - MIDDLE).max(axis=1) < CUP, 1, -1)
        due = np.select([entered, left, landed], [WIND_BOTTOM, RIM - RADIUS, -np.inf], s.due)
        outcome = {"lamps": lamps, "solved": lamps[:, 0] > 0}
        return {"committed": s.committed | now, "forces": forces, "due": due, **outcome}

    @staticmethod
    def reward(s: State) -> Array:
        fallen = ((HEIGHT - s.object[:, 2]) / (HEIGHT - RIM)).clip(0.0, 1.0)
        return np.asarray(SHAPING * fallen * near(length(s.object[:, :2] - MIDDLE), CUP, 0.05))

    def attempt(self, s: Seen, guess: Array) -> Array:
        upwind = (*MIDDLE, HEIGHT) - guess * _drift(RIM + RADIUS)
        there = length(s.hand - upwind) < 0.012
        return move_to(s, upwind, np.where(there, OPEN, CLOSE))

    def first_guess(self, count: int) -> dict[str, Array]:
        return {"guess": np.zeros((count, 3))}

    def revise(self, memory: Arrays, s: Seen) -> Arrays:
        """The wind shows in how far the falling ball is from under the hand."""
        z = s.object[:, 2]
        falling = (z > WIND_BOTTOM) & (z < WIND_TOP - 0.1)
        wind = (s.object - s.hand) * (1.0, 1.0, 0.0) / np.maximum(_drift(z), 0.01)[:, None]
        return {
            "guess": np.where(falling[:, None], wind.clip(-STRONGEST, STRONGEST), memory["guess"])
        }

    def floor(self, task: Arrays) -> float:
        """A ball whose centre comes down outside the cup's walls cannot fall in."""
        return fullest_window(task["wind"] * _drift(RIM + RADIUS), 2 * (CUP + WALL))
