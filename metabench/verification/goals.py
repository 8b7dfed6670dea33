"""Deciding whether two stored goals are one, counting them, and finding them in a task set."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from decimal import Decimal
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Bools, Floats, Ints
from metabench.errors import ConfigError
from metabench.tasks.keyed import ID_BITS
from metabench.tasks.table import among
from metabench.tasks.task_set import TaskSet

LEAST_DECIMALS = 2
"""A goal such as `0.1 0.8` is taken as `0.10 0.80`, unless its whole log is that coarse."""
_FLOAT32_STEP, _FLOAT16_STEP = 2.0**-23, 2.0**-10  # Relative to a number's size.
_NOISE = 1e-9
"""An absolute difference that comes from arithmetic, not from another goal."""
_FINE_SLACK = 6e-6
"""From five decimals on, float32 rounding can flip the last digit."""
_TELLING_DIGITS = 4
"""If a goal is this many digits shorter than another that rounds to it, that is no chance."""


class Goal(NamedTuple):
    """A goal as some data shows it. Missing coordinates count as zero, as in `TaskSet.goals`.

    Attributes:
        slack: for each coordinate, how far rounding may have moved it. Empty for an exact goal.
    """

    values: tuple[float, ...]
    slack: tuple[float, ...] = ()

    @classmethod
    def rounded(cls, values: Sequence[float], least_decimals: int = LEAST_DECIMALS) -> Goal:
        """A goal that may have been rounded, to decimals or to significant digits.

        The values show the precision, and their printing does not: `0.081`, `0.081000` and
        `0.08100000023` are alike. Zeros get dropped, so `0.5 0.812` is `0.500 0.812`.
        """
        if not all(map(math.isfinite, values)):
            return cls(tuple(values))
        numbers, finest = _shortest(values), -decimals(values)
        significant = max(len(number.as_tuple().digits) for number in numbers)
        last = [max(finest, n.adjusted() - significant + 1) if n else finest for n in numbers]
        return cls(tuple(values), tuple(0.5 * 10.0 ** min(p, -least_decimals) for p in last))

    def matches(self, other: Goal) -> bool:
        """Whether both could be roundings of one goal."""
        if self.values == other.values:
            return True
        columns = list(zip_longest(*self, *other, fillvalue=0.0))
        if all(
            abs(a - b) <= _tolerance(min(abs(a), abs(b)), max(p, q), min(p, q))
            for a, p, b, q in columns
        ):
            return True
        if self.slack == other.slack and max(self.slack, default=0) > _FINE_SLACK:
            return False
        a, p, b, q = np.array(columns).T
        return _is_float16_of(a, b, q) or _is_float16_of(b, a, p)

    def __str__(self) -> str:
        more = " ..." if len(self.values) > 12 else ""
        return f"[{' '.join(f'{value:.8g}' for value in self.values[:12])}{more}]"


def decimals(values: Sequence[float]) -> int:
    """The most digits that any of these finite numbers needs after the point, as a float32."""
    return max(0, *(-int(number.as_tuple().exponent) for number in _shortest(values)))


class GoalIndex:
    """Finds the few of `values` `(goals, size)` that could have been rounded to a goal."""

    def __init__(self, values: Floats) -> None:
        from scipy.spatial import KDTree

        self._tree = KDTree(values)

    def near(self, values: Floats, slack: Floats) -> Any:
        """For each of the goals `(n, size)`, a list of positions."""
        size, coarsest = abs(values).max(axis=1), slack.max(axis=1)
        radius = _tolerance(size, coarsest, coarsest)
        rounding = 0.5 * 10.0**-LEAST_DECIMALS * (coarsest < _FINE_SLACK)
        radius += _through_float16(values, values, slack) * (_FLOAT16_STEP * size + rounding + 1e-7)
        return self._tree.query_ball_point(values, radius, p=np.inf)


def distinct(goals: Sequence[Goal]) -> tuple[list[int], int]:
    """The positions of the goals that are no rounding of another, and how many more may be none.

    `0.51` may be `0.512` rounded, but it is as likely `0.510` with its zero dropped.
    """
    if len(goals) < 2:
        return list(range(len(goals))), 0
    values, slack = np.zeros((2, len(goals), max(len(goal.values) for goal in goals)))
    for row, goal in enumerate(goals):
        values[row, : len(goal.values)], slack[row, : len(goal.slack)] = goal
    near = GoalIndex(values).near(values, slack)
    digits = -np.log10(slack + _NOISE).sum(axis=1)
    fine, halved = slack.max(axis=1) < _FINE_SLACK, _through_float16(values, values, slack)
    kept: set[int] = set()
    unsure = 0
    for row in np.lexsort((-digits, halved | ~fine)).tolist():  # The most exact come first.
        finer = [other for other in near[row] if other in kept and goals[row].matches(goals[other])]
        if fine[row] and halved[row]:  # Two float16s are one goal only if they are equal.
            finer = [o for o in finer if not halved[o] or np.allclose(values[o], values[row], 1e-5)]
        if not finer:
            kept.add(row)
        elif not fine[row] and digits[finer].max() - digits[row] < _TELLING_DIGITS - 0.5:
            unsure += 1
    return sorted(kept), unsure


def _shortest(values: Sequence[float]) -> list[Decimal]:
    return [Decimal(f"{round(value, 9):.7g}") for value in values]


def _tolerance(size: Any, coarser: Any, finer: Any) -> Any:
    return coarser + finer * (coarser < _FINE_SLACK) + _FLOAT32_STEP * size + _NOISE


def _is_float16_of(original: Floats, shown: Floats, slack: Floats) -> bool:
    """A float16 in full has too many digits to show whether it was rounded first."""
    in_full = 0 < slack.max() < _FINE_SLACK
    stored = [original, *(original.round(digits) for digits in (2, 3, 4) if in_full)]
    return bool(_through_float16(np.array(stored), shown, slack).any())


def _through_float16(original: Floats, shown: Floats, slack: Floats) -> Bools:
    """Whether each goal `shown` is how `original` prints as a float16, in full or in short."""
    with np.errstate(over="ignore", invalid="ignore"):
        half = original.astype(np.float16)
        in_full = abs(half - shown) <= _tolerance(abs(shown), slack, 0.0)
    in_short = np.isclose(half.astype(str).astype(float), shown, rtol=_FLOAT32_STEP, atol=0)
    return np.asarray((in_full | in_short).all(axis=-1))


class Reference:
    """A task set, and the other split of its benchmark where that is known.

    A task's whole vector of parameters, such as Meta-World's `rand_vec`, serves as its goal does.
    """

    def __init__(self, tasks: TaskSet, other: TaskSet | None = None) -> None:
        self.tasks = tasks
        self.other = other
        others = {"train": "test", "test": "train", "validation": "train or test"}
        self.other_split = others.get(tasks.split or "")
        self._indices: dict[tuple[bool, int], tuple[Floats, GoalIndex]] = {}

    def position(self, name: object) -> int:
        """That of the set's task with this id, or -1."""
        in_range = isinstance(name, int) and 0 <= name < 2**ID_BITS
        return int(self.tasks.table.find(np.array(name))) if in_range else -1

    def is_other(self, name: object) -> bool:
        """Whether a task of the other split has this id."""
        return name in self._other_ids

    def knows(self, task_id: int) -> bool:
        """Whether a task of either split has this id."""
        return self.position(task_id) >= 0 or self.is_other(task_id)

    def fits(self, values: tuple[float, ...]) -> bool:
        """Whether a vector has the size of a task's parameters, or of a goal padded with zeros."""
        goals, parameters = self.sizes
        is_goal = len(values) >= min(goals, default=0) and not any(values[max(goals, default=0) :])
        return is_goal or len(values) in parameters

    def matching(self, goal: Goal, *, other: bool = False) -> int:
        """How many goals this could be, up to 2: the set's, or those of the other split alone."""
        size = len(goal.values)
        if (other, size) not in self._indices:
            tasks = self.tasks
            if other:
                tasks = (
                    self.other[tasks.table.find(self.other.ids) < 0] if self.other else tasks[:0]
                )
            values = np.unique(vectors_of(tasks, np.arange(len(tasks)), size), axis=0)
            self._indices[other, size] = values, GoalIndex(values)
        known, index = self._indices[other, size]
        (near,) = index.near(np.array([goal.values]), np.array([goal.slack or (0.0,) * size]))
        found = (row for row in near if goal.matches(Goal(tuple(known[row].tolist()))))
        return len(list(itertools.islice(found, 2)))

    @functools.cached_property
    def sizes(self) -> tuple[set[int], set[int]]:
        """How many numbers the families' goals have, and how many their parameters."""
        kinds = self.tasks.kinds
        return {kind.goal_size for kind in kinds}, {kind.width for kind in kinds}

    @functools.cached_property
    def apart(self) -> bool:
        """Whether the other split has tasks, and none of them is in this set."""
        others = self.tasks.other_ids
        return bool(len(others) and not among(self.tasks.ids, others).any())

    @functools.cached_property
    def _other_ids(self) -> frozenset[int]:
        return frozenset(self.tasks.other_ids.tolist())


