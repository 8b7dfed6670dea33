"""The tabletop observation, and the view of it that rewards and experts read."""

from __future__ import annotations

import functools
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Seen:
    """What an expert may know: the observation and the goal. Points are `(n, 3)`, in metres."""

    row: Floats

    @property
    def hand(self) -> Floats:
        return self.row[:, 0:3]

    @property
    def opening(self) -> Floats:
        """From 0, closed, to 1, fully open; `(n,)`."""
        return self.row[:, 3]

    @property
    def object(self) -> Floats:
        return self.row[:, 4:7]

    @property
    def object_quaternion(self) -> Floats:
        return self.row[:, 7:11]

    @property
    def second(self) -> Floats:
        """The second object."""
        return self.row[:, 11:14]

    @property
    def previous(self) -> Seen:
        """The hand and the objects one step ago."""
        return Seen(self.row[:, FRAME : 2 * FRAME])

    @property
    def goal(self) -> Floats:
        return self.row[:, GOAL]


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
    def whole_way(self) -> Floats:
        """`way_left` when the episode began."""
        return self.row[:, WHOLE_WAY]

    @property
    def start(self) -> Seen:
        """The hand and the objects when the episode began."""
        return Seen(self.row[:, START])

    @property
    def closing(self) -> Floats:
        """How hard the fingers are told to close, from 0, fully open, to 1; `(n,)`."""
        return self.row[:, CLOSING]

    @property
    def tolerance(self) -> Floats:
        """The `tolerance` of each slot's family, `(n,)`."""
        return self.row[:, TOLERANCE]

    # The `fit` of each slot's family, field by field.

    @property
    def slack(self) -> Floats:
        return self.row[:, FIT.start : FIT.start + 3]

    @property
    def approach(self) -> Floats:
        return self.row[:, FIT.start + 3 : FIT.start + 6]

    @property
    def tip_length(self) -> Floats:
        """`(n, 1)`."""
        return self.row[:, FIT.start + 6 : FIT.start + 7]

    @property
    def may_tilt(self) -> Bools:
        return self.row[:, FIT.start + 7] < 0.5

    @property
    def may_let_go(self) -> Bools:
        return self.row[:, FIT.start + 8] < 0.5
