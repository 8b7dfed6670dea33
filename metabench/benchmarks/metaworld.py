"""Meta-World's own benchmarks: the tasks that its classes draw for a seed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from metabench.benchmarks.catalog import SUITES, Suite
from metabench.benchmarks.drawing import TASKS_PER_FAMILY, Drawn
from metabench.errors import ConfigError
from metabench.families.adapters import sawyer
from metabench.tasks.family import BaseFamily
from metabench.tasks.registry import METAWORLD_PREFIX, find_family
from metabench.tasks.task import Task, tasks_from_rows

_MAX_SEED = 2**32 - 2
"""NumPy's global generator takes 32 bits, and ML1 also uses the next seed."""


def draw_metaworld(
    kind: str, suite: Suite, options: Mapping[str, Any], seed: int, count: int, shift: str | None
) -> Drawn:
    """The tasks of Meta-World's class `kind`, such as "ML10", in its order."""
    if count != TASKS_PER_FAMILY or shift is not None:
        asked = f"shift={shift!r}" if shift is not None else f"tasks_per_family={count}"
        raise ConfigError(
            f"Meta-World cannot honour {asked}: it draws {TASKS_PER_FAMILY} tasks for each family, "
            "from its whole range. Slice its task sets, or use metabench's own families."
        )
    if seed > _MAX_SEED:
        raise ConfigError(f"Meta-World's seeds go up to {_MAX_SEED}, got {seed}")
    if kind in SUITES:  # Meta-World's own lists, whose members and order differ from ours.
        from metaworld import env_dict

        members = getattr(env_dict, f"{kind}_V3")
        sides = (members["train"], members["test"]) if suite.test else (members, ())
        suite = Suite(*(tuple(METAWORLD_PREFIX + name for name in side) for side in sides))
    train = draw_families([find_family(name, options) for name in suite.train], seed)
    test_seed = seed + 1 if kind == "ML1" else seed
    test = draw_families([find_family(name, options) for name in suite.test], test_seed)
    notes = _overlaps(train, test)
    if kind == "ML1":
        notes.append(f"As in Meta-World, the test tasks are the training tasks of seed {seed + 1}.")
    return Drawn(train, test, notes)


def draw_families(families: Iterable[BaseFamily], seed: int | list[int]) -> list[Task]:
    """Each family's tasks, as Meta-World draws them."""
    # The stream that Meta-World gets by seeding NumPy's global generator. NumPy has frozen it.
    stream = np.random.RandomState(seed)
    tasks = []
    for family in families:
        name = family.name.removeprefix(METAWORLD_PREFIX)
        # Meta-World keeps one task for each reset, and a reset draws twice.
        drawn = [sawyer.draw(name, stream.uniform) for _ in range(2 * TASKS_PER_FAMILY)]
        tasks += tasks_from_rows(family, family.pack({"rand_vec": np.array(drawn[1::2])}))
        sawyer.layout(name)  # Needed later, and cheapest while the model is still loaded.
    return tasks


def _overlaps(train: list[Task], test: list[Task]) -> list[str]:
    """What Meta-World's two sides have in common, although one would expect them not to."""
    notes = []
    if shared := set(train) & set(test):
        notes.append(f"As in Meta-World, train and test share {len(shared)} tasks.")
    trained = {task.family for task in train}
    for family in dict.fromkeys(task.family for task in test if task.family in trained):
        if len(trained) > 1:
            notes.append(f"As in Meta-World, {family} is both a training and a test family.")
        goals = np.array([task.goal for task in train + test if task.family == family])
        if not np.ptp(goals, axis=0).any():
            notes.append(
                f"All train and test tasks of {family} have one goal: they differ only in where "
                "the objects start."
            )
    return notes