def vectors_of(tasks: TaskSet, positions: Ints, size: int) -> Floats:
    """All that could stand for these tasks in `size` numbers, `(any, size)`.

    That is a goal, or the parameters in the order of their names or in the declared one.
    """
    goals = tasks.table.goals(positions)
    goals = goals[~goals[:, size:].any(axis=1), :size]
    vectors = [np.pad(goals, ((0, 0), (0, size - goals.shape[1])))]
    for number, kind in enumerate(tasks.kinds):
        own = positions[tasks.family_indices[positions] == number]
        if len(own) and kind.width == size != kind.goal_size:
            declared = [values.reshape(len(own), -1) for values in tasks.params_at(own).values()]
            vectors += [tasks.table.rows[own, :size], np.hstack(declared)]
    return np.concatenate(vectors)


def are_equal(shown: Floats, own: Floats) -> Bools:
    """Whether each exact goal `(n, any)` is its task's own, but for float32's rounding."""
    size = max(shown.shape[1], own.shape[1])
    shown, own = (np.pad(goals, ((0, 0), (0, size - goals.shape[1]))) for goals in (shown, own))
    return np.asarray((abs(shown - own) <= _tolerance(abs(own), 0.0, 0.0)).all(axis=1))


def is_id(name: object, reference: Reference | None) -> bool:
    """Whether a task's name is one of metabench's hashes, and not another library's label."""
    if not isinstance(name, int):
        return False
    return 2**32 <= name < 2**ID_BITS or (reference is not None and reference.knows(name))


def as_reference(tasks: object) -> Reference | None:
    """What a user's `tasks` argument means. A benchmark stands for its train set."""
    if tasks is None or isinstance(tasks, Reference):
        return tasks
    if isinstance(tasks, TaskSet):
        return Reference(tasks)
    if isinstance(train := getattr(tasks, "train_tasks", None), TaskSet):
        return Reference(train, getattr(tasks, "test_tasks", None))
    hint = " For a number of tasks, write max_tasks=." if isinstance(tasks, int) else ""
    raise ConfigError(
        "tasks must be a benchmark or a TaskSet, such as benchmark.train_tasks or "
        f"mb.TaskSet(list_of_tasks), got a {type(tasks).__name__}.{hint}"
    )
