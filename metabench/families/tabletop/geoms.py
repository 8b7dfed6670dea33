"""The primitive shapes that scenes are made of. Lengths are in metres."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Vector: TypeAlias = tuple[float, float, float]
Axis: TypeAlias = Literal["x", "y", "z"]

ORIGIN: Vector = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Geom:
    """A shape in its body's frame. `half` is half its extent along x, y and z."""

    shape: str
    half: Vector
    at: Vector
    material: str | None
    """A key of `look.MATERIALS`, or None for a shape that is felt but not drawn."""
    axis: Axis = "z"
    """The long axis of a cylinder or capsule."""
    solid: bool = True
    slant: Vector | None = None
    """A direction that replaces `axis`."""


def box(half: Vector, at: Vector = ORIGIN, material: str | None = "wood") -> Geom:
    """A box: the cheapest shape that can rest on a face."""
    return Geom("box", half, at, material)


def sphere(radius: float, at: Vector = ORIGIN, material: str | None = "red") -> Geom:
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
