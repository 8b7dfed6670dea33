"""The episode loop: which task each slot is on, its seed, and whether it may step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from metabench.arrays import Array, Ints, Keys, Rows, row_numbers
from metabench.draws.keyed import Draws, derive
from metabench.episodes.actions import ActionRules
from metabench.episodes.frame import Frame
from metabench.episodes.randomization import Varied
from metabench.episodes.slots import Slots, Starts
from metabench.episodes.wrapper import Wrapper, WrapperStack
from metabench.errors import ResetNeeded


class EpisodeLoop:
    """Runs episodes in `slots`, which may be in this process or on workers.

    Attributes:
        frame: what each slot last reported, after the wrappers.
        task_indices: the task that each slot was given.
        running: which slots may step.
        ended: which slots finished an episode, and have been neither reset nor given a task since.
    """

    def __init__(
        self,
        slots: Slots,
        wrappers: Sequence[Wrapper] = (),
        *,
        online: bool = False,
        resample: bool = False,
    ) -> None:
        self.slots = slots
        self.size = size = slots.size
        self.tasks = slots.tasks
        self.stack = WrapperStack(wrappers, self.tasks, size, online)
        self.frame = slots.frame
        if wrappers:
            self.frame = Frame(size, self.stack.obs_dtype, slots.frame.facts.dtype)
        families = self.tasks.definitions
        self.actions = ActionRules(families[0].action_space, any(f.clips_actions for f in families))
        self.task_indices = np.zeros(size, np.intp)
        self.running = np.zeros(size, bool)
        self.ended = np.zeros(size, bool)
        self._resample = resample
        self._chosen = np.zeros(size, bool)
        self._seeds = np.zeros(size, np.uint64)
        self._episodes = np.zeros(size, np.int64)

    def seed(self, slots: Rows, seeds: Keys) -> None:
        """Start the slots' episode streams afresh."""
        self._seeds[slots] = seeds
        self._episodes[slots] = 0
        self.stack.forget(slots)

    def set_task(self, slots: Rows, task_indices: Ints) -> None:
        """Choose the tasks of the slots' next episodes. Only their indices will travel."""
        self.task_indices[slots] = task_indices
        self.running[slots] = self.ended[slots] = False
        self._chosen[slots] = True
        self.stack.forget(slots)

    def reset(self, slots: Rows, varied: tuple[Varied, ...]) -> None:
        """Begin each slot's next episode."""
        numbers = row_numbers(slots, self.size)
        keys = derive(self._seeds[slots], self._episodes[slots])
        if self._resample:
            free = ~self._chosen[slots]
            self.set_task(numbers[free], Draws(keys[free]).integers("task", len(self.tasks)))
        try:
            self.slots.reset(Starts(numbers, self.task_indices[numbers], keys, varied))
            self._wrap(slots, None)
        except BaseException:
            self._abandon()
            raise
        self._episodes[slots] += 1
        self._chosen[slots] = self.ended[slots] = False
        self.running[slots] = True

    def step(self, slots: Rows, actions: Array) -> None:
        """Advance `slots`. `actions` has a row for every slot, and came from `actions.convert`."""
        running = self.running[slots]
        if np.count_nonzero(running) < len(running):  # Several times quicker than `all`.
            raise self._reset_needed(slots)
        prepared = self.actions.prepare(actions, slots, self.name)
        try:
            self.slots.step(slots, prepared)
            self._wrap(slots, prepared)
        except BaseException:
            self._abandon()
            raise
        self.ended[slots] = ended = self.frame.terminated[slots] | self.frame.truncated[slots]
        self.running[slots] = ~ended

    def name(self, slot: int) -> str:
        """How messages call a slot."""
        return f"slot {self.slots.first + slot}"

    def _wrap(self, slots: Rows, actions: Array | None) -> None:
        if self.stack.wrappers:
            self.stack.apply(self.slots.frame, slots, actions, self.frame)

    def _abandon(self) -> None:
        """After a failure some slots have moved and others have not, so no episode may go on."""
        self.running[:] = self.ended[:] = False

    def _reset_needed(self, slots: Rows) -> ResetNeeded:
        slot = int(row_numbers(slots, self.size)[self.running[slots].argmin()])
        if self.ended[slot]:
            cause = "its episode has ended"
        elif self._chosen[slot]:
            cause = "it was given a task by set_task"
        else:
            cause = "an error ended its episode" if self._episodes[slot] else "it was never reset"
        return ResetNeeded(f"{self.name(slot)} cannot step, because {cause}. Call reset() first.")
