"""What stands on the table. The table's top is at z = 0, and the robot looks along +y."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from metabench.draws.distributions import Uniform
from metabench.families.tabletop.geoms import ORIGIN, Geom, Vector

Span: TypeAlias = float | tuple[float, float]

TABLE_HALF = (0.6, 0.5, 0.02)
TABLE_CENTRE = 0.75  # m along y


def region(x: Span, y: Span, z: Span = 0.0) -> Uniform:
    """A box of places. Each coordinate is a range or a fixed value."""
    spans = [span if isinstance(span, tuple) else (span, span) for span in (x, y, z)]
    return Uniform([low for low, _ in spans], [high for _, high in spans])


@dataclass(frozen=True)
class Loose:
    """A free object. Its origin is its centre of mass, and the point that is observed.

    It starts at the task parameter `at`, plus `offset`. Under `random_init` that parameter is
    redrawn for it, unless `jitter` is given: an object that belongs to a fixture moves only that far.
    """

    geoms: tuple[Geom, ...]
    at: str = "object"
    offset: Vector = ORIGIN
    jitter: Vector | None = None
    mass: float = 0.1  # kg
    rolling_drag: float = 0.0  # N m s; without it, a ball never stops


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


@dataclass(frozen=True)
class Slide(Joint):
    """A joint that moves along its axis."""


@dataclass(frozen=True)
class Hinge(Joint):
    """A joint that turns about its axis."""

    damping: float = 0.05


@dataclass(frozen=True)
class Moving:
    """The part of a fixture that moves, on one hinge or on slides at right angles.

    `pivot` is its origin in the fixture's frame. `geoms` and `handle`, the point that is observed,
    are relative to the pivot. It is counterweighted, so it stays where it is left.
    """

    joints: tuple[Joint, ...]
    geoms: tuple[Geom, ...]
    pivot: Vector = ORIGIN
    handle: Vector = ORIGIN
    mass: float = 0.3  # kg


@dataclass(frozen=True)
class Fixture:
    """Something fixed at the task parameter `at` plus `offset`; with `at=None`, at `offset` alone."""

    geoms: tuple[Geom, ...]
    at: str | None
    moving: Moving | None = None
    offset: Vector = ORIGIN
    yaw: float = 0.0
    """A turn about the vertical, in radians."""
    landmark: Vector | None = None
    """A point of a fixture without a moving part that should be observed, such as a wall's top."""
    pit_depth: float = 0.0
    """If above zero, these geoms are the table, and a floor lies this far below its top."""


Part: TypeAlias = Loose | Fixture


class Scene:
    """The parts on the table. The first two that can be observed are the observation's objects."""

    def __init__(self, *parts: Part) -> None:
        self.parts = parts
        self.loose = tuple(part for part in parts if isinstance(part, Loose))
        self.fixtures = tuple(part for part in parts if isinstance(part, Fixture))
        self.pit_depth = max((fixture.pit_depth for fixture in self.fixtures), default=0.0)
        self.observed = tuple(
            number
            for number, part in enumerate(parts)
            if isinstance(part, Loose) or part.moving or part.landmark
        )[:2]
