"""The tabletop observation, and the view of it that rewards and experts read."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import cast

import numpy as np

from metabench._util.arrays import Bools, Floats
from metabench.sim.tabletop.scene import ORIGIN, Vector


def length(vectors: Floats) -> Floats:
    """The lengths `(n,)` of vectors `(n, 2)` or `(n, 3)`."""
    squares = (vectors * vectors).T
    total: Floats = squares[0] + squares[1]
    if len(squares) == 3:
        total = total + squares[2]
    return np.sqrt(total)


def distance(a: Floats, b: Floats) -> Floats:
    return length(a - b)


FRAME = 18
"""The numbers that describe one moment: the hand, its opening and two objects."""
GOAL = slice(2 * FRAME, 2 * FRAME + 3)

_FRAME_PARTS = {
    "hand": (0, 4),
    "hand.position": (0, 3),
    "hand.opening": (3, 4),
    "object": (4, 11),
    "object.position": (4, 7),
    "object.quaternion": (7, 11),
    "second_object": (11, 18),
    "second_object.position": (11, 14),
    "second_object.quaternion": (14, 18),
}
OBSERVATION_PARTS = {
    **{name: slice(a, b) for name, (a, b) in _FRAME_PARTS.items()},
    "previous": slice(FRAME, 2 * FRAME),
    **{f"previous.{name}": slice(FRAME + a, FRAME + b) for name, (a, b) in _FRAME_PARTS.items()},
    "goal": GOAL,
}


def _columns(index: int | slice) -> Floats:
    """Declares a property that is a view of these columns of `row`."""
    return cast(Floats, property(lambda self: self.row[:, index]))


@dataclass(frozen=True)
class Seen:
    """What an expert may know: the observation and the goal. Points are `(n, 3)`, in metres."""

    row: Floats

    hand = _columns(OBSERVATION_PARTS["hand.position"])
    opening = _columns(OBSERVATION_PARTS["hand.opening"].start)
    """From 0, closed, to 1, fully open; `(n,)`."""
    object = _columns(OBSERVATION_PARTS["object.position"])
    object_quaternion = _columns(OBSERVATION_PARTS["object.quaternion"])
    second = _columns(OBSERVATION_PARTS["second_object.position"])
    """The second object."""
    goal = _columns(GOAL)

    @property
    def previous(self) -> Seen:
        """The hand and the objects one step ago."""
        return Seen(self.row[:, FRAME : 2 * FRAME])


@dataclass(frozen=True)
class Fit:
    """How an object has to meet its target, for the families whose goal is more than a point."""

    slack: Vector = ORIGIN
    """How far its tip may be from the target along each axis, in metres."""
    approach: Vector = ORIGIN
    """From the target to the point outside all obstacles from which the way in is straight."""
    tip: float = 0.0
    """How far the part that matters is from the object's origin, along its own y axis."""
    upright: bool = False
    held: bool = False

    @property
    def row(self) -> tuple[float, ...]:
        """The numbers that `State` holds."""
        return (*self.slack, *self.approach, self.tip, self.upright, self.held)


CLOSING = GOAL.stop
START = slice(CLOSING + 1, CLOSING + 1 + FRAME)
WHOLE_WAY = START.stop
TOLERANCE = WHOLE_WAY + 1
FIT = slice(TOLERANCE + 1, TOLERANCE + 1 + len(Fit().row))
STATE_SIZE = FIT.stop


class State(Seen):
    """What a reward or a success test may know, at one moment."""

    whole_way = _columns(WHOLE_WAY)
    """`way_left` when the episode began."""
    closing = _columns(CLOSING)
    """How hard the fingers are told to close, from 0, fully open, to 1; `(n,)`."""
    tolerance = _columns(TOLERANCE)
    """The `tolerance` of each slot's family, `(n,)`. The next three are from its `fit`."""
    slack = _columns(slice(FIT.start, FIT.start + 3))
    approach = _columns(slice(FIT.start + 3, FIT.start + 6))
    tip_length = _columns(slice(FIT.start + 6, FIT.start + 7))
    """`(n, 1)`."""

    @property
    def previous(self) -> Seen:
        raise AttributeError("rewards and success tests may not look at the step before")

    @functools.cached_property
    def reach(self) -> Floats:
        """From the hand to the object, `(n,)`."""
        return distance(self.hand, self.object)

    @functools.cached_property
    def way_left(self) -> Floats:
        """From the object to the goal, `(n,)`."""
        return distance(self.object, self.goal)

    @property
    def start(self) -> Seen:
        """The hand and the objects when the episode began."""
        return Seen(self.row[:, START])

    @property
    def may_tilt(self) -> Bools:
        return self.row[:, FIT.start + 7] < 0.5

    @property
    def may_let_go(self) -> Bools:
        return self.row[:, FIT.start + 8] < 0.5
