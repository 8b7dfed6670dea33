"""Choosing a meta-batch from a task set."""

from __future__ import annotations

import numpy as np

from metabench.arrays import Ints
from metabench.draws.keyed import derive


def meta_batch(family_indices: Ints, count: int, key: int) -> list[int]:
    """`count` positions in a set whose tasks belong to `family_indices`.

    Families take turns in a random order, each giving a random task that it has not yet given. Once
    the set is used up, a new round begins.
    """
    size = len(family_indices)
    rounds = [
        _one_round(family_indices, int(round_key))
        for round_key in derive(key, np.arange(-(-count // size)))
    ]
    positions: list[int] = np.concatenate(rounds)[:count].tolist()
    return positions


def _one_round(family_indices: Ints, key: int) -> Ints:
    size = len(family_indices)
    task_key, family_key = derive(key, np.arange(2))
    by_family = np.lexsort((derive(task_key, np.arange(size)), family_indices))
    families = family_indices[by_family]
    turn = np.arange(size) - np.searchsorted(families, families)
    return by_family[np.lexsort((derive(family_key, families), turn))]
