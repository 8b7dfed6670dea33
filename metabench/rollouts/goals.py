"""Deciding whether two readings show the same goal, and counting distinct ones."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import NamedTuple

FLOAT32_ROUNDING = 2.0**-23
"""How far, relative to its size, a number moves when it is stored and printed as a float32."""
NOISE = 1e-9
"""An absolute difference that comes from arithmetic, not from another goal."""
FINE_SLACK = 6e-6
"""From five printed decimals on, float32 rounding can flip the last digit."""


class Goal(NamedTuple):
    """A goal as some data shows it. Missing coordinates count as zero, as in `TaskSet.goals`.

    Attributes:
        values: the coordinates.
        slack: for each, half a unit of its last printed digit. Empty if nothing was printed.
    """

    values: tuple[float, ...]
    slack: tuple[float, ...] = ()

    def matches(self, other: Goal) -> bool:
        """Whether both could be roundings of one goal."""
        if self.values == other.values:
            return True
        columns = zip_longest(self.values, other.values, self.slack, other.slack, fillvalue=0.0)
        for a, b, slack_a, slack_b in columns:
            coarse = max(slack_a, slack_b)
            printing = slack_a + slack_b if coarse < FINE_SLACK else coarse
            if not abs(a - b) <= printing + FLOAT32_ROUNDING * min(abs(a), abs(b)) + NOISE:
                return False
        return True

    def finer_than(self, other: Goal) -> bool:
        """Whether this reading has more digits."""
        return sum(self.slack) < sum(other.slack)

    @property
    def finite(self) -> bool:
        """Whether no coordinate is NaN or infinite."""
        return all(map(math.isfinite, self.values))

    def __str__(self) -> str:
        more = " ..." if len(self.values) > 12 else ""
        return f"[{' '.join(f'{value:.8g}' for value in self.values[:12])}{more}]"


class GoalIndex:
    """Distinct goals, sorted along one direction so that a look-up tries only near ones."""

    def __init__(self, exact: Iterable[Iterable[float]] = ()) -> None:
        # One shelf per power of two of the reach, so a coarse goal does not slow the fine ones.
        self._shelves: dict[int, list[tuple[float, Goal]]] = {}
        for values in set(map(tuple, exact)):
            goal = Goal(values)
            place, reach = _projected(goal)
            self._shelf(reach).append((place, goal))
        for shelf in self._shelves.values():
            shelf.sort()

    def __len__(self) -> int:
        return sum(map(len, self._shelves.values()))

    def count(self, goal: Goal, most: int) -> int:
        """How many of the goals match `goal`, up to `most`."""
        return len(list(islice(self._matches(goal), most)))

    def add(self, goal: Goal) -> bool:
        """Hold `goal` if it is new, or in place of a coarser reading. Says whether it did."""
        coarser = None
        for shelf, position in self._matches(goal):
            if not goal.finer_than(shelf[position][1]):
                return False
            coarser = shelf, position
        if coarser:
            del coarser[0][coarser[1]]
        place, reach = _projected(goal)
        bisect.insort(self._shelf(reach), (place, goal))
        return True

    def _shelf(self, reach: float) -> list[tuple[float, Goal]]:
        return self._shelves.setdefault(math.frexp(reach)[1], [])

    def _matches(self, goal: Goal) -> Iterator[tuple[list[tuple[float, Goal]], int]]:
        place, reach = _projected(goal)
        for exponent, shelf in self._shelves.items():
            window = reach + math.ldexp(1.0, exponent)
            position = bisect.bisect_left(shelf, (place - window,))
            while position < len(shelf) and shelf[position][0] <= place + window:
                if goal.matches(shelf[position][1]):
                    yield shelf, position
                position += 1


def _projected(goal: Goal) -> tuple[float, float]:
    """The goal's place on a line that no grid is parallel to, and how far rounding moves it."""
    place, reach = 0.0, 16 * NOISE
    for axis, (value, slack) in enumerate(zip_longest(goal.values, goal.slack, fillvalue=0.0)):
        weight = 1 / (axis + math.pi)
        place += weight * value
        reach += weight * (slack + FLOAT32_ROUNDING * abs(value) + NOISE)
    return place, reach
