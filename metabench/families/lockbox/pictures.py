"""Pictures of the game, which are those of the robot's scene without the robot or physics."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metabench._util.arrays import Array, Floats, Ints, Rows
from metabench.families.lockbox import rules, scene
from metabench.families.lockbox.simulator import GameSimulator
from metabench.sim.tabletop.appearance import Appearance
from metabench.sim.tabletop.stills import Stills
from metabench.tasks.cameras import Camera
from metabench.tasks.family import BaseFamily, Params, Settings, View
from metabench.tasks.keyed import Draws

_ELEVATION = 57.0  # degrees; with no hand in the way, the knobs' travel shows best from high up


class DrawnSimulator(GameSimulator):
    """It loads MuJoCo, for the scene's shapes, only once a picture is asked for."""

    def __init__(self, size: rules.Size, settings: Settings) -> None:
        super().__init__(size, settings)
        self._appearance = Appearance(settings.size)
        self._stills: Stills | None = None

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        if parameters:
            self._appearance.start(slots, parameters, draws)
            if self._stills:
                self._stills.restyle(slots)
        return super().start(family, slots, task, draws, parameters)

    def render(self, slot: int, view: View) -> Array:
        return self._posed(np.array([slot])).render(slot, view)

    def draw(
        self, slots: Rows, cameras: Sequence[str | Camera], show_goal: bool, out: Array
    ) -> None:
        self._posed(slots).draw(slots, cameras, out)

    def close(self) -> None:
        if self._stills:
            self._stills.close()

    def state_dict(self) -> dict[str, Any]:
        return {"game": super().state_dict(), **self._appearance.state_dict()}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        super().load_state_dict(saved["game"])
        self._appearance.load_state_dict(saved)

    def _posed(self, slots: Rows) -> Stills:
        size, settings, boards = self.size, self.settings, self.boards[slots]
        lamps = scene.lamps(size, boards)
        if self._stills is None:
            drawn, count = scene.scene(size, _ELEVATION), lamps.shape[1]
            self._stills = Stills(drawn, count, self._appearance, settings.size, settings.threads)
        self._stills.pose(slots, scene.joints(size, boards), lamps)
        return self._stills
