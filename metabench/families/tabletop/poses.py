"""The observed objects' poses, straight from joint coordinates.

MuJoCo's own poses lag a step unless collisions are computed twice. Instead, each observed number is
`offset + slope * q + cosine * cos(w q) + sine * sin(w q)` of one coordinate `q`, where `w` is 1 for a
position and a half for a quaternion. One formula then serves all slots, whatever their families.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from metabench.arrays import Floats, Ints
from metabench.families.tabletop.scene import Fixture, Hinge, Loose, Scene

POSE = 7
"""A position and a quaternion."""

PoseFormula: TypeAlias = Floats
"""`(4, n, 2 * POSE)`: the offsets, slopes, cosines and sines for two objects in each slot."""

_FREQUENCY = np.tile([1.0] * 3 + [0.5] * 4, 2)


def evaluate(
    formula: Iterable[Floats], q: Floats, hinged: Ints, out: Floats | None = None
) -> Floats:
    """The poses at coordinates `q`, of one object or two. Only the rows `hinged` have sines."""
    offset, slope, cosine, sine = formula
    poses: Floats = np.multiply(slope, q, out=out)
    poses += offset
    if len(hinged):
        angles = q[hinged] * _FREQUENCY[: q.shape[1]]
        poses[hinged] += cosine[hinged] * np.cos(angles) + sine[hinged] * np.sin(angles)
    return poses


def pose_formula(scene: Scene, origins: Sequence[Floats], count: int) -> PoseFormula:
    """The formula for `count` slots whose parts stand at `origins`, each `(count, 3)`."""
    formula = np.zeros((4, count, 2, POSE))
    for place, number in enumerate(scene.observed):
        part = scene.parts[number]
        if isinstance(part, Loose):
            formula[1, :, place] = 1.0
        else:
            formula[:, :, place] = _terms(part)[:, None]
            formula[0, :, place, :3] += origins[number]
    return formula.reshape(4, count, 2 * POSE)


def driving_joints(part: Fixture) -> Ints:
    """Which of a fixture's joints each number of its pose follows, `(POSE,)`."""
    return np.concatenate([np.abs(_axes(part)).argmax(axis=0), np.zeros(4, int)])


def _terms(part: Fixture) -> Floats:
    terms = np.zeros((4, POSE))
    turn, c, s = _turn(part.yaw), math.cos(part.yaw / 2), math.sin(part.yaw / 2)
    moving = part.moving
    if moving is None:
        terms[0] = (*turn @ np.array(part.landmark), c, 0, 0, s)
    elif isinstance(moving.joints[0], Hinge):
        axis, handle = _axes(part)[0], turn @ moving.handle
        along = axis * (axis @ handle)
        x, y, z = np.array(moving.joints[0].axis) / np.linalg.norm(moving.joints[0].axis)
        terms[0, :3] = turn @ moving.pivot + along
        terms[2] = (*(handle - along), c, 0, 0, s)
        terms[3] = (*np.cross(axis, handle), -s * z, c * x - s * y, c * y + s * x, c * z)
    else:
        terms[0] = (*turn @ np.add(moving.pivot, moving.handle), c, 0, 0, s)
        terms[1, :3] = _axes(part)[driving_joints(part)[:3], np.arange(3)]
    return terms


def _axes(part: Fixture) -> Floats:
    """The joints' unit axes in the world, `(joints, 3)`."""
    assert part.moving is not None
    axes = np.array([joint.axis for joint in part.moving.joints], float)
    return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True) @ _turn(part.yaw).T)


def _turn(yaw: float) -> Floats:
    c, s = math.cos(yaw), math.sin(yaw)
    return np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
