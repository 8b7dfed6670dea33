"""The lockbox on the table: a chest with a key, and a row of parts in bays on either side of it.

Every part has a knob of one size, which is pushed away from the robot to throw it, and pulled to
bring it back. The key is pushed like a knob, and the lid springs open if it goes in.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from metabench._util.arrays import Floats
from metabench.families.lockbox import rules
from metabench.tabletop import (
    Fixture,
    Geom,
    Hinge,
    Moving,
    Scene,
    Slide,
    box,
    cylinder,
    decor,
    frame,
    lamp,
    region,
    sphere,
    wire,
)
from metabench.tasks.cameras import Camera

COLORS = ("blue", "orange", "purple", "cyan", "pink", "green", "red", "white")
KINDS = ("slider", "lever", "bolt", "slider", "lever", "bolt", "slider", "lever")
NAMES = tuple(f"{color} {kind}" for color, kind in zip(COLORS, KINDS, strict=True))
"""Of the parts, in the wiring's order. A size has the first few."""

PITCH = 0.07  # m between bays
REST = 0.66  # m along y, of a knob's middle
TRAVEL = 0.045  # m from there to thrown
PLAY = 0.006  # m that a knob gives either way, locked or not
KNOB = 0.017  # m from a knob's middle to its sides
BOARD, KNOB_HEIGHT = 0.016, 0.045  # m; the board's top, and a knob's middle

_SPRING, _DAMPING, _MASS = 700.0, 50.0, 1.0  # N/m, N s/m and kg, all at the knob
"""A light knob would be knocked more than half way across before its limit stopped it."""
_ARM = 0.052  # m from a lever's hinge to its knob
_SWING = 2 * math.asin(TRAVEL / 2 / _ARM)  # rad from rest to thrown
_LID_SWING = 1.9  # rad
_CHEST = REST + TRAVEL + 0.075  # m along y, of its front
_CHEST_DEEP, _CHEST_TALL = 0.06, 0.04  # m; half of each
_FRONT = REST - 0.14  # m along y, of the board's edge
_LOOKED_AT = (0.0, 0.735, 0.07)
_MIDWAY = REST + TRAVEL / 2

_SLIDE = Slide((0, 1, 0), (-PLAY, PLAY), damping=_DAMPING, spring=_SPRING)


def _sliding(*geoms: Geom) -> Moving:
    return Moving([_SLIDE], geoms, (0.0, REST, KNOB_HEIGHT), mass=_MASS)


def _slider(color: str) -> tuple[list[Geom], Moving]:
    """A block on a rail."""
    rail = box((0.006, TRAVEL / 2 + 0.026, 0.002), (0.0, _MIDWAY, BOARD + 0.002), "steel")
    low = BOARD - KNOB_HEIGHT
    foot = box((0.026, KNOB + 0.001, 0.008), (0.0, 0.0, low + 0.009), color)
    return [rail], _sliding(box((KNOB + 0.003, KNOB, 0.014), material=color), *decor(foot))


def _bolt(color: str) -> tuple[list[Geom], Moving]:
    """A rod with an upright handle, which is shot through a guide."""
    level = BOARD + 0.008
    plate = box((0.013, TRAVEL / 2 + 0.03, 0.001), (0.0, _MIDWAY + 0.004, BOARD + 0.001), "steel")
    guide = box((0.018, 0.006, 0.009), (0.0, REST + TRAVEL + KNOB + 0.006, level + 0.001), "steel")
    drawn = decor(
        cylinder(KNOB + 0.002, 0.011, (0.0, 0.0, 0.003), color),
        cylinder(0.007, 0.008, (0.0, 0.0, -0.014), color),
        cylinder(0.007, 0.04, (0.0, 0.03, level - KNOB_HEIGHT), color, "y"),
    )
    return [plate, guide], _sliding(box((KNOB, KNOB, 0.014), material=None), *drawn)


def _lever(color: str) -> tuple[list[Geom], Moving]:
    """A ball on an arm, which swings over a hinge."""
    knob = (0.0, -TRAVEL / 2, _ARM * math.cos(_SWING / 2))
    pivot = (0.0, _MIDWAY, KNOB_HEIGHT - knob[2])
    limit, square = _SWING * PLAY / TRAVEL, _ARM**2
    hinge = Hinge((-1, 0, 0), (-limit, limit), damping=_DAMPING * square, spring=_SPRING * square)
    cheeks = [cylinder(0.034, 0.004, (x, *pivot[1:]), "steel", "x") for x in (-0.011, 0.011)]
    geoms = [sphere(KNOB + 0.002, knob, color), *wire([(0.0, 0.0, 0.0), knob], 0.006, color)]
    return cheeks, Moving([hinge], geoms, pivot, knob, _MASS)


def _key() -> tuple[list[Geom], Moving]:
    """It goes into the chest's lock."""
    level, reach = BOARD + 0.008 - KNOB_HEIGHT, _CHEST - REST - 0.012
    drawn = decor(
        cylinder(KNOB + 0.005, 0.017, (0.0, 0.004, -0.004), "yellow"),
        cylinder(0.009, 0.001, (0.0, 0.004, 0.013), "graphite"),
        box((0.007, reach / 2, 0.005), (0.0, reach / 2, level), "yellow"),
        *(box((0.008, 0.005, 0.005), (0.012, reach - y, level), "yellow") for y in (0.005, 0.022)),
    )
    return [], _sliding(box((KNOB, KNOB, 0.014), material=None), *drawn)


