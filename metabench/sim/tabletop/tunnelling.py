"""Keeps long objects from passing through walls.

When the hand pries at a long object, one step can turn it more than half way into a wall, and MuJoCo
then pushes it out on the other side. Such a step is undone for that object, which stops where it was.
So is a step that shoots it out of a pinch, as happens when there is next to no friction.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from metabench._util.arrays import Bools, Floats, Ints
from metabench._util.kernels import inlined, kernel
from metabench.sim.physics import Physics, load_mujoco

MAX_DEPTH = 0.02  # m
MAX_SHARE = 0.7
"""Of the depth at which the middles of two boxes meet. Thin ones reach it before `MAX_DEPTH`."""
_SPACING = 0.004  # m that a point moves between two tested poses
_MAX_POSES = 200
_LEAP = 0.15  # m in one step, which no object within its cap on speed can cover

# A box is five rows: its centre, its half sizes, and its three axes.
_CENTRE, _HALF, _AXES = 0, 1, 2


def long_objects(model: Any) -> Bools:
    """Which bodies are loose, and unlike a cube or a ball have an axis about which they turn easily."""
    inertia = model.body_inertia
    return np.asarray((model.body_dofnum == 6) & (inertia.max(axis=1) > 1.01 * inertia.min(axis=1)))


class TunnellingGuard:
    """Watches each pair of a long object's shape and a fixture's box that is fixed or slides.

    Attributes:
        needed: whether the scene has any such pair.
    """

    def __init__(self, physics: Physics) -> None:
        self._physics, model = physics, physics.model
        shapes, bodies = load_mujoco().mjtGeom, model.geom_bodyid
        is_box, is_cylinder = (
            model.geom_type == shape for shape in (shapes.mjGEOM_BOX, shapes.mjGEOM_CYLINDER)
        )
        loose = np.flatnonzero((is_box | is_cylinder) & long_objects(model)[bodies])
        mounts = model.body_mocapid[model.body_rootid[bodies]]
        hinged = model.jnt_bodyid[model.jnt_type == load_mujoco().mjtJoint.mjJNT_HINGE]
        walls = np.flatnonzero(is_box & (mounts >= 0) & ~np.isin(bodies, hinged))
        self._qpos = physics.bind("qpos")
        self._before = np.zeros(self._qpos.shape)
        sizes = model.geom_size
        self._nominal_sizes = as_strided(sizes, (physics.size, *sizes.shape), (0, *sizes.strides))
        joints = model.body_jntadr[bodies[loose]]
        places = np.column_stack([loose, model.jnt_qposadr[joints], model.jnt_dofadr[joints]])
        self.needed = bool(len(loose) and len(walls))
        self._arrays = (
            *(self._before, self._qpos, physics.bind("qvel"), physics.bind("mocap_pos")),
            *(_boxes(model, loose), sizes[loose, 0], np.ascontiguousarray(places, np.intp)),
            *(_boxes(model, walls), mounts[walls].astype(np.intp), *_slides(model, walls)),
        )

    def remember(self, rows: Ints) -> None:
        """Note where everything is, before a step."""
        _copy_rows(rows, self._qpos, self._before)

    def undo_crossings(self, rows: Ints) -> None:
        """After the step, put back each object that went too far into a wall."""
        _undo(rows, self._physics.scaled.get("geom_size", self._nominal_sizes), *self._arrays)


@kernel("void(intp[::1], f8[:, :], f8[:, ::1])")
def _copy_rows(rows: Ints, source: Floats, target: Floats) -> None:
    """NumPy would release the GIL for this, and then wait for another thread to give it back."""
    for row in rows:
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


def _turn(quaternion: Floats) -> Floats:
    matrix = np.zeros(9)
    load_mujoco().mju_quat2Mat(matrix, quaternion)
    return matrix.reshape(3, 3)


def _boxes(model: Any, geoms: Ints) -> Floats:
    """`(geoms, 5, 3)` as they start, from their objects' origins. A cylinder gives the box inside it."""
    boxes = np.zeros((len(geoms), 5, 3))
    for box, geom in zip(boxes, geoms, strict=True):
        body = model.geom_bodyid[geom]
        root = model.body_rootid[body]
        turn, at = _turn(model.body_quat[root]), model.geom_pos[geom]
        at = at if body == root else at + model.body_pos[body]
        box[:] = turn @ at, model.geom_size[geom], *(turn @ _turn(model.geom_quat[geom])).T
        if model.geom_type[geom] == load_mujoco().mjtGeom.mjGEOM_CYLINDER:
            radius, half_length, _ = model.geom_size[geom]
            box[_HALF] = radius / math.sqrt(2), radius / math.sqrt(2), half_length
    return boxes


def _slides(model: Any, walls: Ints) -> tuple[Ints, Floats]:
    """For each wall, where its joints begin in `qpos` and `qvel` and their number; and their axes."""
    places, axes = np.zeros((len(walls), 3), np.intp), np.zeros((len(walls), 3, 3))
    for number, body in enumerate(model.geom_bodyid[walls]):
        if count := model.body_jntnum[body]:
            first, turn = model.body_jntadr[body], _turn(model.body_quat[model.body_rootid[body]])
            places[number] = model.jnt_qposadr[first], model.jnt_dofadr[first], count
            axes[number, :count] = model.jnt_axis[first : first + count] @ turn.T
    return places, axes


@inlined
def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _length(a: Any) -> float:
    return math.sqrt(_dot(a, a))


@inlined
def _cross(a: Any, b: Any) -> Any:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _row(box: Floats, row: int) -> Any:
    return box[row, 0], box[row, 1], box[row, 2]


