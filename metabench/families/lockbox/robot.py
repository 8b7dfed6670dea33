"""The lockbox for the robot, on contact physics.

Every knob has a little play, whatever the wiring, and a spring that centers it. Pushing one through
half of its play, towards its other position, is a try. Only then is the wiring read, and if the try
is allowed, the knob's center jumps across and takes the knob with it. So the physics depends on the
board alone, and no force can feel or break a lock.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from metabench._util.arrays import Array, Bools, Floats
from metabench.families.lockbox import hand, rules, scene
from metabench.families.lockbox.embodied import Embodied
from metabench.families.lockbox.explorers import Explorer, NaiveExplorer
from metabench.families.lockbox.generator import Wired
from metabench.tabletop import Seen, State, Tabletop, region
from metabench.tasks.family import Parameter, Params
from metabench.tasks.keyed import Draws
from metabench.tasks.registry import register

TRY, SETTLED = 0.003 / scene.TRAVEL, 0.0015 / scene.TRAVEL
"""Shares of a knob's travel: a push of this much is a try, and within this much it is at its end."""
_LIMITS = {"mass": (0.5, 2.0), "friction": (0.2, 3.0), "damping": (0.75, 2.0)}
_ELEVATION = 33.0  # degrees; from higher up, the palm would hide the knobs beside the fingers


@register("lockbox-robot-v1")
class Robot(Wired, Tabletop):
    """Open the lid of a box whose parts lock each other in a hidden way, by pushing a few of them.

    The objects are the parts' knobs, and last the lid's key. The signals are the game's board, then
    "ready", which is 1 while a push would count as a try, the "lamps" and "time_left".
    """

    substeps = 5
    start_opening = 0.0
    hand_start = region(x=(-0.02, 0.02), y=(hand.FRONT, hand.FRONT + 0.01), z=(hand.LOW, hand.TOP))

    def __init__(self, size: str = "medium") -> None:
        super().__init__(size)
        self.scene = scene.scene(self.size, _ELEVATION)
        self._wide = wide = max(scene.bays(self.size))
        self.workspace = region((-wide, wide), (hand.FRONT, hand.BACK), (hand.LOW, hand.TOP))
        self.horizon = self.size.tries * hand.beat(self.size) + 1
        lamps = self.size.rows + self.size.tries
        self.signals = {**self.size.signals, "ready": 1, "lamps": lamps, "time_left": 1}
        self._strokes = scene.strokes(self.size)[:-1]

    @property
    def parameters(self) -> Mapping[str, Parameter]:  # type: ignore[override]
        """Narrower than other scenes': a knob that swung to and fro would make tries by itself."""
        usual = super().parameters
        narrowed = {name: replace(usual[name], low=a, high=b) for name, (a, b) in _LIMITS.items()}
        return {**usual, **narrowed}

    @property
    def observation_space(self) -> spaces.Box:  # type: ignore[override]
        """As any scene's, but the goal has bounds: those of a wiring."""
        usual = super().observation_space
        return spaces.Box(np.nan_to_num(usual.low, neginf=-1), np.nan_to_num(usual.high, posinf=1))

    def start(self, task: Params, draws: Draws | None) -> Mapping[str, Array]:
        count = len(task["wiring"])
        flags = {"ready": np.ones(count, bool), "tried_at": np.ones(count)}
        return self._showing(rules.new_boards(self.size, count)) | flags

    def update(self, s: State) -> Mapping[str, Array]:
        pushes = (s.joints[:, :-1] - s.centers[:, :-1]) * s.towards
        tried = s.ready & (pushes.max(axis=1) > TRY)
        # A decision holds one try at most, so that an observation shows every outcome.
        waiting = ~s.ready & (s.time_left[:, 0] < s.tried_at) & hand.is_clear(s.hand)
        ready = (s.ready & ~tried) | (waiting & (np.abs(pushes).max(axis=1) < SETTLED))
        if not tried.any():
            return {} if (ready == s.ready).all() else {"ready": ready}
        size, boards = self.size, s.board.copy()
        played, wiring = boards[tried], s.goal[tried].reshape(-1, size.rows, size.parts)
        rules.make_tries(size, played, wiring, pushes[tried].argmax(axis=1))
        boards[tried] = played
        tried_at = np.where(tried, s.time_left[:, 0], s.tried_at)
        tried_at[rules.is_over(size, boards)] = -1.0  # The time left never falls below this.
        return self._showing(boards) | {"ready": ready, "tried_at": tried_at}

    @staticmethod
    def success(s: State) -> Bools:
        opened: Bools = s.lid[:, 0] > 0
        return opened

    def reward(self, s: State) -> Floats:  # type: ignore[override]
        """It pays for tries and for thrown parts. A little for being ready draws the hand back.

        Once every try but the last has thrown a part, it pays for taking that one to the key. Without
        this, learners settle for throwing parts; paid any sooner, they waste tries to get there.
        """
        left, on_parts = rules.tries_left(self.size, s.board), self.size.tries - 1
        made = 1 - left / self.size.tries
        thrown = np.minimum(s.thrown.sum(axis=1), on_parts) / on_parts
        ready = (s.ready & (s.hand[:, 1] < scene.REST)) | (left == 0)
        abreast = (1 - np.abs(s.hand[:, 0]) / self._wide).clip(0.0)
        on_key = (thrown == 1) * np.where(left == 0, s.last_try[:, -1], 0.7 * abreast)
        shaping: Floats = 0.04 * made + 0.02 * ready + 0.3 * thrown + 0.2 * on_key
        return shaping

    def solve(self, s: Seen) -> Floats:
        over = (s.lid[:, 0] > 0.5) | (s.tries_left[:, 0] < 0.5 / self.size.tries)
        rows = self.best_tries(s.thrown.round(), s.task)
        return hand.carry_out(s, np.where(over, rules.NO_TRY, rows))

    def explorer(self) -> Embodied:
        """The game's explorer, with the scripted hand."""
        return Embodied(Explorer(self.size), self)

    def naive_explorer(self) -> Embodied:
        """The game's naive explorer, with the scripted hand."""
        return Embodied(NaiveExplorer(self.size), self)

    def _showing(self, boards: Floats) -> dict[str, Array]:
        """The own state that follows from the boards."""
        size, centers = self.size, scene.joints(self.size, boards)
        return {
            **{name: boards[:, place] for name, place in size.places.items()},
            "board": boards,
            "centers": centers,
            "towards": np.where(centers[:, :-1] > 0, -1.0, 1.0) / self._strokes,
            "lamps": scene.lamps(size, boards),
        }
