"""Drawing the tasks of Meta-World's benchmarks, as Meta-World does."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from metabench._util import resources
from metabench.benchmarks.catalog import SUITES, Suite
from metabench.benchmarks.splitting import Drawn
from metabench.errors import ConfigError
from metabench.tasks.family import BaseFamily
from metabench.tasks.kind import kind_of
from metabench.tasks.registry import METAWORLD_PREFIX, find_family
from metabench.tasks.splits import TASKS_PER_FAMILY
from metabench.tasks.table import TaskTable, among
from metabench.tasks.task_set import TaskSet

_MAX_SEED = 2**32 - 2
"""NumPy's global generator takes 32 bits, and ML1 also uses the next seed."""


def versions_of(sides: Iterable[TaskSet]) -> dict[str, str]:
    """The versions of the other packages that simulate these tasks."""
    if any(name.startswith(METAWORLD_PREFIX) for side in sides for name in side.families):
        return {"metaworld": importlib.metadata.version("metaworld")}
    return {}


def draw_metaworld(
    name: str, suite: Suite, options: Mapping[str, Any], seed: int, count: int, shift: str | None
) -> Drawn:
    """The tasks of Meta-World's class `name`, such as "ML10", in its order."""
    if count != TASKS_PER_FAMILY or shift is not None:
        asked = f"shift={shift!r}" if shift is not None else f"tasks_per_family={count}"
        raise ConfigError(
            f"Meta-World cannot honour {asked}: it draws {TASKS_PER_FAMILY} tasks for each family, "
            "from its whole range. Slice its task sets, or use metabench's own families."
        )
    if seed > _MAX_SEED:
        raise ConfigError(f"Meta-World's seeds go up to {_MAX_SEED}, got {seed}")
    if name in SUITES:  # Meta-World's own lists, whose members and order differ from ours.
        env_dict = resources.require("metaworld.env_dict", "metaworld")
        members = getattr(env_dict, f"{name}_V3")
        sides = (members["train"], members["test"]) if suite.test else (members, ())
        suite = Suite(*(tuple(METAWORLD_PREFIX + each for each in side) for side in sides))
    train = draw_families([find_family(each, options) for each in suite.train], seed)
    test_seed = seed + 1 if name == "ML1" else seed
    test = draw_families([find_family(each, options) for each in suite.test], test_seed)
    both = test.take(among(test.ids, train.ids))
    notes = [f"As in Meta-World, train and test share {len(both)} tasks."] if len(both) else []
    notes += _describe_common_families(train, test)
    if name == "ML1":
        notes.append(f"As in Meta-World, the test tasks are the training tasks of seed {seed + 1}.")
    return Drawn(train, test, notes, [kind.family.name for kind in both.kinds])


def has_standard_tasks(train: TaskSet) -> bool:
    """Whether the set holds just what Meta-World draws for its families."""
    adapted = all(
        kind.family.name.startswith(METAWORLD_PREFIX) and not kind.added_physics
        for kind in train.kinds
    )
    return adapted and len(train) == TASKS_PER_FAMILY * len(train.families)


def draw_validation(train: TaskSet, test: TaskSet, seed: int) -> TaskTable:
    """More tasks of the training families, in neither set."""
    # A seed of two numbers starts a stream that no benchmark of Meta-World's has.
    drawn = draw_families(train.definitions, [seed, 1])
    return drawn.take(~among(drawn.ids, np.union1d(train.ids, test.ids)))


def draw_families(families: Iterable[BaseFamily], seed: int | list[int]) -> TaskTable:
    """Each family's tasks."""
    from metabench.families.adapters import sawyer

    # The stream that Meta-World gets by seeding NumPy's global generator. NumPy has frozen it.
    stream = np.random.RandomState(seed)
    tables = []
    for family in families:
        name, kind = family.name.removeprefix(METAWORLD_PREFIX), kind_of(family)
        # Meta-World keeps one task for each reset, and a reset draws twice.
        drawn = [sawyer.draw(name, stream.uniform) for _ in range(2 * TASKS_PER_FAMILY)]
        tables.append(TaskTable.from_rows(kind, kind.pack({"rand_vec": np.array(drawn[1::2])})))
        sawyer.layout(name)  # Needed later, and cheapest while the model is still loaded.
    return TaskTable.join(tables)


def _describe_common_families(train: TaskTable, test: TaskTable) -> list[str]:
    """What Meta-World's two sides have in common, although one would expect them not to."""
    notes, both = [], TaskTable.join([train, test])
    for kind in (kind for kind in test.kinds if kind in train.kinds):
        family = kind.family.name
        if len(train.kinds) > 1:
            notes.append(f"As in Meta-World, {family} is both a training and a test family.")
        goals = kind.goals(both.rows[both.kind_indices == both.kinds.index(kind)])
        if not np.ptp(goals, axis=0).any():
            notes.append(
                f"All train and test tasks of {family} have one goal: they differ only in where "
                "the objects start."
            )
    return notes
