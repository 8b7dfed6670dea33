"""Refusing a tabletop family that would not run as it reads."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Floats
from metabench.errors import ConfigError
from metabench.sim.tabletop.mjcf import MATERIALS
from metabench.sim.tabletop.scene import Geom, Hinge, Loose, Moving, Part, Slide
from metabench.sim.tabletop.state import POINT, TIME_LEFT, Seen, State, shared_layout
from metabench.tasks.distributions import Uniform

if TYPE_CHECKING:
    from metabench.sim.tabletop.family import Tabletop

_SLOTS = 2
"""The size of the batch that the family's methods are tried on."""


class _ReadLog(UserDict[str, Floats]):
    """A task that remembers which of its parameters were read."""

    def __init__(self, values: dict[str, Floats]) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Floats:
        self.read.add(name)
        return super().__getitem__(name)


def check_family(family: Tabletop) -> None:
    """Raise a `ConfigError` for the first thing that is wrong with a declaration."""
    arguments.integer(f"the substeps of {family.name}", family.substeps)
    arguments.positive(f"the tolerance of {family.name}", family.tolerance)
    if getattr(family.hand_start, "shape", None) != (3,):
        raise ConfigError(f"the hand_start of {family.name} must be a region(...)")
    _check_robot(family)
    task = _middle_task(family)
    for number, part in enumerate(family.scene.parts, 1):
        for problem in _part_problems(part, task, family.signals.get("lamps", 0)):
            raise ConfigError(f"{family.name}: part {number} of the scene {problem}")
    if np.shape(family.goal(task)) != (_SLOTS, family.layout.goal_size):
        raise ConfigError(
            f'the goal of {family.name} must be a point: give it a task parameter "goal" that is '
            "a region(...), or a method goal(task) that returns (n, 3). A goal that is no place "
            "needs Scene(..., goal_marker=False)."
        )
    if family.layout.goal_size != POINT and not family.has_own_success:
        raise ConfigError(
            f"the goal of {family.name} is no place that an object could be at, so the family needs "
            "a method success(s)"
        )
    _check_own_state(family, family.start(task, None))
    if unused := [name for name in task if name not in {*task.read, *family.parameters}]:
        raise ConfigError(
            f"nothing in {family.name} uses the task parameter {arguments.quoted(unused)}. Place a "
            "part there with at=, read it in `goal` or `start`, or name it like a physical "
            f"parameter: {arguments.quoted(family.parameters)}."
        )


def goal_size(family: Tabletop) -> int:
    """How many numbers a family's goal has."""
    shape = np.shape(family.goal(_middle_task(family)))
    if len(shape) != 2 or shape[0] != _SLOTS or not shape[1]:
        raise ConfigError(
            f"{family.name}: `goal` must return one number or more for each slot, shaped (n, any), "
            f"but for {_SLOTS} slots it gave the shape {shape}"
        )
    return int(shape[1])


def _middle_task(family: Tabletop) -> _ReadLog:
    return _ReadLog(
        {
            name: values.quantile(np.full((_SLOTS, *values.shape), 0.5))
            for name, values in family.task_space.items()
        }
    )


def _check_robot(family: Tabletop) -> None:
    arguments.share(f"the start_opening of {family.name}", family.start_opening)
    if (room := family.workspace) is None:
        return
    if not isinstance(room, Uniform) or room.shape != (3,):
        raise ConfigError(f"the workspace of {family.name} must be a region(...)")
    if not room.contains(family.hand_start.quantile(np.array([[0.0] * 3, [1.0] * 3]))).all():
        raise ConfigError(f"the hand_start of {family.name} must lie inside its workspace")


def _part_problems(part: Part, task: _ReadLog, lamps: int) -> Iterator[str]:
    if isinstance(part, Loose) and part.held:
        if part.at not in (None, Loose.at) or part.jitter:
            yield "is held, so it starts in the hand and can have neither `at` nor `jitter`"
    elif part.at is not None and (part.at not in task or task[part.at].shape != (_SLOTS, 3)):
        yield f"stands at={part.at!r}, so the task_space needs that name, with a region(...)"
    yield from _point_problems(offset=part.offset)
    yield from _shape_problems(part.geoms, mass=part.mass if isinstance(part, Loose) else None)
    yield from _lamp_problems(part.geoms, lamps)
    if isinstance(part, Loose):
        yield from _point_problems(jitter=part.jitter)
        if part.friction is not None and not part.friction > 0:
            yield "needs a friction above zero"
        return
    if not part.observed and not part.moving:
        yield "has observed=False, which is for a moving part"
    yield from _point_problems(landmark=part.landmark)
    if part.moving is not None:
        if part.landmark is not None:
            yield "has a landmark and a moving part, but only the latter's handle can be observed"
        yield from _moving_problems(part.moving)
        yield from _lamp_problems(part.moving.geoms, lamps)


