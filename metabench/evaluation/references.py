"""The solved episodes of a trial, and the scripted and optimal scores that they are read against."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class References(NamedTuple):
    """The means of comparable runs' fields of these names. Each is None unless all runs have it."""

    solved_episodes: float | None
    naive_explorer: tuple[float, ...] | None
    explorer: tuple[float, ...] | None
    optimum: float | None
    trial: int | None

    @classmethod
    def of(cls, runs: Sequence[Any]) -> References:
        """From results, or from an aggregate."""

        def mean(name: str) -> Any:
            if None in (each := [getattr(run, name) for run in runs]):
                return None
            value = np.mean(each, axis=0).tolist()
            return tuple(value) if isinstance(value, list) else value

        means = {name: mean(name) for name in cls._fields}
        return cls(**means | {"trial": runs[0].trial})

    @property
    def curves(self) -> dict[str, tuple[float, ...]]:
        """The explorers' curves, by their names for a reader."""
        named = {"naive explorer": self.naive_explorer, "explorer": self.explorer}
        return {name: curve for name, curve in named.items() if curve is not None}

    def cells(self) -> dict[str, str]:
        """Each as text, by its name for a reader. All are empty where there is no explorer."""
        cells = dict.fromkeys(("solved episodes", "naive explorer", "explorer", "optimum"), "")
        is_trial = self.explorer is not None and self.trial not in (None, 1)
        for name, curve in self.curves.items():
            cells[name] = f"{curve[-1]:.1%}" + (f" ({sum(curve):.2f} solved)" if is_trial else "")
        if is_trial:
            cells["solved episodes"] = f"{self.solved_episodes:.2f} of {self.trial}"
        if self.optimum is not None:
            cells["optimum"] = f"{self.optimum:.2f} solved"
        return cells

    def shown(self) -> dict[str, str]:
        """The `cells` that are not empty."""
        return {name: cell for name, cell in self.cells().items() if cell}

    def plain(self) -> dict[str, float | None]:
        """Numbers for a table: each explorer's last point and, in a trial, its solved episodes."""
        numbers = {"solved_episodes": self.solved_episodes}
        for name in ("naive_explorer", "explorer"):
            curve = getattr(self, name)
            numbers[name] = curve and curve[-1]
            numbers[f"{name}_solved_episodes"] = curve and self.trial and sum(curve)
        return numbers | {"optimum": self.optimum}
