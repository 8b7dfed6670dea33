"""Things that run on a slide: a drawer, a window's sash, a plate and a handle."""

from __future__ import annotations

import math
from dataclasses import replace

from metabench._util.arrays import Floats
from metabench.families.mechanisms.mechanism import Mechanism, starting
from metabench.tabletop import (
    FLAT,
    UP,
    Fixture,
    Moving,
    Scene,
    Seen,
    Slide,
    box,
    capsule,
    carry,
    carry_reward,
    cylinder,
    decor,
    drive,
    press,
    region,
    touch_reward,
)
from metabench.tasks.registry import register

DRAWER_TRAVEL = 0.16  # m
BAR_RADIUS = 0.009  # m
LOOP = 0.03  # m behind the bar; the handle is observed there, where fingers hook into it

DRAWER = Fixture(
    (
        box((0.115, 0.1, 0.058), (0.0, 0.1, 0.058), "dark-wood"),
        *decor(box((0.122, 0.104, 0.005), (0.0, 0.102, 0.118), "wood")),
    ),
    at="cabinet",
    moving=Moving(
        (Slide((0, -1, 0), (0.0, DRAWER_TRAVEL), damping=5.0, friction=1.5),),
        (
            box((0.105, 0.01, 0.05), (0.0, -0.01, -0.01), "wood"),
            *(box((0.013, 0.09, 0.04), (x, 0.09, -0.02), "wood") for x in (-0.085, 0.085)),
            capsule(BAR_RADIUS, 0.08, (0.0, -0.085, 0.0), axis="x"),
            *(capsule(BAR_RADIUS, 0.04, (x, -0.054, 0.0), axis="y") for x in (-0.071, 0.071)),
            *decor(box((0.08, 0.09, 0.001), (0.0, 0.09, -0.061), "white")),
        ),
        pivot=(0.0, 0.0, 0.064),
        handle=(0.0, LOOP - 0.085, 0.0),
        mass=0.5,
    ),
)


class _Drawer(Mechanism):
    task_space = {"cabinet": region(x=(-0.1, 0.1), y=(0.88, 0.95))}
    tolerance = 0.03


@register("drawer-open-v1")
class DrawerOpen(_Drawer):
    """Hook the drawer's handle and pull it out."""

    scene = Scene(starting(DRAWER, 0.0, or_up_to=0.03))
    solved_at = DRAWER_TRAVEL
    reward = staticmethod(touch_reward)

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), BAR_RADIUS - LOOP, clearance=0.07)


@register("drawer-close-v1")
class DrawerClose(_Drawer):
    """Push the open drawer in."""

    scene = Scene(starting(DRAWER, DRAWER_TRAVEL, or_up_to=DRAWER_TRAVEL - 0.03))
    solved_at = 0.0
    handle_radius = BAR_RADIUS + LOOP


SASH_TRAVEL = 0.2  # m
PULL_HALF = 0.014  # m; a finger that is struck along its own slide can cross 2 cm

WINDOW = Fixture(
    (
        box((0.24, 0.03, 0.02), (0.0, 0.01, 0.02), "dark-wood"),
        box((0.24, 0.024, 0.01), (0.0, 0.012, 0.29), "dark-wood"),
        *(box((0.012, 0.024, 0.12), (x, 0.012, 0.16), "dark-wood") for x in (-0.228, 0.228)),
        box((0.108, 0.01, 0.12), (0.108, 0.022, 0.16), "glass"),
        *decor(box((0.008, 0.011, 0.12), (0.0, 0.022, 0.16), "dark-wood")),
    ),
    at="window",
    moving=Moving(
        (Slide((1, 0, 0), (0.0, SASH_TRAVEL), damping=3.0, friction=2.5),),
        (
            box((0.108, 0.01, 0.119), material="glass"),
            box((PULL_HALF, 0.03, 0.035), (-0.093, -0.04, -0.02), "orange"),
            *decor(
                *(box((0.012, 0.011, 0.12), (x, 0.0, 0.0), "white") for x in (-0.097, 0.097)),
                *(box((0.1, 0.011, 0.01), (0.0, 0.0, z), "white") for z in (-0.11, 0.11)),
                box((0.1, 0.011, 0.003), material="white"),
                box((0.003, 0.011, 0.11), material="white"),
            ),
        ),
        pivot=(-0.108, 0.0, 0.16),
        handle=(-0.093, -0.05, -0.02),
        mass=0.8,
    ),
    offset=(0.1, 0.0, 0.0),
)