def _moving_problems(moving: Moving) -> Iterator[str]:
    if not isinstance(moving, Moving):
        yield f"needs moving=Moving(joints, geoms), got {moving!r}"
    yield from _shape_problems(moving.geoms, moving.mass)
    yield from _point_problems(pivot=moving.pivot, handle=moving.handle)
    kinds = [type(joint) for joint in moving.joints] if _is_list(moving.joints) else []
    if kinds not in ([Hinge], [Slide], [Slide] * 2, [Slide] * 3):
        yield "must move on a list of one Hinge, or of one to three Slides"
    for joint in moving.joints:
        yield from _point_problems(axis=joint.axis)
        if not any(joint.axis):
            yield "has a joint whose axis is zero"
        low, high = joint.limits
        if low >= high or not all(low <= q <= high for q in joint.random_start or [joint.start]):
            yield f"has a joint that does not start inside its limits {joint.limits}"


def _shape_problems(geoms: Any, mass: float | None) -> Iterator[str]:
    """`mass` is None for what does not move."""
    if not _is_list(geoms) or not all(isinstance(geom, Geom) for geom in geoms):
        yield "needs a flat list of shapes, such as [box(...), *frame(...)]"
    for geom in geoms:
        yield from _point_problems(half=geom.half, at=geom.at)
        if min(geom.half) <= 0:
            yield f"has a {geom.shape} whose size is not above zero"
        if geom.axis not in ("x", "y", "z"):
            yield f"has a {geom.shape} along {geom.axis!r}, which is not 'x', 'y' or 'z'"
        if geom.shape == "capsule" and geom.half["xyz".index(geom.axis)] <= min(geom.half):
            yield "has a capsule whose half_length, which includes its ends, is not above its radius"
        if geom.material is not None and geom.material not in MATERIALS:
            yield f"is of {geom.material!r}, but the materials are {arguments.quoted(MATERIALS)}"
    if mass is not None and not (mass > 0 and any(geom.solid for geom in geoms)):
        yield "moves, so it needs a mass above zero and a shape that is not decor"


def _lamp_problems(geoms: Iterable[Geom], lamps: int) -> Iterator[str]:
    for number, materials in (geom.lamp for geom in geoms if geom.lamp):
        if number not in range(lamps):
            yield f'has lamp {number!r}, but the signal "lamps" has {lamps} entries, from 0'
        if not set(materials) <= MATERIALS.keys():
            yield f"has a lamp of {materials}, but the materials are {arguments.quoted(MATERIALS)}"


def _point_problems(**points: Any) -> Iterator[str]:
    for name, point in points.items():
        if point is not None and not (_is_list(point) and len(point) == 3):
            yield f"needs a tuple (x, y, z) for {name}, got {point!r}"


def _is_list(value: object) -> bool:
    return isinstance(value, tuple | list)


def _check_own_state(family: Tabletop, own: object) -> None:
    if not isinstance(own, Mapping):
        raise ConfigError(f"{family.name}: `start` must return a dict of arrays, got {own!r}")
    taken = {*Seen.__annotations__, *State.__annotations__, *shared_layout(2, ()).parts, TIME_LEFT}
    for name, values in own.items():
        if name in taken:
            raise ConfigError(f"{family.name}: State has a {name!r} already. Rename your own.")
        if not isinstance(values, np.ndarray) or values.shape[:1] != (_SLOTS,):
            raise ConfigError(
                f"{family.name}: `start` must return arrays with one row for each slot, but for "
                f"{_SLOTS} slots {name!r} has the shape {np.shape(values)}"
            )
    _check_effects(family, own)
    for name, size in family.signals.items():
        if name == TIME_LEFT:
            if size != 1:
                raise ConfigError(f"{family.name}: the signal {name!r} has the size 1")
        elif name not in own or own[name].size != _SLOTS * size:
            raise ConfigError(
                f"{family.name} observes the signal {name!r}, so `start` must return it, shaped "
                f"(n, {size})"
            )


def _check_effects(family: Tabletop, own: Mapping[str, Any]) -> None:
    scene, objects = family.scene, family.layout.objects
    effects = {
        "locks": ((family.joint_count,), "b", "a moving part", [f.moving for f in scene.fixtures]),
        "forces": ((objects, 3), "f", "an observed object", scene.observed),
        "frictions": (
            (objects,),
            "f",
            "a Loose with a `friction`",
            [p.friction for p in scene.loose],
        ),
    }
    for name in own.keys() & effects.keys():
        shape, kind, needs, targets = effects[name]
        if own[name].shape[1:] != shape or own[name].dtype.kind != kind:
            raise ConfigError(
                f"{family.name}: {name!r} acts on the physics, so it must be "
                f"{'bools' if kind == 'b' else 'floats'} shaped (n, {', '.join(map(str, shape))})"
            )
        if all(target is None for target in targets):
            raise ConfigError(f"{family.name}: {name!r} acts on {needs}, and the scene has none")
