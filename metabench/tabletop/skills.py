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
_MOST_SHARE = 0.7  # of the way, that one action aims to cover; with more, the hand overshoots
_FIST = np.array(robot.FIST_HALF)
_PUSH_HEIGHT = 0.018  # m; low, so that nothing topples


def move_to(s: Seen, point: Floats, grip: Floats | float = OPEN, speed: float = 1.0) -> Floats:
    """Actions `(n, 4)` that go straight to `point` `(n, 3)`, at up to `speed` of the full pace.

    They allow for the hand's lag, so that it does not overshoot. `grip` runs from OPEN to CLOSE.
    """
    heading_for = s.hand + robot.LAG / s.substeps * (s.hand - s.previous.hand)
    share = min(0.5 * s.substeps, _MOST_SHARE)
    move = (point - heading_for) * (share / (robot.STRIDE * s.substeps))
    actions = np.empty((len(move), 4))
    actions[:, :3] = move / np.maximum(np.abs(move).max(axis=1, keepdims=True) / speed, 1.0)
    actions[:, 3] = grip
    return actions


def first(*cases: tuple[Bools, Floats], otherwise: Floats) -> Floats:
    """For each slot, the rows `(n, any)` of the first case whose condition `(n,)` holds."""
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
    """Come down on `point` `(n, 3)`, staying `clearance` over it until within about `aim`."""
    off = apart(s.hand, point)
    hover = point + UP * (clearance * ((off - aim) / aim).clip(0.0, 1.0))[:, None]
    too_low = (off > 3 * aim) & (s.hand[:, 2] < point[:, 2] + 0.7 * clearance)
    return move_to(s, first((too_low, s.hand * FLAT + hover * UP), otherwise=hover), grip)


def holding(s: Seen, width: float = 0.04) -> Bools:
    """Whether `(n,)` the fingers have closed on the object, which is `width` across."""
    gap = s.opening * (2 * robot.FINGER_TRAVEL)
    # An object whose size was randomized stops the fingers sooner.
    stopped = (np.abs(s.opening - s.previous.opening) < 0.004) & (s.opening < 0.9)
    closed = (gap < width + 0.006) | stopped
    return (distance(s.hand, s.object) < 0.03) & closed & (gap > width / 2)


def pick_up(s: Seen) -> Floats:
    """Actions `(n, 4)` that come down around the object, then close on it."""
    return descend_on(s, s.object, np.where(distance(s.hand, s.object) < 0.015, CLOSE, OPEN))


def carry(s: Seen, to: Floats, width: float = 0.04) -> Floats:
    """Pick the object up, and bring it in a straight line `to` a point `(n, 3)`."""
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
    """Get behind a round object with closed fingers, and push it `to` a point `(n, 3)`."""
    way, centre = (to - s.object) * FLAT, s.object * FLAT + UP * _PUSH_HEIGHT
    ahead, outward = direction(way), direction((s.hand - s.object) * FLAT)
    contact = centre - ahead * (radius + _FIST)
    # Rising beside the object would flip it, so a hand that is down walks around it instead.
    beside = (s.hand[:, 2] < _PUSH_HEIGHT + 0.02) & ((outward * ahead).sum(axis=1) < 0.5)
    around = centre + direction(outward - 2.0 * ahead) * (radius + 0.02 + _FIST)
    return first(
        (length(way) < 0.02, move_to(s, s.hand, CLOSE)),
        shove(contact - s.hand, way, (s.object - s.previous.object) / s.substeps, speed),
        (beside, move_to(s, around, CLOSE)),
        otherwise=descend_on(s, contact - ahead * 0.016, CLOSE, clearance),
    )


def drive(s: Seen, move: Floats, radius: float, clearance: float = 0.06) -> Floats:
    """Come down behind a handle of this `radius` with closed fingers, and push it by `move` `(n, 3)`."""
    ahead = direction(move * FLAT)
    contact = s.object - ahead * radius - (3 * ahead).clip(-1.0, 1.0) * robot.FIST_HALF
    behind = (apart(s.hand, contact) < 0.022) & (np.abs(s.hand - contact)[:, 2] < 0.012)
    return first(
        (length(move) < 0.005, move_to(s, s.hand, CLOSE)),
        (behind, move_to(s, contact + move, CLOSE)),
        otherwise=descend_on(s, contact - ahead * 0.012, CLOSE, clearance),
    )


def press(s: Seen, move: Floats, depth: float = 0.0) -> Floats:
    """Set the closed fingertips on a handle whose top is `depth` up, and take it by `move` `(n, 3)`."""
    contact = s.object + UP * (depth + robot.FINGERTIP)
    on_top = (apart(s.hand, contact) < 0.03) & (s.hand[:, 2] < contact[:, 2] + 0.001)
    return first(
        (on_top, move_to(s, contact + move, CLOSE)),
        otherwise=descend_on(s, contact - UP * 0.005, CLOSE, clearance=0.045),
    )