class _Window(Mechanism):
    task_space = {"window": region(x=(-0.1, 0.1), y=(0.8, 0.9))}
    tolerance = 0.03
    handle_radius = PULL_HALF


@register("window-open-v1")
class WindowOpen(_Window):
    """Push the sash's handle to the right, until the window is open."""

    scene = Scene(starting(WINDOW, 0.0, or_up_to=0.04))
    solved_at = SASH_TRAVEL


@register("window-close-v1")
class WindowClose(_Window):
    """Push the sash's handle to the left, until the window is shut."""

    scene = Scene(starting(WINDOW, SASH_TRAVEL, or_up_to=SASH_TRAVEL - 0.04))
    solved_at = 0.0


# The plate runs along a track in the table, with a covered slot at its far end.
TRACK_LENGTH = 0.22  # m
PLATE_RADIUS, PLATE_HALF = 0.055, 0.012  # m

TRACK = Fixture(
    (
        box((0.085, 0.035, 0.025), (0.0, TRACK_LENGTH + 0.07, 0.025), None),
        *(box((0.012, 0.04, 0.025), (x, TRACK_LENGTH, 0.025), "green") for x in (-0.073, 0.073)),
        *decor(
            box((0.085, 0.035, 0.01), (0.0, TRACK_LENGTH + 0.07, 0.04), "green"),
            box((0.085, 0.02, 0.015), (0.0, TRACK_LENGTH + 0.085, 0.015), "green"),
            *(
                box((0.012, 0.013, 0.015), (x, TRACK_LENGTH + 0.052, 0.015), "green")
                for x in (-0.073, 0.073)
            ),
            box(
                (0.061, TRACK_LENGTH / 2 + 0.065, 0.0005),
                (0.0, TRACK_LENGTH / 2, 0.0005),
                "graphite",
            ),
            box((0.004, TRACK_LENGTH / 2, 0.0005), (0.0, TRACK_LENGTH / 2, 0.001), "steel"),
        ),
    ),
    at="track",
    moving=Moving(
        (Slide((0, 1, 0), (0.0, TRACK_LENGTH), damping=1.5, friction=1.2),),
        (
            cylinder(PLATE_RADIUS, PLATE_HALF, material="white"),
            *decor(
                cylinder(0.047, PLATE_HALF + 0.0003, material="blue"),
                cylinder(0.041, PLATE_HALF + 0.0006, material="white"),
            ),
        ),
        pivot=(0.0, 0.0, PLATE_HALF + 0.001),
        handle=(0.0, 0.0, PLATE_HALF),
    ),
)
PLATE_OUT = starting(TRACK, 0.0, or_up_to=0.05)
PLATE_IN = starting(TRACK, TRACK_LENGTH, or_up_to=TRACK_LENGTH - 0.03)
TRACK_AHEAD = {"track": region(x=(-0.1, 0.1), y=(0.58, 0.66))}
TRACK_ACROSS = {"track": region(x=(-0.05, 0.05), y=(0.62, 0.8))}


@register("plate-slide-v1")
class PlateSlide(Mechanism):
    """Push a plate by its rim into the slot ahead."""

    scene = Scene(PLATE_OUT)
    task_space = TRACK_AHEAD
    solved_at = TRACK_LENGTH
    tolerance = 0.03
    handle_radius = PLATE_RADIUS