@inlined
def _place(box: Floats, scale: float, before: Floats, after: Floats, t: float, out: Floats) -> None:
    """Put `box` into `out`, with its body a share `t` of the way between two poses."""
    u = 1.0 - t
    w, x, y, z = (
        u * before[3] + t * after[3],
        u * before[4] + t * after[4],
        u * before[5] + t * after[5],
        u * before[6] + t * after[6],
    )
    factor = 2.0 / (w * w + x * x + y * y + z * z)
    for row in range(5):
        once = _cross((x, y, z), _row(box, row))
        twice = _cross((x, y, z), once)
        for i in range(3):
            out[row, i] = box[row, i] + factor * (w * once[i] + twice[i])
    for i in range(3):
        out[_CENTRE, i] = scale * out[_CENTRE, i] + u * before[i] + t * after[i]
        out[_HALF, i] = scale * box[_HALF, i]


@inlined
def _too_deep(box: Floats, wall: Floats, mount: Floats) -> bool:
    """Whether no separating axis shows the overlap to be shallow. `wall` is relative to `mount`."""
    thinnest = min(_row(box, _HALF)) + min(_row(wall, _HALF))
    allowed = min(MAX_SHARE * thinnest, MAX_DEPTH)
    for number in range(15):
        if number < 6:
            axis = _row(wall if number < 3 else box, _AXES + number % 3)
        else:
            axis = _cross(_row(wall, _AXES + number // 3 - 2), _row(box, _AXES + number % 3))
        overlap = -abs(_dot(axis, box[_CENTRE]) - _dot(axis, wall[_CENTRE]) - _dot(axis, mount))
        for i in range(3):
            overlap += box[_HALF, i] * abs(_dot(axis, _row(box, _AXES + i)))
            overlap += wall[_HALF, i] * abs(_dot(axis, _row(wall, _AXES + i)))
        length = _length(axis)
        if length > 1e-6 and overlap < allowed * length:  # Parallel edges give no axis.
            return False
    return True


@kernel(
    "void(intp[::1], f8[:, :, :], f8[:, ::1], f8[:, :], f8[:, :], f8[:, :, :], "
    "f8[:, :, ::1], f8[::1], intp[:, ::1], f8[:, :, ::1], intp[::1], intp[:, ::1], "
    "f8[:, :, ::1])"
)
def _undo(
    rows: Ints,
    sizes: Floats,
    before: Floats,
    qpos: Floats,
    qvel: Floats,
    mocap: Floats,
    boxes: Floats,
    nominal_sizes: Floats,
    places: Ints,
    walls: Floats,
    mounts: Ints,
    slides: Ints,
    slide_axes: Floats,
) -> None:
    """`places` has each of `boxes`' geom, and where its body is in `qpos` and in `qvel`."""
    placed, mount = np.empty((5, 3)), np.empty(3)

    def locate(row: int, wall: int, t: float) -> None:
        for i in range(3):
            mount[i] = mocap[row, mounts[wall], i]
            for joint in range(slides[wall, 2]):
                at = slides[wall, 0] + joint
                value = (1 - t) * before[row, at] + t * qpos[row, at]
                mount[i] += value * slide_axes[wall, joint, i]

    def too_deep(row: int, wall: int, t: float) -> bool:
        locate(row, wall, t)
        return _too_deep(placed, walls[wall], mount)

    def is_near(row: int, at: int, reach: float) -> bool:
        """Whether any wall is within `reach` of the object at `qpos[row, at]`, along every axis."""
        for wall in range(len(walls)):
            locate(row, wall, 1.0)
            gap = 0.0
            for axis in range(3):
                along = 0.0
                for i in range(3):
                    offset = qpos[row, at + i] - mount[i] - walls[wall, _CENTRE, i]
                    along += offset * walls[wall, _AXES + axis, i]
                gap = max(gap, abs(along) - walls[wall, _HALF, axis])
            if gap < reach:
                return True
        return False

    for number in range(len(boxes)):
        box, (geom, at, dof) = boxes[number], places[number]
        nominal_radius = _length(box[_CENTRE]) + _length(box[_HALF])
        for row in rows:
            moved = turned = 0.0
            for i in range(at, at + 3):
                moved += (qpos[row, i] - before[row, i]) ** 2
            scale = sizes[row, geom, 0] / nominal_sizes[number]
            radius = nominal_radius * scale
            if moved <= _LEAP**2 and not is_near(row, at, radius + math.sqrt(moved)):
                continue
            old, new = before[row, at : at + 7], qpos[row, at : at + 7]
            for i in range(3, 7):
                turned += (new[i] - old[i]) ** 2
            if not moved + turned > 1e-18:  # It is at rest, or has diverged.
                continue
            way = math.sqrt(moved) + math.pi * math.sqrt(turned) * radius
            poses, undo = int(min(way / _SPACING, _MAX_POSES)) + 1, moved > _LEAP**2
            for pose in range(1, poses + 1):
                _place(box, scale, old, new, pose / poses, placed)
                for wall in range(len(walls)):
                    if not too_deep(row, wall, pose / poses):
                        continue
                    _place(box, scale, old, new, 0.0, placed)
                    if not too_deep(row, wall, 0.0):  # An enlarged object may start in a wall.
                        undo, (first, first_dof, count) = True, slides[wall]
                        qpos[row, first : first + count] = before[row, first : first + count]
                        qvel[row, first_dof : first_dof + count] = 0.0
                    _place(box, scale, old, new, pose / poses, placed)
            if undo:
                new[:] = old
                qvel[row, dof : dof + 6] = 0.0
