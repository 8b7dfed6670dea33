"""The lockbox as a game, with one discrete action for each try."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Array, Floats
from metabench.families.lockbox import rules
from metabench.families.lockbox.explorers import Explorer, NaiveExplorer
from metabench.families.lockbox.generator import Wired
from metabench.families.lockbox.pictures import Drawn
from metabench.tasks.array_family import State
from metabench.tasks.family import Outcome, Params
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import register


@register("lockbox-v1")
class Game(Wired, Drawn):
    """Open the lid of a box whose parts lock each other in a hidden way, within a few tries.

    Action `i` tries part `i`, and the last action the lid. The observation is the board, and then the
    goal. Once the lid is open or the tries are spent, one more step follows, whose action is ignored,
    so that a policy sees every outcome.
    """

    has_random_init = False

    def __init__(self, size: str = "medium") -> None:
        super().__init__(size)
        board, goal = self.size.width, self.size.rows * self.size.parts
        self.horizon = self.size.tries + 1
        self.action_space = spaces.Discrete(self.size.rows)
        self.observation_space = spaces.Box(np.array([0] * board + [-1] * goal, np.float32), 1.0)
        self.observation_parts = {**self.size.places, "goal": slice(board, board + goal)}

    def start(self, task: Params, draws: Draws | None) -> State:
        return {"board": rules.new_boards(self.size, len(task["wiring"]))}

    def step(self, state: State, actions: Array, draws: Draws) -> Outcome:
        over = rules.is_over(self.size, state["board"])
        rules.make_tries(self.size, state["board"], state["wiring"], actions)
        opened = rules.is_open(self.size, state["board"])
        return Outcome((opened & ~over).astype(float), success=opened, terminated=over)

    def observe(self, state: State) -> Array:
        return np.concatenate([state["board"], self.goal(state)], axis=1, dtype=np.float32)

    def goal(self, task: Params) -> Floats:
        """The wiring, row after row."""
        return task["wiring"].reshape(len(task["wiring"]), -1)

    def expert(self, obs: Array, task: Params) -> Array:
        return self.best_tries(obs[:, self.size.places["thrown"]], task)

    def explorer(self) -> Explorer:
        """A new explorer, as `mb.explorer` returns it."""
        return Explorer(self.size)

    def naive_explorer(self) -> NaiveExplorer:
        return NaiveExplorer(self.size)
