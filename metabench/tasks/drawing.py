"""Drawing the train, test and validation tasks of a task space."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from metabench._util.arrays import Floats, Ints
from metabench._util.resources import check_fits
from metabench.errors import ConfigError
from metabench.tasks.family import BaseFamily
from metabench.tasks.keyed import Draws, derive, key_of
from metabench.tasks.task import Task, tasks_from_rows

TASKS_PER_FAMILY = 50
SHIFTS = ("extrapolate",)
INNER = 1 / 3
"""Under "extrapolate", training tasks take this share of every range, from its middle."""
OUTER = 1 / 6
"""And test tasks take this share, half from either end."""

_MAX_REDRAWS = 10_000
_COPIES = 4
"""About how many copies of the parameters exist while they are drawn."""


class Splits(NamedTuple):
    """A family's tasks. `shared` says that its space was so small that both sides hold all of it."""

    train: list[Task]
    test: list[Task]
    shared: bool = False


def shared_note(tasks: Sequence[Task]) -> str:
    """What a benchmark says when these, a family's whole task space, are on both its sides."""
    return f"Train and test share all {len(tasks)} tasks of {tasks[0].family}: it has too few to split."


def is_shared(task: Task, notes: Iterable[str]) -> bool:
    """Whether the notes say that `task` may be on both sides. Stored files have no other record."""
    declarations = (f" tasks of {task.family}: it has too few", "Meta-World, train and test share ")
    return any(declaration in note for note in notes for declaration in declarations)


def draw_splits(
    family: BaseFamily, seed: int, train: int, test: int, shift: str | None = None
) -> Splits:
    """Draw `train` and `test` distinct tasks, or all of a space too small for the standard split."""
    numbers = sum(math.prod(values.shape) for values in family.task_space.values())
    check_fits(_COPIES * 8 * numbers * (train + test), f"the tasks of {family!r}", "Ask for fewer.")
    if (listed := _listed(family)) is not None:
        if shift:
            inner, outer = _inner_and_outer(family, listed)
            return Splits(
                _pick(family, inner, seed, "train", train), _pick(family, outer, seed, "test", test)
            )
        if (size := _size(listed)) < train + test:
            if train and test and size >= 2 * TASKS_PER_FAMILY:
                raise ConfigError(
                    f"{family!r} has {size:,} tasks, too few for {train:,} training tasks and "
                    f"{test:,} other test tasks. Ask for {size:,} in all at most, as with "
                    f"tasks_per_family={size // 2}."
                )
            whole = tasks_from_rows(family, _all_rows(family, listed))
            return Splits(whole if train else [], whole if test else [], bool(train and test))
    taken: set[int] = set()
    return Splits(
        _draw(family, seed, "train", train, shift, taken),
        _draw(family, seed, "test", test, shift, taken),
    )


def draw_validation(
    family: BaseFamily, seed: int, count: int, shift: str | None, taken: set[int]
) -> list[Task]:
    """Draw like training tasks, but not the ids in `taken`, which grows. A small space gives fewer."""
    listed, enough = _listed(family), count + len(taken)
    if listed is None or (not shift and _size(listed) >= enough):
        return _draw(family, seed, "validation", count, shift, taken)
    rows = _inner_and_outer(family, listed)[0] if shift else _all_rows(family, listed)
    candidates = _pick(family, rows, seed, "validation", enough)
    tasks = [task for task in candidates if task.id not in taken][:count]
    taken.update(task.id for task in tasks)
    return tasks


def _draw(
    family: BaseFamily, seed: int, split: str, count: int, shift: str | None, taken: set[int]
) -> list[Task]:
    """Task `i` is the first of index `i`'s own attempts that no earlier task equals."""
    if not count:
        return []
    keys = derive(key_of("tasks", family.name, seed, split), np.arange(count))

    def attempts(indices: Ints, numbers: Ints) -> list[Task]:
        draws = Draws(derive(keys[indices], numbers))
        params = {
            name: values.quantile(_shifted(draws.uniform(name, values.shape), split, shift))
            for name, values in family.task_space.items()
        }
        return tasks_from_rows(family, family.pack(params))

    tasks = attempts(np.arange(count), np.zeros(count, int))
    for index in range(count):
        redraws = (
            task
            for first in range(1, _MAX_REDRAWS, 16)
            for task in attempts(np.array([index]), np.arange(first, first + 16))
        )
        while tasks[index].id in taken:
            if (redrawn := next(redraws, None)) is None:
                raise ConfigError(
                    f"the task space of {family.name} ran out of distinct tasks after {len(taken):,}. "
                    "Ask for fewer with tasks_per_family, or widen the space."
                )
            tasks[index] = redrawn
        taken.add(tasks[index].id)
    return tasks


def _shifted(u: Floats, split: str, shift: str | None) -> Floats:
    if shift is None:
        return u
    if split != "test":
        return 0.5 + (u - 0.5) * INNER
    return np.where(u < 0.5, u * OUTER, np.minimum(1 - (1 - u) * OUTER, np.nextafter(1, 0)))


def _inner_and_outer(family: BaseFamily, listed: Mapping[str, Floats]) -> tuple[Floats, Floats]:
    """Split a space of listed values by distance from its centre: its inner quarter, its outer sixth."""
    if (size := _size(listed)) > 10**7:
        raise ConfigError(f"{family.name} has too many listed tasks ({size:,}) to shift")
    rows = _all_rows(family, listed)
    spans = np.ptp(rows, axis=0)
    offsets = (rows - rows.mean(axis=0)) / np.where(spans > 0, spans, 1)
    radii = (offsets * offsets).sum(axis=1).round(9)
    ranked = np.sort(radii)
    inner, outer = radii <= ranked[(size - 1) // 4], radii >= ranked[-1 - (size - 1) // 6]
    if (inner & outer).any():
        raise ConfigError(
            f"shift='extrapolate' needs a task space with an inner and an outer part, but the "
            f"{size} tasks of {family.name} have none"
        )
    return rows[inner], rows[outer]


def _pick(family: BaseFamily, rows: Floats, seed: int, split: str, count: int) -> list[Task]:
    keys = derive(key_of("tasks", family.name, seed, split), np.arange(len(rows)))
    return tasks_from_rows(family, rows[np.argsort(keys)[:count]])


def count_tasks(family: BaseFamily) -> float:
    """How many tasks the family has: infinitely many, unless all its values can be listed."""
    return math.inf if (listed := _listed(family)) is None else _size(listed)


def _listed(family: BaseFamily) -> dict[str, Floats] | None:
    """Each parameter's possible values, if those of all can be listed."""
    supports = {name: values.support() for name, values in family.task_space.items()}
    listed = {name: values for name, values in supports.items() if values is not None}
    return listed if len(listed) == len(supports) else None


def _size(listed: Mapping[str, Floats]) -> int:
    return math.prod(map(len, listed.values()))


def _all_rows(family: BaseFamily, listed: Mapping[str, Floats]) -> Floats:
    columns = zip(*itertools.product(*listed.values()), strict=True)
    return family.pack({name: np.array(c) for name, c in zip(listed, columns, strict=True)})
