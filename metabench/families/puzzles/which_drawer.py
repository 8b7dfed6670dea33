"""A chest of drawers with an interlock: opening one locks the others."""

from __future__ import annotations

import numpy as np

from metabench.families.puzzles.common import SHAPING, Array, Arrays, OneOfSeveral, bulb, centred
from metabench.tabletop import (
    CLOSE,
    Fixture,
    Moving,
    Scene,
    Seen,
    Slide,
    State,
    box,
    cylinder,
    decor,
    first,
    frame,
    lamp,
    move_to,
    region,
    wire,
)
from metabench.tasks.registry import register

PITCH = 0.14
XS = centred(3, PITCH)
FRONT, BAR, BAR_TOP = (
    0.8,
    0.73,
    0.07,
)  # m; the drawers' faces and their handles along y, and a height
BEHIND_BAR, LOW, TOP = 0.765, 0.055, 0.14  # m; limits of the hand
INTERLOCK, SEEN_INSIDE, TRAVEL = 0.015, 0.08, 0.1  # m of opening


def _drawer(number: int) -> Fixture:
    handle = (0.0, BAR - FRONT, BAR_TOP - 0.015)
    arms = [
        wire([(x, 0.0, 0.02), (x, handle[1], 0.02), (x, *handle[1:])], 0.004)
        for x in (-0.045, 0.045)
    ]
    drawer = [
        box((0.055, 0.008, 0.015), handle, "steel"),
        *arms[0],
        *arms[1],
        *decor(
            box((0.065, 0.005, 0.038), (0.0, -0.005, 0.046), "blue"),
            box((0.052, 0.06, 0.015), (0.0, 0.066, 0.04), "white"),
            *frame((0.052, 0.06), 0.006, 0.028, (0.0, 0.066, 0.044), "wood"),
        ),
        lamp(cylinder(0.026, 0.001, (0.0, 0.045, 0.055), "white"), number, "yellow", "white"),
    ]
    case = decor(box((PITCH / 2, 0.075, 0.046), (0.0, 0.0751, 0.046), "dark-wood"))
    moving = Moving([Slide((0, -1, 0), (0.0, TRAVEL), damping=6.0)], drawer, handle=handle)
    return Fixture([*case, *bulb(number, 0.0, 0.05, 0.092)], None, moving, (XS[number], FRONT, 0.0))


@register("which-drawer-v1")
class WhichDrawer(OneOfSeveral):
    """Open the one drawer that holds the prize. Opening one locks the others."""

    scene = Scene(
        *map(_drawer, range(len(XS))), view=region((-0.21, 0.21), (0.62, 0.92), (0.0, 0.26))
    )
    hand_start = region(x=(-0.03, 0.03), y=(0.755, BEHIND_BAR), z=(0.11, 0.13))
    workspace = region(x=(XS[0], XS[-1]), y=(0.64, BEHIND_BAR), z=(LOW, TOP))
    start_opening = 0.0
    horizon = 14

    def __init__(self) -> None:
        super().__init__([(x, BAR, BAR_TOP) for x in XS])

    def start(self, task: Arrays, draws: object) -> Arrays:
        count = len(task["goal"])
        return {
            **self.blank(count),
            "locks": np.zeros((count, len(XS)), bool),
            "due": np.full(count, INTERLOCK),
        }

    def update(self, s: State) -> Arrays:
        opened = np.where(s.locks, 0.0, s.joints)
        if not (now := opened.max(axis=1) > s.due).any():
            return {}
        choice, inside = opened.argmax(axis=1), now & s.committed
        others = now[:, None] & (np.arange(len(XS)) != choice[:, None])
        due = np.where(inside, np.inf, np.where(now, SEEN_INSIDE, s.due))
        changes = {"committed": s.committed | now, "locks": s.locks | others, "due": due}
        return changes | self.reveal(s, inside, choice)

    @staticmethod
    def reward(s: State) -> Array:
        behind = s.hand[:, 1] > s.objects[:, :, 1].min(axis=1)
        hooked = behind * np.minimum((TOP - s.hand[:, 2]) / (TOP - BAR_TOP), 1.0).clip(0.0)
        opened = (s.joints.max(axis=1) / SEEN_INSIDE).clip(0.0, 1.0)
        return np.asarray(SHAPING * (0.25 * hooked + 0.75 * opened))

    def attempt(self, s: Seen, guess: Array) -> Array:
        def go(y: float, z: float) -> Array:
            return move_to(s, guess * (1, 0, 0) + (0.0, y, z), CLOSE)

        abreast = np.abs(s.hand[:, 0] - guess[:, 0]) < 0.025
        hooked = abreast & (s.hand[:, 2] < BAR_TOP)
        return first((hooked, go(BAR - TRAVEL, LOW)), otherwise=go(BEHIND_BAR, LOW))
