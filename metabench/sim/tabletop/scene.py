"""Shapes, and the scenes made of them. The table's top is at z = 0, and the robot looks along +y."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from metabench.errors import ConfigError
from metabench.tasks.cameras import Camera
from metabench.tasks.distributions import Uniform

Vector: TypeAlias = tuple[float, float, float]
Axis: TypeAlias = Literal["x", "y", "z"]

ORIGIN: Vector = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Geom:
    """A shape in its body's frame, as `box`, `sphere`, `cylinder` and `capsule` make it."""

    shape: str
    half: Vector
    """Half its extent along x, y and z."""
    at: Vector
    material: str | None
    """A key of `mjcf.MATERIALS`, or None for a shape that is felt but not drawn."""
    axis: Axis = "z"
    """The long axis of a cylinder or capsule."""
    solid: bool = True
    slant: Vector | None = None
    """A direction that replaces `axis`."""
    lamp: tuple[int, tuple[str, str, str]] | None = None
    """The arguments of `lamp`, if this is one."""


def box(half: Vector, at: Vector = ORIGIN, material: str | None = "wood") -> Geom:
    """A box that reaches `half` from `at` along x, y and z. The cheapest shape with a flat face."""
    return Geom("box", half, at, material)


def sphere(radius: float, at: Vector = ORIGIN, material: str | None = "red") -> Geom:
    """A ball. Give its `Loose` a `rolling_drag`, or it never stops."""
    return Geom("sphere", (radius, radius, radius), at, material)


def cylinder(
    radius: float,
    half_length: float,
    at: Vector = ORIGIN,
    material: str | None = "steel",
    axis: Axis = "z",
) -> Geom:
    """A cylinder. As a solid it costs more than a box or a capsule."""
    x, y, z = (half_length if name == axis else radius for name in "xyz")
    return Geom("cylinder", (x, y, z), at, material, axis)


def capsule(
    radius: float,
    half_length: float,
    at: Vector = ORIGIN,
    material: str | None = "steel",
    axis: Axis = "z",
) -> Geom:
    """A rod with round ends, which `half_length` includes."""
    return replace(cylinder(radius, half_length, at, material, axis), shape="capsule")


def decor(*geoms: Geom) -> tuple[Geom, ...]:
    """Shapes that are only drawn. The simulated model leaves them out, so they cost nothing."""
    return tuple(replace(geom, solid=False) for geom in geoms)


def lamp(geom: Geom, number: int, on: str = "green", below_zero: str = "red") -> Geom:
    """A shape, only drawn, that shows entry `number` of the signal "lamps".

    It has its own material at 0, `on` above that, and `below_zero` below.
    """
    return replace(geom, solid=False, lamp=(number, (below_zero, geom.material or "", on)))


def wire(points: Sequence[Vector], radius: float, material: str = "steel") -> tuple[Geom, ...]:
    """A bent rod through `points`. It is only drawn."""
    return tuple(
        replace(
            capsule(radius, math.dist(a, b) / 2 + radius, material=material),
            at=((a[0] + b[0]) / 2, (a[1] + b[1]) / 2, (a[2] + b[2]) / 2),
            slant=(b[0] - a[0], b[1] - a[1], b[2] - a[2]),
            solid=False,
        )
        for a, b in itertools.pairwise(points)
    )


def circle(radius: float, at: Vector, sides: int = 16) -> list[Vector]:
    """The points of a level circle around `at`, the last one being the first again."""
    angles = [2 * math.pi * i / sides for i in range(sides + 1)]
    return [(at[0] + radius * math.cos(a), at[1] + radius * math.sin(a), at[2]) for a in angles]


def frame(
    hole: tuple[float, float],
    thickness: float,
    half_length: float,
    at: Vector = ORIGIN,
    material: str | None = "wood",
) -> tuple[Geom, ...]:
    """Four boxes around an upright hole, whose half extents along x and y are `hole`."""
    (x, y), t = hole, thickness / 2
    geoms: list[Geom] = []
    for side in (-1, 1):
        end, flank = (at[0], at[1] + side * (y + t), at[2]), (at[0] + side * (x + t), at[1], at[2])
        geoms += [box((x + thickness, t, half_length), end, material)]
        # Solids overlap at the corners, or a finger could be forced into a seam and stick there.
        # What is drawn does not, since faces that coincide are lit twice.
        geoms += [box((t, y + min(thickness, 0.04), half_length), flank, None)]
        geoms += decor(box((t, y, half_length), flank, material))
    return tuple(geoms)


Span: TypeAlias = float | tuple[float, float]

TABLE_HALF = (0.6, 0.5, 0.02)
TABLE_CENTRE = 0.75  # m along y


def region(x: Span, y: Span, z: Span = 0.0) -> Uniform:
    """A box of places. Each coordinate is a range or a fixed value."""
    spans = [span if isinstance(span, tuple | list) else (span, span) for span in (x, y, z)]
    return Uniform([low for low, _ in spans], [high for _, high in spans])


@dataclass(frozen=True)
class Loose:
    """A free object. Its origin is its centre of mass, and the point that is observed.

    Args:
        geoms: its shapes, relative to its origin.
        at, offset: it starts at the task parameter `at` plus `offset`; with `at=None`, at `offset`.
        jitter: how far `random_init` may move it along each axis. By default, `at` is redrawn for it.
        mass: in kg.
        rolling_drag: in N m s. It also resists moving, by as many N s/m.
        friction: a coefficient that all its contacts use, in place of the other surface's.
        held: it starts between the fingers, and not `at` a place. See `Tabletop.start_opening`.
    """

    geoms: Sequence[Geom]
    at: str | None = "object"
    offset: Vector = ORIGIN
    jitter: Vector | None = None
    mass: float = 0.1
    rolling_drag: float = 0.0
    friction: float | None = None
    held: bool = False


