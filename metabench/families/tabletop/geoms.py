"""The primitive shapes that scenes are made of. Lengths are in metres."""

from __future__ import annotations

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
