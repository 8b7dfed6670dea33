"""Moves that experts are made of. They keep no memory: each step is decided from what is seen."""

from __future__ import annotations

import numpy as np

from metabench._util.arrays import Bools, Floats
from metabench.sim.tabletop import robot
from metabench.sim.tabletop.state import Seen, distance, length

OPEN, CLOSE = -1.0, 1.0
UP = np.array([0.0, 0.0, 1.0])
FLAT = np.array([1.0, 1.0, 0.0])
"""Multiplying by this drops a vector's height."""
_FIST = np.array(robot.FIST_HALF)
_PUSH_HEIGHT = 0.018  # m; low, so that nothing topples


def move_to(s: Seen, point: Floats, grip: Floats | float = OPEN, speed: float = 1.0) -> Floats:
    """Go straight to `point`, allowing for the hand's lag so that it does not overshoot."""
    heading_for = s.hand + robot.LAG * (s.hand - s.previous.hand)
    move = (point - heading_for) * (0.5 / robot.STRIDE)
    actions = np.empty((len(move), 4))
    actions[:, :3] = move / np.maximum(np.abs(move).max(axis=1, keepdims=True) / speed, 1.0)
    actions[:, 3] = grip
    return actions


def first(*cases: tuple[Bools, Floats], otherwise: Floats) -> Floats:
    """For each slot, the rows of the first case whose condition holds."""
    for condition, rows in reversed(cases):
        otherwise = np.where(condition[:, None], rows, otherwise)
    return otherwise


def apart(a: Floats, b: Floats) -> Floats:
    """The distance between points as seen from above."""
    return length((a - b)[:, :2])


def direction(vectors: Floats) -> Floats:
    return vectors / (length(vectors)[:, None] + 1e-9)


def descend_on(
    s: Seen, point: Floats, grip: Floats | float = OPEN, clearance: float = 0.07, aim: float = 0.01
) -> Floats:
    """Come down on `point` from above, staying `clearance` over it until within about `aim`."""
    off = apart(s.hand, point)
    hover = point + UP * (clearance * ((off - aim) / aim).clip(0.0, 1.0))[:, None]
    too_low = (off > 3 * aim) & (s.hand[:, 2] < point[:, 2] + 0.7 * clearance)
    return move_to(s, first((too_low, s.hand * FLAT + hover * UP), otherwise=hover), grip)


def holding(s: Seen, width: float = 0.04) -> Bools:
    """Whether the fingers have closed on the object, which is `width` across where it is held."""
    gap = s.opening * (2 * robot.FINGER_TRAVEL)
    # An object whose size was randomized stops the fingers sooner.
    stopped = (np.abs(s.opening - s.previous.opening) < 0.004) & (s.opening < 0.9)
    closed = (gap < width + 0.006) | stopped
    return (distance(s.hand, s.object) < 0.03) & closed & (gap > width / 2)


def pick_up(s: Seen) -> Floats:
    """Come down around the object, then close on it."""
    return descend_on(s, s.object, np.where(distance(s.hand, s.object) < 0.015, CLOSE, OPEN))


def carry(s: Seen, to: Floats, width: float = 0.04) -> Floats:
    """Pick the object up, and bring it in a straight line `to` a point."""
    bring = move_to(s, to + (s.hand - s.object), CLOSE)
    return first((holding(s, width), bring), otherwise=pick_up(s))


def shove(gap: Floats, way: Floats, moved: Floats, speed: float) -> tuple[Bools, Floats]:
    """Whether a pusher is behind its object, and the actions that drive that along `way`.

    `gap` leads from the pusher to where it should touch, and `moved` is the object's last step.
    """
    ahead = direction(way)
    behind = (gap * ahead).sum(axis=1)
    aside = gap - behind[:, None] * ahead
    # Struck hard, the object tumbles; steered hard, it sticks to the pusher and is dragged aside.
    gentle = 0.25 + (moved * ahead).sum(axis=1).clip(0.0) / robot.STRIDE + 10.0 * behind.clip(0.0)
    pace = np.minimum(gentle, speed * np.minimum(length(way) / 0.1, 1.0))
    actions = np.full((len(gap), 4), CLOSE)
    actions[:, :3] = ahead * pace[:, None] + aside * np.array([15.0, 15.0, 40.0])
    return (length(aside[:, :2]) < 0.02) & (behind > -0.02) & (gap[:, 2] > -0.02), actions


def push(s: Seen, to: Floats, radius: float, speed: float = 0.7, clearance: float = 0.07) -> Floats:
    """Get behind a round object with closed fingers, and push it along the table `to` a point."""
    way, centre = (to - s.object) * FLAT, s.object * FLAT + UP * _PUSH_HEIGHT
    ahead, outward = direction(way), direction((s.hand - s.object) * FLAT)
    contact = centre - ahead * (radius + _FIST)
    # Rising beside the object would flip it, so a hand that is down walks around it instead.
    beside = (s.hand[:, 2] < _PUSH_HEIGHT + 0.02) & ((outward * ahead).sum(axis=1) < 0.5)
    around = centre + direction(outward - 2.0 * ahead) * (radius + 0.02 + _FIST)
    return first(
        (length(way) < 0.02, move_to(s, s.hand, CLOSE)),
        shove(contact - s.hand, way, s.object - s.previous.object, speed),
        (beside, move_to(s, around, CLOSE)),
        otherwise=descend_on(s, contact - ahead * 0.016, CLOSE, clearance),
    )
