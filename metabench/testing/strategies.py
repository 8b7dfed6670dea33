"""Hypothesis strategies for tasks and task sets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Floats
from metabench.benchmarks.members import Member
from metabench.errors import ConfigError, DependencyError
from metabench.tasks.compatibility import check_same_spaces, common_horizon
from metabench.tasks.family import BaseFamily
from metabench.tasks.keyed import Draws, derive
from metabench.tasks.kind import kind_of
from metabench.tasks.registry import find_family
from metabench.tasks.splits import count_tasks, draw_rows
from metabench.tasks.task import SPLITS, Task, tasks_from_rows
from metabench.tasks.task_set import TaskSet

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

FamilyLike: TypeAlias = str | type[BaseFamily]

_EDGE = 1e-9
"""How near to 0 and 1 a quantile gets: the ends of a range once rounded, yet finite for a gaussian."""
_MOST_CHOSEN = 16
"""Hypothesis chooses this many of a parameter's numbers. Any others come from a seed that it picks."""


def member_of(family: FamilyLike, keywords: Mapping[str, Any]) -> Member:
    """The registered family with that name or of that class, with its options and `physics=`."""
    cls = family if isinstance(family, type) and issubclass(family, BaseFamily) else None
    # A subclass inherits its parent's name, under which the parent would be tested in its place.
    if cls is None or "name" in vars(cls):
        name = cls.name if cls else cast(str, family)
        options = dict(keywords)
        physics = options.pop("physics", None)
        found = find_family(name, options)
        if cls in (None, type(found)):
            return Member(kind_of(found)).with_physics(physics)
    assert cls
    raise ConfigError(
        f'{cls.__name__} is not registered: put @mb.register("my-family") above the class'
    )


def tasks(family: FamilyLike, **options: Any) -> SearchStrategy[Task]:
    """Tasks from a family's whole task space, its edges included.

    Args:
        family: a registered family's name, or its class.
        options: the family's options, and `physics=` as in `mb.ML1`.
    """
    return _tasks_of(member_of(family, options))


def task_sets(
    *families: FamilyLike,
    min_size: int = 1,
    max_size: int = 8,
    horizon: int | None = None,
    goal_visible: bool | None = None,
    random_init: bool | None = None,
    **options: Any,
) -> SearchStrategy[TaskSet]:
    """Task sets over one or more families.

    Args:
        horizon: by default, what the families agree on.
        goal_visible, random_init: by default, both ways are tried.
        options: the families' options, and `physics=` as in `mb.ML1`.
    """
    st = _strategies()
    arguments.integer("the number of families", len(families))
    members = [member_of(family, options) for family in families]
    definitions = [member.family for member in members]
    check_same_spaces(definitions)
    if (listed := sum(count_tasks(each.kind, each.space) for each in members)) < min_size:
        raise ConfigError(f"min_size is {min_size}, but there are only {listed} distinct tasks")
    if random_init is None and not all(family.has_random_init for family in definitions):
        random_init = False
    any_task = st.one_of([_tasks_of(member) for member in members])
    strategy: SearchStrategy[TaskSet] = st.builds(
        TaskSet,
        st.lists(any_task, min_size=min_size, max_size=max_size, unique=True),
        goal_visible=st.booleans() if goal_visible is None else st.just(goal_visible),
        random_init=st.booleans() if random_init is None else st.just(random_init),
        horizon=st.just(common_horizon(definitions) if horizon is None else horizon),
    )
    return strategy


def _tasks_of(member: Member) -> SearchStrategy[Task]:
    kind, space, st = member.kind, member.space, _strategies()

    def task(draw: DrawFn) -> Task:
        if member.family.draws_own_tasks:
            draws = Draws(derive(draw(st.integers(0, 2**32)), 0))
            rows = draw_rows(kind, space, draws, draw(st.sampled_from(SPLITS)))
            return tasks_from_rows(kind, rows)[0]
        params = {
            name: values.quantile(_units(draw, math.prod(values.shape)).reshape(1, *values.shape))
            for name, values in space.items()
        }
        return tasks_from_rows(kind, kind.pack(params))[0]

    # With `map`, Hypothesis would report a failure by its quantiles rather than by the task.
    strategy: SearchStrategy[Task] = st.composite(task)()
    return strategy


def _units(draw: DrawFn, size: int) -> Floats:
    """Quantiles `(size,)`."""
    st = _strategies()
    unit = st.floats(_EDGE, 1 - _EDGE)
    if size <= _MOST_CHOSEN:
        return np.array([draw(unit) for _ in range(size)])
    units = Draws(derive(draw(st.integers(0, 2**32)), 0)).uniform("task", (size,))[0]
    chosen = draw(st.dictionaries(st.integers(0, size - 1), unit, max_size=_MOST_CHOSEN))
    units[list(chosen)] = list(chosen.values())
    return np.asarray(units)


def _strategies() -> ModuleType:
    try:
        from hypothesis import strategies
    except ImportError:
        raise DependencyError("these strategies need Hypothesis: pip install hypothesis") from None
    return strategies
