"""The base of the puzzles, and the explorer that plays them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Bools, Floats
from metabench.errors import ConfigError
from metabench.sim.physics import PHYSICS_PARAMETERS
from metabench.sim.tabletop.family import Tabletop
from metabench.sim.tabletop.state import TIME_LEFT, Seen, State
from metabench.tasks.family import Parameter, Params

LAMPS = 8
_LIMITS = {
    "mass": (0.5, 10.0),
    "friction": (0.2, 3.0),
    "damping": (0.5, 10.0),
    "gravity": (2.0, 20.0),
}
_PARAMETERS = {
    **PHYSICS_PARAMETERS,
    **{
        name: replace(PHYSICS_PARAMETERS[name], low=low, high=high)
        for name, (low, high) in _LIMITS.items()
    },
}
_JUMP = 0.02
"""A rise of the time left by more than this is a new episode, and not observation noise."""


class Puzzle(Tabletop):
    """A scene whose tasks look alike, and which allows one attempt in each episode.

    Its `goal` is the hidden variable: a place or, with `goal_marker=False`, any numbers. A guess has
    the same form, and the expert is the `attempt` of the true goal. Its own state begins with
    `blank`: set "committed" from the first moment at which tasks may differ, "lamps" to show the
    outcome, and "solved" on success.

    Attributes:
        trial_episodes: the most episodes that the explorer needs to solve a task.
        horizon: enough for any attempt. A benchmark may choose a longer one, but no shorter.
    """

    trial_episodes: int

    substeps = 5
    min_objects = 3
    signals: Mapping[str, int] = MappingProxyType({"lamps": LAMPS, "committed": 1, TIME_LEFT: 1})
    horizon_is_minimum = True

    @property
    def parameters(self) -> Mapping[str, Parameter]:  # type: ignore[override]
        """Narrower than other scenes', and without "scale": a larger object could stay in reach."""
        return _PARAMETERS

    @staticmethod
    def blank(count: int) -> dict[str, Array]:
        """The own state of `count` slots before an attempt: "lamps" `(n, 8)`, "committed", "solved"."""
        flags = {name: np.zeros(count, bool) for name in ("committed", "solved")}
        return {"lamps": np.zeros((count, LAMPS)), **flags}

    @staticmethod
    def success(s: State) -> Bools:
        """The own state "solved", `(n,)`."""
        solved: Bools = s.solved
        return solved

    @abstractmethod
    def attempt(self, s: Seen, guess: Floats) -> Floats:
        """Actions `(n, 4)` that would solve the task if its goal were `guess` `(n, goal_size)`."""

    @abstractmethod
    def first_guess(self, count: int) -> dict[str, Array]:
        """The explorer's memory before any episode: "guess" `(n, goal_size)`, and any others."""

    @abstractmethod
    def revise(self, memory: Mapping[str, Array], s: Seen) -> Mapping[str, Array]:
        """New values `(n, ...)` for some of the memory, given each observation.

        `memory["tried"]` is this episode's guess, and `memory["guess"]` will be the next one's.
        """

    def floor(self, task: Params) -> float:
        """The share of these tasks `(n, ...)` that the best single attempt solves.

        No policy without memory solves more, and the `rl2` wrapper counts as memory. By default, an
        attempt solves the tasks that have one goal.
        """
        counts = np.unique(self.goal(task), axis=0, return_counts=True)[1]
        return float(counts.max() / counts.sum())

    def solve(self, s: Seen) -> Floats:
        """The attempt of the true goal, `(n, 4)`."""
        return self.attempt(s, s.goal)

    def explorer(self) -> Explorer:
        """A new explorer, as `mb.explorer` returns it."""
        return Explorer(self)

    def check(self) -> None:
        super().check()
        arguments.integer(f"trial_episodes of {self.name}", getattr(self, "trial_episodes", None))
        if missing := Puzzle.signals.keys() - self.signals.keys():
            raise ConfigError(f"the puzzle {self.name} must keep the signal {missing.pop()!r}")
        if np.shape(self.first_guess(2).get("guess", ())) != (2, self.goal_size):
            raise ConfigError(
                f'{self.name}: `first_guess` must return a "guess" shaped like the goal, '
                f"(n, {self.goal_size})"
            )


class Explorer:
    """A puzzle's scripted policy that adapts. It sees observations alone, with their goals removed."""

    def __init__(self, puzzle: Puzzle) -> None:
        self._puzzle = puzzle
        self.reset()

    def reset(self) -> None:
        """Forget everything, as before another task."""
        self._memory: dict[str, Array] = {}
        self._time_left: Floats = np.zeros(0)

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> Floats:
        if isinstance(obs, Mapping) and "full_state" not in obs:
            raise ConfigError("an explorer needs the objects' poses: use Pixels(full_state=True)")
        puzzle = self._puzzle
        obs = np.asarray(obs["full_state"] if isinstance(obs, Mapping) else obs)
        if obs.dtype.kind != "f" or not obs.ndim or obs.shape[-1] < puzzle.layout.size:
            raise ConfigError(
                f"the explorer of {puzzle.name} needs its unnormalised state observations, shaped "
                f"(..., {puzzle.layout.size}), got {obs.dtype} values shaped {obs.shape}"
            )
        rows = obs[..., : puzzle.layout.size].reshape(-1, puzzle.layout.size).astype(float)
        arrays = puzzle.layout.views(rows)
        del arrays["goal"]
        s = Seen(arrays)
        vars(s)["substeps"] = puzzle.substeps
        memory = self._remember(s, arrays[TIME_LEFT][:, 0])
        return puzzle.attempt(s, memory["tried"]).clip(-1.0, 1.0).reshape(*obs.shape[:-1], 4)

    def _remember(self, s: Seen, time_left: Floats) -> dict[str, Array]:
        memory = self._memory
        if not memory:
            memory |= self._puzzle.first_guess(len(time_left))
            memory["tried"] = memory["guess"].copy()
        elif len(time_left) != len(self._time_left):
            raise ConfigError(
                f"this explorer remembers {len(self._time_left)} slots, and was given observations "
                f"of {len(time_left)}. Call its reset() first."
            )
        else:
            began = time_left > self._time_left + _JUMP
            memory["tried"] = np.where(began[:, None], memory["guess"], memory["tried"])
        self._time_left = time_left
        memory |= self._puzzle.revise(memory, s)
        return memory
