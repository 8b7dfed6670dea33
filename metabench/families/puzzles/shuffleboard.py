"""A lane whose friction is hidden, beyond a line that the hand cannot cross."""

from __future__ import annotations

import math

import numpy as np

from metabench.families.puzzles.common import SHAPING, Array, Arrays, bulb, fullest_window
from metabench.tabletop import (
    CLOSE,
    Fixture,
    Loose,
    Puzzle,
    Scene,
    Seen,
    State,
    box,
    cylinder,
    decor,
    near,
    region,
)
from metabench.tasks.distributions import LogUniform
from metabench.tasks.registry import register

RADIUS = 0.03  # m; the puck's
START, REACH = 0.5, 0.62  # m along y: the puck, and the furthest that the hand goes
LINE = REACH + 0.055  # m; once its centre is past this, the puck is out of reach
SLIDE, ZONE = 0.2, 0.02  # m from the line to the zone's middle, and half the zone's length
END = 1.12  # m
FRICTION = 0.07
"""Before the line. Beyond it, the task's "lane" multiplies this."""
_DECELERATION = FRICTION * 9.81  # m/s²
_TOP_SPEED, _DECISION = 0.8, 0.0625  # m/s, s


def _paint(y: float, half_length: float, material: str, layer: int = 2) -> Fixture:
    return Fixture(decor(box((0.08, half_length, 0.0003 * layer), (0.0, y, 0.0), material)), None)


_RAILS = decor(
    *(box((0.008, 0.35, 0.008), (x, END - 0.33, 0.008), "dark-wood") for x in (-0.088, 0.088))
)
_STOP = box((0.096, 0.02, 0.02), (0.0, END + 0.02, 0.02), "dark-wood")


@register("shuffleboard-v1")
class Shuffleboard(Puzzle):
    """Shove the puck once, so that it stops in the zone. The lane's friction is hidden."""

    scene = Scene(
        Loose(
            [cylinder(RADIUS, 0.012, material="blue")],
            None,
            (0.0, START, 0.012),
            (0.0, 0.003, 0.0),
            friction=FRICTION,
        ),
        Fixture([*_RAILS, _STOP, *bulb(0, 0.13, LINE + SLIDE, 0.0)], None),
        _paint((LINE + END) / 2, (END - LINE) / 2, "white", layer=1),
        _paint(LINE, 0.004, "red"),
        _paint(LINE + SLIDE, ZONE, "yellow"),
        goal_marker=False,
        view=region((-0.1, 0.1), (0.38, 1.08), (0.0, 0.14)),
    )
    task_space = {"lane": LogUniform(0.5, 1.9)}
    hand_start = region(x=0.0, y=(0.448, 0.454), z=0.018)
    workspace = region(x=0.0, y=(0.44, REACH), z=0.018)
    start_opening = 0.0
    horizon = 30
    trial_episodes = 3

    def goal(self, task: Arrays) -> Array:
        return task["lane"][:, None] * (1.0, 0.0, 0.0)

    def start(self, task: Arrays, draws: object) -> Arrays:
        count = len(task["lane"])
        return {
            **self.blank(count),
            "frictions": np.ones((count, self.min_objects)),
            "last": np.zeros(count),
        }

    def update(self, s: State) -> Arrays:
        y = s.object[:, 1]
        changes = {"last": y}
        if (crossed := (y > LINE) & ~s.committed).any():
            frictions = np.where(crossed[:, None], s.goal[:, :1], s.frictions)
            changes |= {"committed": s.committed | crossed, "frictions": frictions}
        if (stopped := s.committed & (y - s.last < 1e-4) & (s.lamps[:, 0] == 0)).any():
            lamps = s.lamps.copy()
            lamps[stopped, 0] = np.where(np.abs(y[stopped] - LINE - SLIDE) <= ZONE, 1.0, -1.0)
            changes |= {"lamps": lamps, "solved": lamps[:, 0] > 0}
        return changes

    @staticmethod
    def reward(s: State) -> Array:
        return SHAPING * near(np.abs(s.object[:, 1] - LINE - SLIDE), ZONE, 0.05)

    def attempt(self, s: Seen, guess: Array) -> Array:
        coasting = 0.011 + 0.025 * np.sqrt(guess[:, 0])  # m between the hand and the line
        speed = np.sqrt(2 * _DECELERATION * (SLIDE * guess[:, 0] + coasting))
        # Struck hard, the puck would bounce ahead of the hand.
        speed = np.minimum(speed, (s.object - s.previous.object)[:, 1] / _DECISION * 1.3 + 0.2)
        return (speed / _TOP_SPEED)[:, None] * (0.0, 1.0, 0.0, 0.0) + (0.0, 0.0, 0.0, CLOSE)

    def first_guess(self, count: int) -> dict[str, Array]:
        guess = self.goal({"lane": np.ones(count)})
        return {"guess": guess, "first_speed": np.zeros(count), "slid": np.zeros(count)}

    def revise(self, memory: Arrays, s: Seen) -> Arrays:
        """The lane shows in how fast the puck has lost speed since it crossed the line."""
        before, y, slid = s.previous.object[:, 1], s.object[:, 1], memory["slid"]
        speed = (y - before) / _DECISION
        sliding = (before > LINE + 0.01) & (y < END - 0.05) & (speed > 0.1)
        first_speed = np.where(slid > 0, memory["first_speed"], speed)
        lane = (first_speed - speed) / (np.maximum(slid, 1) * _DECISION * _DECELERATION)
        found = self.goal({"lane": lane.clip(0.25, 4.0)})
        guess = np.where((sliding & (slid > 0))[:, None], found, memory["guess"])
        return {"guess": guess, "first_speed": first_speed, "slid": (slid + 1) * sliding}

    def floor(self, task: Arrays) -> float:
        """One shove slides a distance that is inversely proportional to the friction."""
        past = SLIDE - 0.01  # The lane may take hold one physics step, or 1 cm, late.
        return fullest_window(
            np.log(task["lane"])[:, None], math.log((past + ZONE) / (past - ZONE))
        )
