"""The scripted hand, which carries out a game policy's tries."""

from __future__ import annotations

import math

import numpy as np

from metabench._util.arrays import Bools, Floats, Ints
from metabench.families.lockbox import rules
from metabench.families.lockbox.scene import KNOB, KNOB_HEIGHT, PITCH, REST, TRAVEL
from metabench.tabletop import CLOSE, Seen, first, move_to

_FINGER, _FINGERTIP = 0.012, 0.015  # m from the hand's position to its fingers' fronts, and tips
_TOUCH = KNOB + _FINGER  # m along y between a knob and a hand that touches it
_MARGIN = 0.004  # m

BEFORE, BEHIND = REST - _TOUCH - _MARGIN, REST + TRAVEL + _TOUCH + _MARGIN  # m along y
ABOVE = KNOB_HEIGHT + KNOB + _FINGERTIP + 2 * _MARGIN  # m
"""Beyond any of these three, the hand is clear of the knobs."""
FRONT, BACK, LOW, TOP = BEFORE - 0.018, BEHIND + 0.018, KNOB_HEIGHT + 0.002, ABOVE + 0.012
"""The limits of the hand."""

_PACE = 0.05  # m that the hand goes in a decision
_OVERSHOOT = 0.05  # m beyond a limit that the hand aims for, to arrive there at full speed
_ABREAST = 0.02  # m along x; it pushes once it is about to be this near to a knob


def is_clear(hand: Floats) -> Bools:
    """Whether `(n,)` the hand is in front of the knobs, behind them, or above them."""
    return (hand[:, 1] < BEFORE) | (hand[:, 1] > BEHIND) | (hand[:, 2] > ABOVE)


def beat(size: rules.Size) -> int:
    """The decisions in which the scripted hand makes any try, from wherever it made the last."""
    return math.ceil(size.parts * PITCH / _PACE) + 4


def carry_out(s: Seen, rows: Ints) -> Floats:
    """Actions `(n, 4)` towards a try of `rows` `(n,)`. With `NO_TRY`, they only clear the knobs.

    The hand travels along the lane in front of the knobs, or for a pull, along the lane behind them.
    """
    slots, (x, y, z) = np.arange(len(rows)), s.hand.T
    wanted, knob = rows != rules.NO_TRY, s.objects[slots, rows]
    pulls = wanted & (np.column_stack([s.thrown, s.lid])[slots, rows] > 0.5)
    bay, side = np.where(wanted, knob[:, 0], x), np.where(pulls, 1.0, -1.0)
    lane = np.where(pulls, BACK, FRONT) + side * _OVERSHOOT
    low, top = LOW - _OVERSHOOT, TOP + _OVERSHOOT

    def go(*target: Floats | float) -> Floats:
        return np.column_stack(np.broadcast_arrays(*target))

    abreast = np.abs(x + 0.5 * (x - s.previous.hand[:, 0]) - bay) < _ABREAST
    poised = wanted & abreast & (z < ABOVE - KNOB) & (side * (y - knob[:, 1]) > KNOB)
    nearest = s.objects[slots, np.abs(s.objects[..., 0] - x[:, None]).argmin(axis=1), 1]
    target = first(
        (poised & (s.ready[:, 0] > 0.5), go(bay, knob[:, 1] - side * _OVERSHOOT, low)),
        (np.where(pulls, y > BEHIND, y < BEFORE), go(bay, lane, low)),
        (z > ABOVE, go(bay, lane, top)),
        (is_clear(s.hand), go(bay, y, top)),
        (side * (y - nearest) > 0, go(x, lane, z)),
        otherwise=go(x, y - side * KNOB, top),  # It lets go first, or friction would hold it down.
    )
    # Each axis is limited on its own, so that a long way along one does not slow the others.
    return move_to(s, target, CLOSE, speed=np.inf).clip(-1.0, 1.0)
