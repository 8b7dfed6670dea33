"""A window whose sash slides sideways, in front of its fixed pane."""

from __future__ import annotations

from metabench._util.arrays import Floats
from metabench.families.tabletop.mechanisms.mechanism import Mechanism, drive, starting
from metabench.sim.tabletop.scene import Fixture, Moving, Scene, Slide, box, decor, region
from metabench.sim.tabletop.state import Seen
from metabench.tasks.registry import register

TRAVEL = 0.2  # m
HANDLE_HALF = 0.014  # m; a finger that is struck along its own slide can cross 2 cm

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
        (Slide((1, 0, 0), (0.0, TRAVEL), damping=3.0, friction=2.5),),
        (
            box((0.108, 0.01, 0.119), material="glass"),
            box((HANDLE_HALF, 0.03, 0.035), (-0.093, -0.04, -0.02), "orange"),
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

    def solve(self, s: Seen) -> Floats:
        return drive(s, self.onward(s), HANDLE_HALF)


@register("window-open-v1")
class WindowOpen(_Window):
    """Push the sash's handle to the right, until the window is open."""

    scene = Scene(starting(WINDOW, 0.0, or_up_to=0.04))
    solved_at = TRAVEL


@register("window-close-v1")
class WindowClose(_Window):
    """Push the sash's handle to the left, until the window is shut."""

    scene = Scene(starting(WINDOW, TRAVEL, or_up_to=TRAVEL - 0.04))
    solved_at = 0.0
