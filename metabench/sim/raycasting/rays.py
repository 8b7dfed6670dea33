"""The compiled ray caster.

Each geom is bounded by a rectangle of the picture, and only those rays are intersected with it: in
its own frame, in float32, eight at a time and against a depth buffer. Most functions here take
scalars and `lanes` alike.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from metabench._util.arrays import Array, Floats, Ints
from metabench._util.kernels import inlined, threaded_kernel
from metabench.sim.raycasting import lanes
from metabench.sim.raycasting.lanes import LANES, where
from metabench.sim.raycasting.records import BOX, CAPSULE, CYLINDER, FAR, SPHERE

Vector: TypeAlias = tuple[Any, Any, Any]
Rectangle: TypeAlias = tuple[int, int, int, int]
"""The first column and row, and those after the last."""

CANVAS_BYTES = 9
"""For each pixel: a depth, a packed colour and a label."""

# A Python float would turn the arithmetic into float64.
_ZERO, _HALF, _ONE, _TINY, _MISS, _FAR = map(np.float32, (0, 0.5, 1, 1e-20, np.inf, FAR))
_AMBIENT, _HEADLIGHT, _SUN = map(np.float32, (0.5, 0.3, 0.36))
_ORIGIN = (_ZERO, _ZERO, _ZERO)
_SKY = 217 | 226 << 8 | 239 << 16
_NEAR = np.float32(1e-4)  # m in front of the camera, from which a corner is projected
_TIE = np.float32(1e-5)  # m; of two faces as close as this, the first one drawn stays
_SHADOW_BIAS = np.float32(1e-4)  # m
_WHITE = np.float32(255)
_WHOLE = 256
"""The unit of a pixel's sunlit share: how much of its brightness a shadow would take away."""


