"""What the families with a jointed fixture have in common."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from metabench._util.arrays import Floats
from metabench.tabletop import (
    Fixture,
    Hinge,
    PoseTerms,
    Seen,
    Tabletop,
    direction,
    drive,
    move_reward,
    pose_terms,
)
from metabench.tasks.family import Params

STEP_AHEAD = 0.025  # m that an expert aims beyond the handle


def starting(fixture: Fixture, at: float, or_up_to: float) -> Fixture:
    """The fixture with its joint starting `at` a value or, under `random_init`, between the two."""
    assert fixture.moving is not None
    (joint,) = fixture.moving.joints
    joint = replace(joint, start=at, random_start=(min(at, or_up_to), max(at, or_up_to)))
    return replace(fixture, moving=replace(fixture.moving, joints=(joint,)))


class Mechanism(Tabletop):
    """A family whose scene begins with a fixture on one joint, to be moved until it is `solved_at`.

    The goal follows from where the fixture stands, which its observed handle gives away. So these
    experts do without the goal, as a learner can.
    """

    solved_at: float
    """The joint's value at the goal, in metres or radians."""
    handle_radius = 0.0
    """Metres from the observed point to where the expert pushes, if it pushes."""
    reward = staticmethod(move_reward)

    def goal(self, task: Params) -> Floats:
        fixture = self.scene.fixtures[0]
        assert fixture.at is not None
        return task[fixture.at] + self._solved_handle

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), self.handle_radius)

    def onward(self, s: Seen) -> Floats:
        """The next small move `(n, 3)` of the handle along its path.

        A hinge's angle is observed, so its move shrinks to nothing at the goal. A slide's goal is
        its stop, and the move keeps leaning on that.
        """
        moving = self.scene.fixtures[0].moving
        assert moving is not None
        (joint,) = moving.joints
        centre, cosine, sine, (slope, *_) = self._terms
        if not isinstance(joint, Hinge):
            lean = STEP_AHEAD if self.solved_at > joint.start else -STEP_AHEAD
            return np.tile(slope[:3] * lean, (len(s.object), 1))
        # The quaternion holds the cosine and sine of half the angle.
        c, h = (_dot(s.object_quaternion, term[3:]) for term in (cosine, sine))
        cos, sin = c * c - h * h, 2 * c * h
        along = direction(cos * sine[:3] - sin * cosine[:3])
        left = self._solved_handle - (centre[:3] + cos * cosine[:3] + sin * sine[:3])
        move: Floats = along * _dot(along, left).clip(-STEP_AHEAD, STEP_AHEAD)
        return move

    @functools.cached_property
    def _terms(self) -> PoseTerms:
        """Relative to the task parameter."""
        fixture = self.scene.fixtures[0]
        terms = pose_terms(fixture)
        terms.rest[:3] += fixture.offset
        return terms

    @functools.cached_property
    def _solved_handle(self) -> Floats:
        """Relative to the task parameter. Rounded, as machines' sines differ in the last bit."""
        (rest, cosine, sine, (slope, *_)), q = self._terms, self.solved_at
        pose: Floats = rest + slope * q + (cosine * np.cos(q) + sine * np.sin(q))
        return pose[:3].round(6)


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray((a * b).sum(axis=1, keepdims=True))
