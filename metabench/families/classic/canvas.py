"""Flat pictures made of boxes and discs."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from metabench._util.arrays import Array
from metabench.tasks.family import View

Point: TypeAlias = tuple[float, float] | Array
Colour: TypeAlias = tuple[int, int, int] | Array

PAPER = (250, 250, 248)
GROUND = (224, 226, 230)
MARK = (150, 154, 162)
GOAL = (240, 150, 40)
AGENT = (30, 90, 200)


class Canvas:
    """A picture that shows at least the rectangle from `low` to `high`, with y pointing up.

    Attributes:
        pixels: `(height, width, 3)` bytes.
        x, y: where the pixels' centres lie, `(width,)` and `(height, 1)`.
    """

    def __init__(self, view: View, low: tuple[float, float], high: tuple[float, float]) -> None:
        pitch = max((high[0] - low[0]) / view.width, (high[1] - low[1]) / view.height)
        across, down = (pitch * (np.arange(n) - (n - 1) / 2) for n in (view.width, view.height))
        self.x = (low[0] + high[0]) / 2 + across
        self.y = (low[1] + high[1]) / 2 - down[:, None]
        self.pixels = np.full((view.height, view.width, 3), PAPER, np.uint8)

    def box(self, low: Point, high: Point, colour: Colour) -> None:
        """Fill the rectangle between two corners."""
        rows = np.flatnonzero((self.y >= low[1]) & (self.y < high[1]))
        columns = np.flatnonzero((self.x >= low[0]) & (self.x < high[0]))
        self.pixels[np.ix_(rows, columns)] = colour

    def disc(self, centre: Point, radius: float, colour: Colour) -> None:
        """Fill a circle."""
        self.pixels[(self.x - centre[0]) ** 2 + (self.y - centre[1]) ** 2 <= radius**2] = colour
