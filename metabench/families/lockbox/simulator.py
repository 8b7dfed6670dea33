"""The game's simulator. It keeps each slot as its observation, and makes tries on that in place."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from metabench._util.arrays import Array, Floats, Ints, Rows
from metabench.families.lockbox import rules
from metabench.tasks.family import BaseFamily, Outcome, Params, Settings, Simulator
from metabench.tasks.keyed import Draws


class GameSimulator(Simulator):
    """Plays a batch of lockboxes of one size.

    Attributes:
        boards: every slot's, `(slots, width)`.
    """

    known_finite = True

    def __init__(self, size: rules.Size, settings: Settings) -> None:
        self.size, self.settings = size, settings
        self._obs = np.zeros((settings.size, size.width + size.rows * size.parts), np.float32)
        self.boards, self._goals = np.split(self._obs, [size.width], axis=1)
        self._wiring = self._goals.reshape(settings.size, size.rows, size.parts)

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        self.boards[slots] = rules.new_boards(self.size, 1)
        self._goals[slots] = family.goal(task)
        return np.zeros((len(slots), 1))

    def step(self, slots: Rows, actions: Array, draws: Draws) -> Outcome:
        rows = np.full(len(self.boards), rules.NO_TRY)
        rows[slots] = actions
        over = rules.is_over(self.size, self.boards)[slots]
        rules.make_tries(self.size, self.boards, self._wiring, rows)
        opened = rules.is_open(self.size, self.boards)[slots]
        return Outcome((opened & ~over).astype(float), success=opened, terminated=over)

    def observe(self, slots: Rows) -> Array:
        return self._obs[slots]

    def goal(self, slots: Rows) -> Floats:
        return self._goals[slots]

    def state_dict(self) -> dict[str, Any]:
        return {"obs": self._obs.copy()}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._obs[:] = saved["obs"]
