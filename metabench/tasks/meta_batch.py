"""Choosing meta-batches from a task set."""

from __future__ import annotations

from typing import Any

import numpy as np

from metabench.arrays import Ints
from metabench.draws.keyed import derive


class TaskStream:
    """Deals positions in a set whose tasks belong to `family_indices`, like cards from a deck.

    Within a meta-batch, families take turns, and no task repeats until the set is used up. Across
    meta-batches, the families and tasks that have been dealt least go first.
    """

    def __init__(self, family_indices: Ints, key: int) -> None:
        self._families = family_indices
        self._key = key
        self._rounds = 0
        self._uses = np.zeros(len(family_indices), np.int64)

    def draw(self, count: int) -> list[int]:
        """The next `count` positions."""
        positions: list[int] = []
        while len(positions) < count:
            dealt = self._order()[: count - len(positions)]
            self._uses[dealt] += 1
            self._rounds += 1
            positions += dealt.tolist()
        return positions

    def _order(self) -> Ints:
        everyone = np.arange(len(self._families))
        task_key, family_key = derive(derive(self._key, self._rounds), np.arange(2))
        by_family = np.lexsort((derive(task_key, everyone), self._uses, self._families))
        families = self._families[by_family]
        turn = everyone - np.searchsorted(families, families)
        family_uses = np.bincount(self._families, self._uses)[families]
        return by_family[np.lexsort((derive(family_key, families), family_uses, turn))]

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": self._rounds, "uses": self._uses.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._uses = np.array(state["uses"], np.int64).reshape(self._uses.shape)
        self._rounds = int(state["rounds"])
