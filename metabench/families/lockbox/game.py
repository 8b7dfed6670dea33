"""The lockbox as a game, with one discrete action for each try."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Array
from metabench.families.lockbox.explorers import Explorer, NaiveExplorer
from metabench.families.lockbox.generator import Wired
from metabench.families.lockbox.pictures import DrawnSimulator
from metabench.sim.tabletop.appearance import VISUAL_PARAMETERS
from metabench.sim.tabletop.stills import STANDING_CAMERAS
from metabench.tasks.family import Params, PixelSupport, Settings, Simulator
from metabench.tasks.registry import register


@register("lockbox-v1")
class Game(Wired):
    """Open the lid of a box whose parts lock each other in a hidden way, within a few tries.

    Action `i` tries part `i`, and the last action the lid. The observation is the board, and then the
    goal. Once the lid is open or the tries are spent, one more step follows, whose action is ignored,
    so that a policy sees every outcome.
    """

    has_random_init = False
    can_repeat_actions = False
    render_modes = ("rgb_array", "depth_array")
    cameras = STANDING_CAMERAS
    render_fps = 2.0
    pixel_support = PixelSupport(("goal",), "close", ray_cast=True, parameters=VISUAL_PARAMETERS)

    def __init__(self, size: str = "medium") -> None:
        super().__init__(size)
        board, goal = self.size.width, self.size.rows * self.size.parts
        self.horizon = self.size.tries + 1
        self.action_space = spaces.Discrete(self.size.rows)
        self.observation_space = spaces.Box(np.array([0] * board + [-1] * goal, np.float32), 1.0)
        self.observation_parts = {**self.size.places, "goal": slice(board, board + goal)}

    def simulator(self, settings: Settings) -> Simulator:
        return DrawnSimulator(self.size, settings)

    def expert(self, obs: Array, task: Params) -> Array:
        return self.best_tries(obs[:, self.size.places["thrown"]], task)

    def explorer(self) -> Explorer:
        """A new explorer, as `mb.explorer` returns it."""
        return Explorer(self.size)

    def naive_explorer(self) -> NaiveExplorer:
        return NaiveExplorer(self.size)
