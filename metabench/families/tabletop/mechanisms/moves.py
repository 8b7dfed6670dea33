"""Moves for a handle that its joint guides, so that it needs driving but no steering."""

from __future__ import annotations

import numpy as np

from metabench.arrays import Floats
from metabench.families.tabletop import robot
from metabench.families.tabletop.skills import (
    CLOSE,
    FLAT,
    UP,
    apart,
    descend_on,
    direction,
    first,
    move_to,
)
from metabench.families.tabletop.state import Seen
from metabench.families.tabletop.vectors import length


def drive(s: Seen, move: Floats, radius: float, clearance: float = 0.06) -> Floats:
    """Come down behind a handle of this `radius` with closed fingers, and push it by `move`."""
    ahead = direction(move * FLAT)
    contact = s.object - ahead * radius - (3 * ahead).clip(-1.0, 1.0) * robot.FIST_HALF
    behind = (apart(s.hand, contact) < 0.022) & (np.abs(s.hand - contact)[:, 2] < 0.012)
    return first(
        (length(move) < 0.005, move_to(s, s.hand, CLOSE)),
        (behind, move_to(s, contact + move, CLOSE)),
        otherwise=descend_on(s, contact - ahead * 0.012, CLOSE, clearance),
    )


def press(s: Seen, move: Floats, depth: float = 0.0) -> Floats:
    """Set the closed fingertips on a handle whose top is `depth` up, and take it by `move`."""
    contact = s.object + UP * (depth + robot.FINGERTIP)
    on_top = (apart(s.hand, contact) < 0.03) & (s.hand[:, 2] < contact[:, 2] + 0.001)
    return first(
        (on_top, move_to(s, contact + move, CLOSE)),
        otherwise=descend_on(s, contact - UP * 0.005, CLOSE, clearance=0.045),
    )
