"""The episode loop of an environment with `trial=`, where several episodes look like one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from metabench._util.arrays import Array, Rows, all_true, any_true, row_numbers
from metabench.runtime.loop import EpisodeLoop, Resample
from metabench.runtime.randomization import Randomization, Varied
from metabench.runtime.slots import Slots
from metabench.runtime.wrapping import EpisodeEnd, Wrapper


class TrialLoop(EpisodeLoop):
    """Its `reset`, `running`, `ended` and the frame's two flags refer to trials of `trial` episodes.

    The step after an episode's last ignores its action and begins the next episode. A trial ends
    terminated however its last episode ended, because no reward follows for a value to stand for.

    Attributes:
        info: the entries that trials add to `info`, each `(size,)`.
    """

    def __init__(
        self,
        slots: Slots,
        wrappers: Sequence[Wrapper],
        resample: Resample,
        trial: int,
        randomization: Randomization,
    ) -> None:
        if not any(isinstance(wrapper, EpisodeEnd) for wrapper in wrappers):
            wrappers = (*wrappers, EpisodeEnd())
        super().__init__(slots, wrappers, online=True, resample=resample)
        self.trial, self._randomization = trial, randomization
        self._trial_episode = np.zeros(self.size, np.int32)
        self._episode_end = np.zeros(self.size, bool)
        self.info = {"trial_episode": self._trial_episode, "episode_end": self._episode_end}

    def reset(self, slots: Rows, varied: tuple[Varied, ...]) -> None:
        """Begin each slot's next trial."""
        self.stack.forget(slots)
        super().reset(slots, varied)
        self._trial_episode[slots], self._episode_end[slots] = 0, False

    def step(self, slots: Rows, actions: Array) -> None:
        if not any_true(self._episode_end[slots]):
            self._step_episodes(slots, actions)
            return
        if not all_true(self.running[slots]):
            raise self._reset_needed(slots)
        numbers, between = row_numbers(slots, self.size), self._episode_end[slots]
        acting, starting = numbers[~between], numbers[between]
        if len(acting):  # First, so that a refused action leaves every slot as it was.
            self._step_episodes(acting, actions)
        with self.keeping_tasks():
            super().reset(starting if len(acting) else slots, self._randomization.current())
        self._trial_episode[starting] += 1
        self._episode_end[starting] = False

    def _step_episodes(self, slots: Rows, actions: Array) -> None:
        super().step(slots, actions)
        if any_true(ended := self.ended[slots]):
            over = ended & (self._trial_episode[slots] == self.trial - 1)
            self._episode_end[slots] = ended
            self.ended[slots], self.running[slots] = over, ~over
            self.frame.terminated[slots], self.frame.truncated[slots] = over, False

    def _per_slot(self) -> dict[str, Array]:
        return super()._per_slot() | self.info


def trial_steps(trial: int, horizon: int) -> int:
    """The most steps of a trial: those of its episodes, and one between each two."""
    return trial * (horizon + 1) - 1