@dataclass(frozen=True)
class Joint:
    """One degree of freedom, in its fixture's frame: metres for a slide, radians for a hinge."""

    axis: Vector
    limits: tuple[float, float]
    start: float = 0.0
    random_start: tuple[float, float] | None = None
    """The range that replaces `start` under `random_init`."""
    damping: float = 2.0
    friction: float = 0.0
    """Dry friction, in N or N m."""
    spring: float = 0.0
    """The stiffness with which it returns to 0, in N/m or N m/rad."""


@dataclass(frozen=True)
class Slide(Joint):
    """A joint that moves along `axis`, between `limits` in metres.

    It begins at `start` or, under `random_init`, anywhere in the range `random_start`. `damping` is
    in N s/m, and `friction`, the force that it takes to move it at all, in N. A `spring`, in N/m,
    pulls it back to 0.

    Attributes:
        axis: the direction in which it moves, in the frame of its fixture.
        limits: the lowest and the highest position.
        start: the position at the start of an episode.
        damping: the viscous friction, in N s/m.
    """


@dataclass(frozen=True)
class Hinge(Joint):
    """A joint that turns about `axis`. It is like a `Slide`, in radians and N m.

    Attributes:
        axis: the axis about which it turns, in the frame of its fixture.
        limits: the lowest and the highest angle, in radians.
        start: the angle at the start of an episode.
        damping: the viscous friction, in N m s/rad.
    """

    damping: float = 0.05


@dataclass(frozen=True)
class Moving:
    """The part of a fixture that moves, on one `Hinge` or on up to three `Slide`s.

    `pivot` is its origin in the fixture's frame. `geoms` and `handle`, the point that is observed,
    are relative to the pivot. It is counterweighted, so it stays where it is left. It touches the
    hand and loose objects, and passes through the table and other fixtures.

    Attributes:
        joints: one `Hinge`, or up to three `Slide`s.
        geoms: its shapes, relative to the pivot.
        pivot: its origin, in the frame of its fixture.
        handle: the point that is observed, relative to the pivot.
        mass: its mass, in kg.
    """

    joints: Sequence[Joint]
    geoms: Sequence[Geom]
    pivot: Vector = ORIGIN
    handle: Vector = ORIGIN
    mass: float = 0.3  # kg


@dataclass(frozen=True)
class Fixture:
    """Something that is fixed to the table. It is observed if it has `moving` or `landmark`.

    Args:
        geoms: its shapes, relative to its origin.
        at, offset: it stands at the task parameter `at` plus `offset`; with `at=None`, at `offset`.
        moving: the part of it that moves. For several, put several fixtures in one place.
        yaw: a turn about the vertical, in radians.
        landmark: the point to observe where nothing moves, such as a wall's top.
        pit_depth: if above zero, these shapes are the table, and a floor lies this far below its top.
        observed: False keeps a moving part out of the observation. Its joint follows the objects'
            in `State.joints`.
        shuffled: under `random_init`, the fixtures with this flag are dealt into each other's places.
    """

    geoms: Sequence[Geom]
    at: str | None
    moving: Moving | None = None
    offset: Vector = ORIGIN
    yaw: float = 0.0
    landmark: Vector | None = None
    pit_depth: float = 0.0
    observed: bool = True
    shuffled: bool = False


Part: TypeAlias = Loose | Fixture


class Scene:
    """The parts on the table.

    Its objects, which are observed in this order, are the loose parts and the fixtures that have a
    moving part or a landmark.

    Args:
        goal_marker: False where the goal is not a place. It is then not drawn, and may have any
            length.
        view: a `region` that the cameras close in on, for a scene that is small.
        camera: takes the place of the camera "close", and is the default of `render` too.

    Attributes:
        parts: the `Loose` objects and the `Fixture`s, in the order in which they were given.
        unobserved: the positions in `parts` of the mechanisms that the observation leaves out.
        shuffled: the positions in `parts` of the fixtures that trade places under `random_init`.
    """

    def __init__(
        self,
        *parts: Part,
        goal_marker: bool = True,
        view: Uniform | None = None,
        camera: Camera | None = None,
    ) -> None:
        for part in parts:
            if not isinstance(part, Part):
                raise ConfigError(f"a Scene's parts are each a Loose or a Fixture, got {part!r}")
        if view is not None and getattr(view, "shape", None) != (3,):
            raise ConfigError(f"a Scene's view must be a region(...), got {view!r}")
        if camera is not None and (not isinstance(camera, Camera) or camera.on_hand):
            raise ConfigError(f"a Scene's camera must be an mb.Camera that stands, got {camera!r}")
        self.parts, self.goal_marker, self.view, self.camera = parts, goal_marker, view, camera
        self.loose = tuple(part for part in parts if isinstance(part, Loose))
        self.fixtures = tuple(part for part in parts if isinstance(part, Fixture))
        self.pit_depth = max((fixture.pit_depth for fixture in self.fixtures), default=0.0)
        self.observed = tuple(
            number
            for number, part in enumerate(parts)
            if isinstance(part, Loose)
            or (part.observed and (part.moving or part.landmark is not None))
        )
        self.unobserved = tuple(
            number
            for number, part in enumerate(parts)
            if isinstance(part, Fixture) and part.moving and not part.observed
        )
        self.shuffled = tuple(
            number
            for number, part in enumerate(parts)
            if isinstance(part, Fixture) and part.shuffled
        )
        if len(self.shuffled) == 1:
            raise ConfigError("a shuffled Fixture needs another one to trade places with")