@register("plate-slide-side-v1")
class PlateSlideSide(PlateSlide):
    """Push a plate by its rim into the slot on the left."""

    scene = Scene(replace(PLATE_OUT, yaw=math.pi / 2))
    task_space = TRACK_ACROSS


@register("plate-slide-back-v1")
class PlateSlideBack(Mechanism):
    """Press on a plate whose far rim is covered, and drag it out of the slot ahead."""

    scene = Scene(PLATE_IN)
    task_space = TRACK_AHEAD
    solved_at = 0.0
    tolerance = 0.03
    reward = staticmethod(touch_reward)

    def solve(self, s: Seen) -> Floats:
        return press(s, self.onward(s) - UP * 0.004)


@register("plate-slide-back-side-v1")
class PlateSlideBackSide(PlateSlideBack):
    """Press on a plate whose far rim is covered, and drag it out of the slot on the left."""

    scene = Scene(replace(PLATE_IN, yaw=math.pi / 2))
    task_space = TRACK_ACROSS


# The handle is on an arm that runs up and down a tower, as on a toaster.
HANDLE_TRAVEL = 0.1  # m
GRIP_HALF = (0.028, 0.012, 0.018)  # m

HANDLE = Fixture(
    (
        box((0.055, 0.04, 0.08), (0.0, 0.13, 0.08), "blue"),
        *decor(
            box((0.063, 0.048, 0.005), (0.0, 0.13, 0.005), "graphite"),
            box((0.013, 0.001, 0.065), (0.0, 0.09, 0.08), "graphite"),
            box((0.058, 0.043, 0.003), (0.0, 0.13, 0.16), "steel"),
        ),
    ),
    at="handle",
    moving=Moving(
        (Slide((0, 0, 1), (0.0, HANDLE_TRAVEL), damping=4.0, friction=2.0),),
        (
            box(GRIP_HALF, material="red"),
            box((0.012, 0.052, 0.01), (0.0, 0.04, -0.028), "steel"),
        ),
        pivot=(0.0, 0.0, 0.055),
        mass=0.2,
    ),
)
UP_HANDLE = starting(HANDLE, HANDLE_TRAVEL, or_up_to=HANDLE_TRAVEL - 0.02)
DOWN_HANDLE = starting(HANDLE, 0.0, or_up_to=0.02)
TOWER_AHEAD = {"handle": region(x=(-0.1, 0.1), y=(0.76, 0.86))}
TOWER_LEFT = {"handle": region(x=(-0.25, -0.15), y=(0.65, 0.8))}


@register("handle-press-v1")
class HandlePress(Mechanism):
    """Press the handle down."""

    scene = Scene(UP_HANDLE)
    task_space = TOWER_AHEAD
    solved_at = 0.0
    tolerance = 0.02

    def solve(self, s: Seen) -> Floats:
        return press(s, self.onward(s), depth=GRIP_HALF[2])


@register("handle-press-side-v1")
class HandlePressSide(HandlePress):
    """Press the handle down, on a tower that faces the robot's right."""

    scene = Scene(replace(UP_HANDLE, yaw=math.pi / 2))
    task_space = TOWER_LEFT


@register("handle-pull-v1")
class HandlePull(Mechanism):
    """Grip the handle by its ends and pull it up."""

    scene = Scene(DOWN_HANDLE)
    task_space = TOWER_AHEAD
    solved_at = HANDLE_TRAVEL
    tolerance = 0.02
    reward = staticmethod(carry_reward)
    width = 2 * GRIP_HALF[0]

    def solve(self, s: Seen) -> Floats:
        # The fingers would slip off at the stop, and every task's is at the same height.
        return carry(s, s.object * FLAT + s.goal * UP, self.width)


@register("handle-pull-side-v1")
class HandlePullSide(HandlePull):
    """Grip the handle across and pull it up, on a tower that faces the robot's right."""

    scene = Scene(replace(DOWN_HANDLE, yaw=math.pi / 2))
    task_space = TOWER_LEFT
    width = 2 * GRIP_HALF[1]