def _bay(row: int, mechanism: tuple[list[Geom], Moving], x: float, shuffled: bool) -> Fixture:
    """A mechanism, behind the lamp that shows how its try went."""
    fittings, moving = mechanism
    outcome = box((PITCH / 2 - 0.005, 0.012, 0.002), (0.0, REST - 0.076, BOARD), "graphite")
    geoms = [*decor(*fittings), lamp(outcome, row)]
    return Fixture(geoms, None, moving, (x, 0.0, 0.0), shuffled=shuffled)


def _chest(wide: float) -> Fixture:
    deep, tall = _CHEST_DEEP, _CHEST_TALL
    middle, wall = _CHEST + deep, 0.008
    case = decor(
        *frame((wide - wall, deep - wall), wall, tall, (0.0, middle, tall), "brick"),
        box((wide - wall, deep - wall, 0.004), (0.0, middle, 2 * tall - 0.016), "yellow"),
        *(
            sphere(0.022, (x * wide, middle - y, 2 * tall - 0.014), color)
            for x, y, color in ((-0.6, 0.0, "red"), (0.05, 0.01, "white"), (0.62, -0.01, "green"))
        ),
        box((0.026, 0.003, 0.026), (0.0, _CHEST, BOARD + 0.028), "yellow"),
        box((0.014, 0.001, 0.009), (0.0, _CHEST - 0.003, BOARD + 0.012), "graphite"),
    )
    top = (wide + 0.003, deep + 0.003, 0.01)
    lid = [
        box(top, (0.0, -deep, top[2]), "brick"),
        *decor(
            box((wide - wall, deep - wall, 0.001), (0.0, -deep, 0.0), "yellow"),
            *(
                box((0.009, top[1] + 0.001, top[2]), (x, -deep, top[2] + 0.001), "graphite")
                for x in (-0.68 * wide, 0.68 * wide)
            ),
        ),
    ]
    hinge = Hinge((-1, 0, 0), (-math.pi, math.pi), damping=0.03, spring=0.3)
    moving = Moving([hinge], lid, (0.0, middle + deep, 2 * tall), mass=0.1)
    return Fixture(case, None, moving, observed=False)


def _board(size: rules.Size) -> Fixture:
    """With a lamp for each try that is left."""
    half = (size.rows * PITCH / 2 + 0.01, (_CHEST - _FRONT) / 2, BOARD / 2)
    plate = box(half, (0.0, _FRONT + half[1], half[2]), "graphite")
    xs = (np.arange(size.tries) - (size.tries - 1) / 2) * PITCH
    bulbs = [cylinder(0.018, 0.003, (x, _FRONT + 0.024, BOARD), "dark-wood") for x in xs.tolist()]
    lamps = [lamp(bulb, size.rows + number, "yellow") for number, bulb in enumerate(bulbs)]
    return Fixture([*decor(plate), *lamps], None)


def bays(size: rules.Size) -> list[float]:
    """Where along x each part stands unless they are dealt, and last the key."""
    steps = [step for step in range(-size.parts // 2, size.parts // 2 + 1) if step]
    return [round(step * PITCH, 6) for step in (*steps, 0)]


@functools.cache
def scene(size: rules.Size, elevation: float) -> Scene:
    """Its objects are the knobs, in the order of the wiring's rows. The lid is not observed.

    Args:
        elevation: the degrees by which its camera looks down.
    """
    build = {"slider": _slider, "bolt": _bolt, "lever": _lever}
    mechanisms = [build[KINDS[row]](COLORS[row]) for row in range(size.parts)] + [_key()]
    half = size.rows * PITCH / 2 + 0.02
    away, down = 0.16 + 3.0 * half, math.radians(elevation)
    position = np.add(_LOOKED_AT, (0.0, -away * math.cos(down), away * math.sin(down)))
    return Scene(
        *(_bay(row, mechanisms[row], x, row < size.parts) for row, x in enumerate(bays(size))),
        _chest(0.66 * half),
        _board(size),
        goal_marker=False,
        view=region((-half, half), (_FRONT, _CHEST + 2 * _CHEST_DEEP), (0.0, 0.25)),
        camera=Camera(position.tolist(), _LOOKED_AT, fov=35.0),
    )


@functools.cache
def strokes(size: rules.Size) -> Floats:
    """How far each of the scene's joints goes from rest to thrown: the parts', the key's, the lid's."""
    parts = [_SWING if kind == "lever" else TRAVEL for kind in KINDS[: size.parts]]
    return np.array([*parts, TRAVEL, _LID_SWING])


def joints(size: rules.Size, boards: Floats) -> Floats:
    """Where the scene's joints come to rest on these boards, `(n, rows + 1)`."""
    thrown, lid = boards[:, size.places["thrown"]], boards[:, size.places["lid"]]
    return np.concatenate([thrown, lid, lid], axis=1) * strokes(size)


def lamps(size: rules.Size, boards: Floats) -> Floats:
    """`(n, rows + tries)`: 1 where the last try moved or -1 where it stuck, then the tries left."""
    outcome = boards[:, size.places["last_try"]] * (2 * boards[:, size.places["moved"]] - 1)
    left = np.arange(size.tries) < rules.tries_left(size, boards)[:, None]
    return np.concatenate([outcome + 0.0, left], axis=1)  # Adding 0 turns -0.0 into 0.0.
