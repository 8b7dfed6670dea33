"""Hypothesis strategies for tasks and task sets."""

from __future__ import annotations

import math
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from metabench import arguments
from metabench.errors import DependencyError
from metabench.families.registry import find_family
from metabench.tasks.task import Task, tasks_from_rows
from metabench.tasks.task_set import TaskSet

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_EDGE = 1e-9
"""How near to 0 and 1 a quantile gets: the ends of a range once rounded, yet finite for a gaussian."""


def tasks(family: str, **options: Any) -> SearchStrategy[Task]:
    """Tasks from a family's whole task space, its edges included."""
    st, definition = _strategies(), find_family(family, options)
    space = definition.task_space

    def build(units: dict[str, list[float]]) -> Task:
        params = {
            name: values.quantile(np.reshape(units[name], (1, *values.shape)))
            for name, values in space.items()
        }
        return tasks_from_rows(definition, definition.pack(params))[0]

    sizes = {name: math.prod(values.shape) for name, values in space.items()}
    unit = st.floats(_EDGE, 1 - _EDGE)
    units = {name: st.lists(unit, min_size=size, max_size=size) for name, size in sizes.items()}
    strategy: SearchStrategy[Task] = st.fixed_dictionaries(units).map(build)
    return strategy


def task_sets(
    *families: str, min_size: int = 1, max_size: int = 8, horizon: int | None = None, **options: Any
) -> SearchStrategy[TaskSet]:
    """Task sets over one or more families, with goals shown or hidden and starts fixed or random."""
    st = _strategies()
    arguments.integer("the number of families", len(families))
    members = st.one_of([tasks(family, **options) for family in families])
    strategy: SearchStrategy[TaskSet] = st.builds(
        TaskSet,
        st.lists(members, min_size=min_size, max_size=max_size, unique=True),
        goal_visible=st.booleans(),
        random_init=st.booleans(),
        horizon=st.just(horizon),
    )
    return strategy


def _strategies() -> ModuleType:
    try:
        from hypothesis import strategies
    except ImportError:
        raise DependencyError("these strategies need Hypothesis: pip install hypothesis") from None
    return strategies