def canvas_bytes(width: int, height: int) -> int:
    """The scratch memory that `cast` needs for one picture."""
    return ((width * height + LANES - 1) // LANES + 1) * LANES * CANVAS_BYTES


@inlined
def _least(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


@inlined
def _most(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@inlined
def _clip(a: Any, limit: Any) -> Any:
    return _least(_most(a, -limit), limit)


@inlined
def _vector(values: Floats) -> Vector:
    return values[0], values[1], values[2]


@inlined
def _dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _times(a: Vector, factor: Any) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inlined
def _along(start: Vector, direction: Vector, t: Any) -> Vector:
    return start[0] + t * direction[0], start[1] + t * direction[1], start[2] + t * direction[2]


@inlined
def _into(axes: Floats, a: Vector) -> Vector:
    """A vector of the world in a frame."""
    return _dot(_vector(axes[0]), a), _dot(_vector(axes[1]), a), _dot(_vector(axes[2]), a)


@inlined
def _slab(origin: Any, direction: Any, half: Any) -> tuple[Any, Any]:
    """Where a ray enters and leaves the space between two parallel planes."""
    inverse = _ONE / direction
    a, b = (-half - origin) * inverse, (half - origin) * inverse
    return _least(a, b), _most(a, b)


@inlined
def _ball(origin: Vector, direction: Vector, radius: Any) -> tuple[Any, Any]:
    """Likewise for a ball at the origin; both are NaN for a miss.

    Going by the nearest point keeps the precision that the quadratic formula loses on a thin wire.
    """
    inverse = _ONE / (_dot(direction, direction) + _TINY)
    middle = _ZERO - _dot(origin, direction) * inverse
    nearest = _along(origin, direction, middle)
    half_chord = lanes.sqrt((radius * radius - _dot(nearest, nearest)) * inverse)
    return middle - half_chord, middle + half_chord


@inlined
def _round(origin: Vector, ray: Vector, radius: Any) -> tuple[Any, Vector]:
    """Where a ray enters a ball, and the normal there."""
    t = _ball(origin, ray, radius)[0]
    return t, _times(_along(origin, ray, t), _ONE / radius)


@inlined
def _against(direction: Any) -> Any:
    return where(direction < _ZERO, _ONE, -_ONE)


@inlined
def _intersect(shape: int, half: Vector, origin: Vector, ray: Vector) -> tuple[Any, Vector]:
    """Where the line `origin + t × ray` enters a shape, and the normal there. NaN or inf if nowhere."""
    if shape == BOX:
        x, x_end = _slab(origin[0], ray[0], half[0])
        y, y_end = _slab(origin[1], ray[1], half[1])
        z, z_end = _slab(origin[2], ray[2], half[2])
        t = _most(_most(x, y), z)
        on_x, on_z = (x > y) & (x > z), (x <= z) & (y <= z)
        normal = (
            where(on_x, _against(ray[0]), _ZERO),
            where(on_x | on_z, _ZERO, _against(ray[1])),
            where(on_z, _against(ray[2]), _ZERO),
        )
        return where(t <= _least(_least(x_end, y_end), z_end), t, _MISS), normal
    if shape == SPHERE:
        return _round(origin, ray, half[0])
    side, side_end = _ball((origin[0], origin[1], _ZERO), (ray[0], ray[1], _ZERO), half[0])
    point = _along(origin, ray, side)
    if shape == CAPSULE:  # It is met where that ball is, whose centre is nearest to the point.
        height = origin[2] - _clip(point[2], half[2] - half[0])
        return _round((origin[0], origin[1], height), ray, half[0])
    z, z_end = _slab(origin[2], ray[2], half[2])
    t, outward = _most(z, side), where(z > side, _ZERO, _ONE / half[0])
    normal = (point[0] * outward, point[1] * outward, where(z > side, _against(ray[2]), _ZERO))
    return where(t <= _least(z_end, side_end), t, _MISS), normal


@inlined
def _edges(geom: Any) -> tuple[Vector, Vector, Vector]:
    """The half edges of its box in the world."""
    return (
        _times(_vector(geom.axes[0]), geom.half[0]),
        _times(_vector(geom.axes[1]), geom.half[1]),
        _times(_vector(geom.axes[2]), geom.half[2]),
    )


@inlined
def _corner(centre: Vector, edges: Any, sweep: Vector, number: int) -> Vector:
    point = _along(centre, edges[0], _ONE if number & 1 else -_ONE)
    point = _along(point, edges[1], _ONE if number & 2 else -_ONE)
    point = _along(point, edges[2], _ONE if number & 4 else -_ONE)
    return _along(point, sweep, _ONE if number & 8 else _ZERO)


@inlined
def _bound(
    view: Any, size: Any, centre: Vector, edges: Any, sweep: Vector, corners: int
) -> Rectangle:
    """The pixels that can see a slanted box or, with 16 `corners`, all that it passes in `sweep`."""
    (width, height), axes = size, view.axes
    centre, sweep = _into(axes, _along(centre, _vector(view.position), -_ONE)), _into(axes, sweep)
    edges = (_into(axes, edges[0]), _into(axes, edges[1]), _into(axes, edges[2]))
    focal = view.focal * np.float32(height)
    across, down = _HALF * np.float32(width), _HALF * np.float32(height)
    x_limit, y_limit = across / focal, down / focal
    left, top, right, bottom, behind = x_limit, y_limit, -x_limit, -y_limit, 0
    for number in range(corners):
        x, y, z = _corner(centre, edges, sweep, number)
        if z < _NEAR:
            behind += 1
            continue
        inverse = _ONE / z
        left, right = _least(left, x * inverse), _most(right, x * inverse)
        top, bottom = _least(top, y * inverse), _most(bottom, y * inverse)
    if 0 < behind < corners:  # It runs out of the picture on the sides where those corners lie.
        for number in range(corners):
            x, y, z = _corner(centre, edges, sweep, number)
            if z < _NEAR:
                left = -x_limit if x < left * z else left
                right = x_limit if x > right * z else right
                top = -y_limit if y < top * z else top
                bottom = y_limit if y > bottom * z else bottom
    # Rays go through the pixels' centres.
    return (
        int(_clip(left, x_limit) * focal + across + _HALF),
        int(_clip(top, y_limit) * focal + down + _HALF),
        int(_clip(right, x_limit) * focal + across + _HALF),
        int(_clip(bottom, y_limit) * focal + down + _HALF),
    )


@inlined
def _shadow_bound(view: Any, size: Any, geom: Any) -> Rectangle:
    """The pixels that the geom's shadow can fall on."""
    light, centre, (a, b, c) = _vector(view.light), _vector(geom.position), _edges(geom)
    slope = _times(light, _ONE / light[2])
    rise = _least(centre[2] + abs(a[2]) + abs(b[2]) + abs(c[2]), view.highest) - view.lowest
    flat = (_along(a, slope, -a[2]), _along(b, slope, -b[2]), _along(c, slope, -c[2]))
    centre = _along(centre, slope, view.lowest - centre[2])
    return _bound(view, size, centre, flat, _times(slope, rise), 16 if rise > _SHADOW_BIAS else 8)


@inlined
def _packed(color: Vector, shade: Any, sunlit: Any) -> Any:
    """A pixel of the canvas: from its lowest byte, red, green, blue and the sunlit share."""
    red = lanes.truncate(_least(color[0] * shade, _WHITE))
    green = lanes.truncate(_least(color[1] * shade, _WHITE))
    blue = lanes.truncate(_least(color[2] * shade, _WHITE))
    return red | green << 8 | blue << 16 | lanes.truncate(sunlit / shade) << 24


@inlined
def _shadowed(pixel: Any) -> Any:
    """Without its sunlit share, so that a second shadow leaves it as it is."""
    kept = _WHOLE - (pixel >> 24)
    return ((pixel & 0xFF00FF) * kept >> 8 & 0xFF00FF) | ((pixel & 0xFF00) * kept >> 8 & 0xFF00)


@inlined
def _trace_shape(
    shape: int, shadow: bool, geom: Any, view: Any, size: Any, area: Rectangle, canvas: Any
) -> None:
    """Draw a geom in `area`; or its `shadow`, by rays from what is seen there towards the light."""
    (left, top, right, bottom), (width, height), (depths, colors, labels) = area, size, canvas
    half, pixel = _vector(geom.half), _ONE / (view.focal * np.float32(height))
    eye = _into(geom.axes, _along(_vector(view.position), _vector(geom.position), -_ONE))
    across = _times(_into(geom.axes, _vector(view.axes[0])), pixel)
    down = _times(_into(geom.axes, _vector(view.axes[1])), pixel)
    forward, light = _into(geom.axes, _vector(view.axes[2])), _into(geom.axes, _vector(view.light))
    color, label, sun = _times(_vector(geom.color), _WHITE), geom.label, _SUN * view.intensity
    receives = np.float32(_WHOLE if geom.receives_shadow else 0)
    # Whole and half numbers are exact, so a pixel's ray does not depend on the rectangle.
    last_x, last_y = _HALF * np.float32(width - 1), _HALF * np.float32(height - 1)
    for column in range(left, right, LANES):
        x = lanes.count() + (np.float32(column) - last_x)
        inside, middle = x <= last_x, _along(forward, across, x)
        for row in range(top, bottom):
            at, ray = row * width + column, _along(middle, down, np.float32(row) - last_y)
            depth, old = lanes.load(depths, at), lanes.load(colors, at)
            if shadow:
                t = _intersect(shape, half, _along(eye, ray, depth), light)[0]
                hit = inside & (t > _SHADOW_BIAS) & (t < _MISS)
                lanes.store(colors, at, where(hit, _shadowed(old), old))
                continue
            t, normal = _intersect(shape, half, eye, ray)
            hit = inside & (t > _ZERO) & (t + _TIE < depth)
            direct = sun * _most(_dot(normal, light), _ZERO)
            shade = _AMBIENT - _HEADLIGHT * _least(_dot(normal, forward), _ZERO) + direct
            lanes.store(colors, at, where(hit, _packed(color, shade, receives * direct), old))
            lanes.store(depths, at, where(hit, t, depth))
            lanes.store(labels, at, where(hit, label, lanes.load(labels, at)))


@inlined
def _trace(shadow: bool, geom: Any, view: Any, size: Any, area: Rectangle, canvas: Any) -> None:
    """With the shape as a constant, each gets a loop of its own."""
    if area[0] >= area[2] or area[1] >= area[3]:
        return
    if geom.shape == BOX:
        _trace_shape(BOX, shadow, geom, view, size, area, canvas)
    elif geom.shape == SPHERE:
        _trace_shape(SPHERE, shadow, geom, view, size, area, canvas)
    elif geom.shape == CAPSULE:
        _trace_shape(CAPSULE, shadow, geom, view, size, area, canvas)
    else:
        _trace_shape(CYLINDER, shadow, geom, view, size, area, canvas)


@inlined
def _copy(source: Array, target: Array) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@inlined
def _store_colors(colors: Ints, target: Array, pixels: int, stride: int, first: int) -> None:
    done = pixels // LANES * LANES if stride == 3 else 0
    for at in range(0, done, LANES):
        lanes.store_triples(target, 3 * at, lanes.load(colors, at))
    for at in range(done, pixels):
        pixel, write = colors[at], np.uintp(first + stride * at)
        target[write] = pixel & 0xFF
        target[write + np.uintp(1)] = pixel >> 8 & 0xFF
        target[write + np.uintp(2)] = pixel >> 16 & 0xFF


@inlined
def _interleave(source: Array, target: Array, pixels: int, place: int) -> None:
    if len(target) == pixels:
        _copy(source, target)
    elif len(target):
        _copy(source, target[place :: len(target) // pixels])


@threaded_kernel
def cast(
    jobs: Array, geoms: Array, size: Any, backdrops: Array, out: Array, spans: Ints, canvas: Array
) -> None:
    """Draw a picture of `size`, a width and a height, for each of the `JOB` records.

    Args:
        geoms: `GEOM` records `(slots, geoms)`.
        backdrops: copies of `canvas`.
        out: rows of bytes. `spans` `(3, 2)` has the start and the end of each of `PICTURES` in them.
            Without rows, the pictures go to `backdrops`.
        canvas: scratch bytes: the depths, colours and labels of `LANES` more than all pixels.
    """
    (width, height), padded = size, len(canvas) // CANVAS_BYTES
    depths, colors = (
        canvas[: 4 * padded].view(np.float32),
        canvas[4 * padded : 8 * padded].view(np.int32),
    )
    pixels, labels = width * height, canvas[8 * padded :]
    for job in jobs:
        view, own = job["view"], geoms[job.slot, job.first : job.end]
        if job.backdrop < 0:
            for at in range(padded):
                depths[at], colors[at], labels[at] = _FAR, _SKY, 0
        else:
            _copy(backdrops[job.backdrop], canvas)
        for geom in own:
            area = _bound(view, size, _vector(geom.position), _edges(geom), _ORIGIN, 8)
            _trace(False, geom, view, size, area, (depths, colors, labels))
        for geom in own:
            if geom.casts_shadow:
                area = _shadow_bound(view, size, geom)
                _trace(True, geom, view, size, area, (depths, colors, labels))
        if not len(out):
            _copy(canvas, backdrops[job.target])
            continue
        row = out[job.target]
        target = row[spans[0, 0] : spans[0, 1]]
        if len(target):
            _store_colors(colors, target, pixels, len(target) // pixels, 3 * job.place)
        _interleave(depths, row[spans[1, 0] : spans[1, 1]].view(np.float32), pixels, job.place)
        _interleave(labels, row[spans[2, 0] : spans[2, 1]], pixels, job.place)
