"""Where a MuJoCo model's geoms are, from its joints.

A batch's own poses lag a step, and it simulates a leaner model than the one that is drawn.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from metabench._util.arrays import Array, Floats, Ints
from metabench._util.kernels import inlined, threaded_kernel

_FREE, _SLIDE, _HINGE = 0, 2, 3
"""MuJoCo's joint types."""

_BODY = np.dtype(
    [
        ("parent", np.intp),
        ("mocap", np.intp),
        ("first_joint", np.intp),
        ("joints", np.intp),
        ("position", float, (3,)),
        ("quaternion", float, (4,)),
    ]
)
_JOINT = np.dtype([("type", np.intp), ("address", np.intp), ("axis", float, (3,))])


class Skeleton:
    """A model's bodies. Its joints are free, slides or hinges, each at its body's origin."""

    def __init__(self, model: Any) -> None:
        self._bodies = bodies = np.zeros(model.nbody, _BODY)
        bodies["parent"], bodies["mocap"] = model.body_parentid, model.body_mocapid
        bodies["first_joint"], bodies["joints"] = model.body_jntadr, model.body_jntnum
        bodies["position"], bodies["quaternion"] = model.body_pos, model.body_quat
        self._joints = joints = np.zeros(model.njnt, _JOINT)
        joints["type"], joints["address"] = model.jnt_type, model.jnt_qposadr
        joints["axis"] = model.jnt_axis

    def place(
        self,
        rows: Ints,
        qpos: Floats,
        mocap: Floats,
        bodies: Ints,
        first: int,
        local: Array,
        world: Array,
    ) -> None:
        """Move the geoms from `first` on out of the frames of their `bodies`, for some `rows`.

        Args:
            local, world: `GEOM` records `(rows, geoms)`. Only poses are written.
        """
        frames = np.empty((len(self._bodies), 16))
        _place(rows, qpos, mocap, self._bodies, self._joints, frames, bodies, first, local, world)


@inlined
def _multiply(a: Any, b: Any) -> Any:
    return (
        a[0] * b[0] - a[1] * b[1] - a[2] * b[2] - a[3] * b[3],
        a[0] * b[1] + a[1] * b[0] + a[2] * b[3] - a[3] * b[2],
        a[0] * b[2] - a[1] * b[3] + a[2] * b[0] + a[3] * b[1],
        a[0] * b[3] + a[1] * b[2] - a[2] * b[1] + a[3] * b[0],
    )


@inlined
def _store_turn(frame: Floats, quaternion: Any) -> None:
    """A frame is a position, a quaternion, and the same turn as a matrix."""
    w, x, y, z = quaternion
    frame[3], frame[4], frame[5], frame[6] = quaternion
    frame[7], frame[8], frame[9] = 1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)
    frame[10], frame[11] = 2 * (x * y + w * z), 1 - 2 * (x * x + z * z)
    frame[12], frame[13] = 2 * (y * z - w * x), 2 * (x * z - w * y)
    frame[14], frame[15] = 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)


@inlined
def _turned(frame: Floats, vector: Floats, axis: int) -> Any:
    at = 7 + 3 * axis
    return frame[at] * vector[0] + frame[at + 1] * vector[1] + frame[at + 2] * vector[2]


@threaded_kernel
def _place(
    rows: Ints,
    qpos: Floats,
    mocap: Floats,
    bodies: Array,
    joints: Array,
    frames: Floats,
    body_of: Ints,
    first: int,
    local: Array,
    world: Array,
) -> None:
    frames[0, 0] = frames[0, 1] = frames[0, 2] = 0.0
    _store_turn(frames[0], (1.0, 0.0, 0.0, 0.0))
    for row in rows:
        for number in range(1, len(bodies)):
            body, frame = bodies[number], frames[number]
            parent = frames[body.parent]
            for i in range(3):
                frame[i] = parent[i] + _turned(parent, body.position, i)
                if body.mocap >= 0:
                    frame[i] = mocap[row, body.mocap, i]
            _store_turn(frame, _multiply(parent[3:7], body.quaternion))
            for j in range(body.first_joint, body.first_joint + body.joints):
                joint = joints[j]
                q = qpos[row, joint.address :]
                if joint.type == _SLIDE:
                    for i in range(3):
                        frame[i] += _turned(frame, joint.axis, i) * q[0]
                elif joint.type == _HINGE:
                    axis, sin = joint.axis, math.sin(q[0] / 2)
                    turn = (math.cos(q[0] / 2), axis[0] * sin, axis[1] * sin, axis[2] * sin)
                    _store_turn(frame, _multiply(frame[3:7], turn))
                elif joint.type == _FREE:
                    frame[0], frame[1], frame[2] = q[0], q[1], q[2]
                    _store_turn(frame, (q[3], q[4], q[5], q[6]))
        for number in range(first, len(body_of)):
            frame, own, placed = frames[body_of[number]], local[row, number], world[row, number]
            for i in range(3):
                placed.position[i] = frame[i] + _turned(frame, own.position, i)
                for axis in range(3):
                    placed.axes[axis, i] = _turned(frame, own.axes[axis], i)
