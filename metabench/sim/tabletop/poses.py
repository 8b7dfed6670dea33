"""Objects' poses from their joints. MuJoCo's own lag a step, unless collisions are computed twice."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from metabench._util.arrays import Floats
from metabench.sim.tabletop.scene import Fixture, Hinge
from metabench.sim.tabletop.state import POSE


class PoseTerms(NamedTuple):
    """A fixture's pose `(POSE,)`, relative to where it stands, as a function of its joints.

    On slides it is `rest + q @ slopes`. On a hinge it is `rest + cosine * cos(a) + sine * sin(a)`,
    where `a` is the hinge's angle for the position, and half of that for the quaternion.
    """

    rest: Floats
    cosine: Floats
    sine: Floats
    slopes: Floats
    """`(3, POSE)`: a row for each slide, and then zeros."""


def pose_terms(fixture: Fixture) -> PoseTerms:
    """The terms for a fixture's handle or, if nothing on it moves, its landmark."""
    terms = PoseTerms(np.zeros(POSE), np.zeros(POSE), np.zeros(POSE), np.zeros((3, POSE)))
    turn, c, s = _rotation(fixture.yaw), math.cos(fixture.yaw / 2), math.sin(fixture.yaw / 2)
    if (moving := fixture.moving) is None:
        terms.rest[:] = (*turn @ np.array(fixture.landmark), c, 0, 0, s)
        return terms
    axes = np.array([joint.axis for joint in moving.joints], float)
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    world_axes = axes @ turn.T
    if isinstance(moving.joints[0], Hinge):
        axis, handle, (x, y, z) = world_axes[0], turn @ moving.handle, axes[0]
        along = axis * (axis @ handle)
        terms.rest[:3] = turn @ moving.pivot + along
        terms.cosine[:] = (*(handle - along), c, 0, 0, s)
        terms.sine[:] = (*np.cross(axis, handle), -s * z, c * x - s * y, c * y + s * x, c * z)
    else:
        terms.rest[:] = (*turn @ np.add(moving.pivot, moving.handle), c, 0, 0, s)
        terms.slopes[: len(axes), :3] = world_axes
    return terms


def _rotation(yaw: float) -> Floats:
    c, s = math.cos(yaw), math.sin(yaw)
    return np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
