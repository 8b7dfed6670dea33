"""Drawing the train, test and validation tasks of one kind.

Each function takes the `space` to draw from: the kind's own, or a narrower one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Floats, Ints
from metabench._util.resources import check_fits
from metabench.errors import ConfigError
from metabench.tasks.distributions import Distribution
from metabench.tasks.keyed import Draws, derive, key_of
from metabench.tasks.kind import STORED, TaskKind
from metabench.tasks.table import CHUNK, TaskTable, among, repeats

Space: TypeAlias = Mapping[str, Distribution]

TASKS_PER_FAMILY = 50
EXTRAPOLATE = "extrapolate"
INNER = 1 / 3
"""Under "extrapolate", training tasks take this share of every range, from its middle."""
OUTER = 1 / 6
"""And test tasks take this share, half from either end."""

_MAX_REDRAWS = 10_000
"""Of one task. Ten times as many in a row, of any tasks, also show that a space has run out."""
_NO_IDS = np.zeros(0, np.int64)


class Splits(NamedTuple):
    """A family's tasks. `shared` says that its space was so small that both sides hold all of it."""

    train: TaskTable
    test: TaskTable
    shared: bool = False


def draw_splits(
    kind: TaskKind, space: Space, seed: int, train: int, test: int, shift: str | None = None
) -> Splits:
    """Draw `train` and `test` distinct tasks, or all of a space too small for the standard split."""
    _check_shift(kind, shift)
    # Twice the rows, since joining the families copies them.
    check_fits(2 * 8 * kind.width * (train + test), f"the tasks of {kind!r}", "Ask for fewer.")
    if not shift and (size := count_tasks(kind, space)) < train + test:
        if train and test and size >= 2 * TASKS_PER_FAMILY:
            raise ConfigError(
                f"{kind!r} has {size:,} tasks, too few for {train:,} training tasks and {test:,} "
                f"other test tasks. Ask for {size:,} in all at most, as with "
                f"tasks_per_family={size // 2}."
            )
        whole = TaskTable.from_rows(kind, _all_rows(kind, space))
        none = whole.take(slice(0))
        return Splits(whole if train else none, whole if test else none, bool(train and test))
    trained = draw_split(kind, space, seed, "train", train, shift, _NO_IDS)
    return Splits(trained, draw_split(kind, space, seed, "test", test, shift, trained.ids))


def draw_split(
    kind: TaskKind, space: Space, seed: int, split: str, count: int, shift: str | None, taken: Ints
) -> TaskTable:
    """`count` tasks whose ids are not `taken`. A space that can be listed may have fewer left."""
    key = key_of("tasks", kind.family.drawn_as, seed, split)
    listed = _list_rows(kind, space, split, shift, count + len(taken)) if count else None
    if listed is None:
        return _draw_distinct(kind, space, key, split, count, shift, taken)
    shuffled = listed[derive(key, np.arange(len(listed))).argsort()]
    picked = TaskTable.from_rows(kind, shuffled[: count + len(taken)])
    picked.check_distinct()
    return picked.take(np.flatnonzero(~among(picked.ids, taken))[:count])


def draw_rows(
    kind: TaskKind, space: Space, draws: Draws, split: str, shift: str | None = None
) -> Floats:
    """One task for each row of `draws`, `(n, width)`. They may repeat."""
    family = kind.family
    params = dict(family.draw_tasks(draws, split, shift))
    for name, values in params.items():
        if space.get(name) is not kind.space.get(name):
            raise ConfigError(f"{family.name} draws {name!r} itself, so it cannot be narrowed")
        if np.shape(values)[:1] != (len(draws),):
            raise ConfigError(
                f"{family.name}: `draw_tasks` must return a row for each of {len(draws)} draws, but "
                f"{name!r} has the shape {np.shape(values)}"
            )
    for name in space.keys() - params.keys():
        quantiles = draws.uniform(name, space[name].shape)
        if shift == EXTRAPOLATE:
            quantiles = _outer(quantiles) if split == "test" else 0.5 + (quantiles - 0.5) * INNER
        params[name] = space[name].quantile(quantiles)
    return kind.checked_rows(params) if family.draws_own_tasks else kind.pack(params)


def count_tasks(kind: TaskKind, space: Space) -> float:
    """How many tasks the space has, if its distributions tell; otherwise infinitely many."""
    supports = [values.support() for values in space.values()]
    sizes = [math.inf if values is None else len(values) for values in supports]
    return math.inf if kind.family.draws_own_tasks else math.prod(sizes)


