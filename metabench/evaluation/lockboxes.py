"""What a score on the lockbox is read against beyond its floor, and what its samples are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from metabench.families.lockbox import generator, prior
from metabench.families.lockbox.game import Game
from metabench.families.lockbox.optimum import best_return
from metabench.families.lockbox.search import solution_lengths
from metabench.tasks.keyed import ID_BITS
from metabench.tasks.kind import kind_of
from metabench.tasks.registry import find_family
from metabench.tasks.table import SPLIT_CODES, TaskTable
from metabench.tasks.task import SPLITS
from metabench.tasks.task_set import TaskSet


def are_lockboxes(tasks: TaskSet) -> bool:
    """Whether all are a lockbox's. A set then has one level and one size, since their spaces differ."""
    return all(isinstance(family, generator.Wired) for family in tasks.definitions)


def is_plain_game(tasks: TaskSet, stepping: Mapping[str, Any]) -> bool:
    """Whether these are lockboxes on which the scripted hand, if any, makes every try as it is told."""
    undisturbed = not stepping["randomize"] and stepping["action_repeat"] == 1
    return are_lockboxes(tasks) and undisturbed and tasks.horizon >= tasks.definitions[0].horizon


def as_game(tasks: TaskSet) -> TaskSet:
    """Lockboxes without physics of their own, at the game level."""
    kind = kind_of(find_family(Game.name, tasks.definitions[0].options))
    return TaskSet(TaskTable.from_rows(kind, tasks.table.rows))


def optimum(tasks: TaskSet, episodes: int) -> float | None:
    """The optimum over all of small, if `tasks` are all of it or could be a held-out sample of it.

    A learner can do better on tasks that it was trained on, and solutions of one length are no sample.
    """
    size, wiring = prior.LISTED, generator.wirings_of(tasks.table)
    if wiring.shape[1] != size.rows:
        return None
    every = prior.all_wirings()
    if not set(map(bytes, wiring)) <= set(map(bytes, every)):
        return None
    trained = tasks.split == "train" or SPLIT_CODES.index("train") in tasks.table.splits
    if (trained and len(wiring) < len(every)) or not np.ptp(solution_lengths(wiring, size.tries)):
        return None
    return best_return(size, every, episodes)


def structures(tasks: TaskSet) -> tuple[int, ...] | None:
    """A hash of each task's structure, if the set was split off by structure and repeats one."""
    if not are_lockboxes(tasks):
        return None
    hashes = generator.structure_hashes(generator.wirings_of(tasks.table))
    by_structure = any(generator.in_split(hashes, split).all() for split in SPLITS)
    if not by_structure or len(np.unique(hashes)) == len(hashes):
        return None
    return tuple((hashes >> np.uint64(64 - ID_BITS)).tolist())
