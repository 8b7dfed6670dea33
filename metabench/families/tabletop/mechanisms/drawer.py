"""A drawer in a cabinet."""

from __future__ import annotations

from metabench._util.arrays import Floats
from metabench.families.tabletop.mechanisms.mechanism import (
    Mechanism,
    drive,
    starting,
    touch_reward,
)
from metabench.sim.tabletop.scene import Fixture, Moving, Scene, Slide, box, capsule, decor, region
from metabench.sim.tabletop.state import Seen
from metabench.tasks.registry import register

TRAVEL = 0.16  # m
BAR_RADIUS = 0.009  # m
LOOP = 0.03  # m behind the bar; the handle is observed there, where fingers hook into it

DRAWER = Fixture(
    (
        box((0.115, 0.1, 0.058), (0.0, 0.1, 0.058), "dark-wood"),
        *decor(box((0.122, 0.104, 0.005), (0.0, 0.102, 0.118), "wood")),
    ),
    at="cabinet",
    moving=Moving(
        (Slide((0, -1, 0), (0.0, TRAVEL), damping=5.0, friction=1.5),),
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
    solved_at = TRAVEL
    reward = staticmethod(touch_reward)

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), BAR_RADIUS - LOOP, clearance=0.07)


@register("drawer-close-v1")
class DrawerClose(_Drawer):
    """Push the open drawer in."""

    scene = Scene(starting(DRAWER, TRAVEL, or_up_to=TRAVEL - 0.03))
    solved_at = 0.0

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), BAR_RADIUS + LOOP)