def _check_shift(kind: TaskKind, shift: str | None) -> None:
    family = kind.family
    allowed = family.shifts if family.draws_own_tasks else (EXTRAPOLATE,)
    if shift is not None and not allowed:
        raise ConfigError(f"{family.name} draws its own tasks, and has no shift: leave shift= out")
    if shift is not None:
        arguments.one_of("shift", shift, allowed)


def _draw_distinct(
    kind: TaskKind, space: Space, key: int, split: str, count: int, shift: str | None, taken: Ints
) -> TaskTable:
    """Task `i` is the first of index `i`'s own attempts that no earlier task equals.

    All indices attempt at once, and of two equal tasks the later one attempts again. That gives what
    going through them in order would, so a smaller count gives the first tasks of a larger one.
    """
    rows: Array = np.zeros((count, kind.width), np.int8)  # Until a number does not fit.
    ids = np.concatenate([taken, np.zeros(count, np.int64)])
    pending: Ints = np.arange(count)
    attempts, fruitless = np.zeros(count, np.int16), 0
    while len(pending):
        for start in range(0, len(pending), CHUNK):
            indices = pending[start : start + CHUNK]
            draws = Draws(derive(derive(key, indices), attempts[indices]))
            drawn = draw_rows(kind, space, draws, split, shift)
            if rows.dtype != STORED and (drawn != drawn.round().clip(-128, 127)).any():
                rows = rows.astype(STORED)
            rows[indices] = drawn
            ids[len(taken) + indices] = kind.ids(drawn)
        attempted, pending = len(pending), repeats(ids) - len(taken)
        attempts[pending] += 1
        fruitless = fruitless + attempted if len(pending) == attempted else 0
        if attempts[pending].max(initial=0) > _MAX_REDRAWS or fruitless > 10 * _MAX_REDRAWS:
            raise ConfigError(
                f"the task space of {kind.family.name} ran out of distinct tasks after "
                f"{len(ids) - len(pending):,}. Ask for fewer with tasks_per_family, or widen the space."
            )
    return TaskTable.from_rows(kind, rows, ids[len(taken) :].copy())


def _outer(u: Floats) -> Floats:
    return np.where(u < 0.5, u * OUTER, np.minimum(1 - (1 - u) * OUTER, np.nextafter(1, 0)))


def _list_rows(
    kind: TaskKind, space: Space, split: str, shift: str | None, needed: int
) -> Floats | None:
    """All the tasks that a split may have, where picking among them takes the place of drawing."""
    if kind.family.draws_own_tasks:
        listed = kind.family.list_tasks(split, shift) if space == kind.family.task_space else None
        return None if listed is None else kind.checked_rows(listed)
    if (size := count_tasks(kind, space)) == math.inf or (not shift and size >= needed):
        return None
    if not shift:
        return _all_rows(kind, space)
    inner, outer = _inner_and_outer(kind, space, int(size))
    return outer if split == "test" else inner


def _inner_and_outer(kind: TaskKind, space: Space, size: int) -> tuple[Floats, Floats]:
    """Split a space of listed values by distance from its centre: its inner quarter, its outer sixth."""
    if size > 10**7:
        raise ConfigError(f"{kind.family.name} has too many listed tasks ({size:,}) to shift")
    rows = _all_rows(kind, space)
    spans = np.ptp(rows, axis=0)
    offsets = (rows - rows.mean(axis=0)) / np.where(spans > 0, spans, 1)
    radii = (offsets * offsets).sum(axis=1).round(9)
    ranked = np.sort(radii)
    inner, outer = radii <= ranked[(size - 1) // 4], radii >= ranked[-1 - (size - 1) // 6]
    if (inner & outer).any():
        raise ConfigError(
            f"shift='extrapolate' needs a task space with an inner and an outer part, but the "
            f"{size} tasks of {kind.family.name} have none"
        )
    return rows[inner], rows[outer]


def _all_rows(kind: TaskKind, space: Space) -> Floats:
    """Every combination of the listed values. The last parameter changes fastest."""
    supports = {name: np.asarray(values.support()) for name, values in space.items()}
    sizes = [len(values) for values in supports.values()]
    choices = np.unravel_index(np.arange(math.prod(sizes)), sizes)
    return kind.pack({name: supports[name][c] for name, c in zip(supports, choices, strict=True)})
