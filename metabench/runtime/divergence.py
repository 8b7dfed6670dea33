"""Episodes whose simulation diverges: how they are found, what they return, and when it is an error."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from metabench._util.arrays import Array, Bools, Ints, all_true
from metabench.errors import SimulationError
from metabench.runtime.policies import ActionRules
from metabench.tasks.family import BaseFamily, Simulator
from metabench.tasks.keyed import Draws
from metabench.tasks.task import Task

_LARGEST = np.float32(1e18)
"""Its square still fits in float32."""
_IDLE_STEPS = 1000
"""Beyond these, the return of doing nothing is extrapolated."""
_LEAST_WINDOW = 50  # episodes

_forbidden = contextvars.ContextVar("forbidden", default=False)


def broken_rows(values: Array) -> Bools | Literal[False]:
    """Which rows hold NaN, an infinity or a number beyond `_LARGEST`; False if none does."""
    if names := values.dtype.names:
        parts = [rows for name in names if (rows := broken_rows(values[name])) is not False]
        return np.any(parts, axis=0) if parts else False
    if values.dtype.kind != "f" or all_true(sound := np.abs(values) <= _LARGEST):
        return False
    return np.asarray(~sound.reshape(len(values), -1).all(axis=1))


def idle_return(
    simulator: Simulator, family: BaseFamily, slot: Ints, key: Array, horizon: int
) -> float:
    """What the action nearest to zero earns in a slot `(1,)` whose episode has just begun."""
    rules = ActionRules(family.action_space, clip=True)
    action = np.zeros((1, *rules.shape)).clip(rules.low, rules.high).astype(rules.dtype)
    rewards = []
    for step in range(1, min(horizon, _IDLE_STEPS) + 1):
        outcome = simulator.step(slot, action.copy(), Draws(key, np.array([step], np.int32)))
        reward = np.asarray(outcome.reward, float).reshape(1)
        if np.any(broken_rows(reward) | broken_rows(simulator.observe(slot))):
            break
        rewards.append(reward.item())
        if np.any(outcome.terminated | outcome.truncated):
            return sum(rewards)
    return float(np.mean(rewards)) * horizon if rewards else 0.0


def forfeit(earned: float, steps: int, horizon: int, idle: float) -> float:
    """The last reward of an episode that diverged after it had `earned` so much in `steps` steps.

    It leaves the least of three returns: what was earned, the same pace kept up until the horizon,
    and the `idle` one. So a policy gains nothing by ending its costs early, or by a runaway reward.
    """
    at_this_pace = earned / steps * horizon if steps else 0.0
    return max(min(earned, at_this_pace, idle) - earned, -float(_LARGEST))


@contextlib.contextmanager
def forbidden() -> Iterator[None]:
    """Within this block, and in this thread, even one diverged episode is an error."""
    token = _forbidden.set(True)
    try:
        yield
    finally:
        _forbidden.reset(token)


def too_often(task_indices: Sequence[int], episodes: int) -> bool:
    """Whether it is an error that, out of `episodes`, one diverged on each of `task_indices`.

    A deterministic policy repeats one accident in all episodes of a task, so it takes three tasks to
    show that a tenth is no accident.
    """
    count = len(task_indices)
    if _forbidden.get():
        return count > 0
    most = count >= 3 and count > episodes / 2
    return most or (len(set(task_indices)) >= 3 and count > episodes / 10)


def error(
    count: int, episodes: int, task: Task, step: int, drawn: Mapping[str, float]
) -> SimulationError:
    """For `count` diverged episodes, the last of which ran `task` with the `drawn` parameters."""
    randomized = f" with the randomized parameters {dict(drawn)}" if drawn else ""
    return SimulationError(
        f"the simulation diverged in {count} of {episodes} episodes, such as at step {step} on task "
        f"{task.id}, {task!r}{randomized}. MuJoCo found it unstable, or an observation or a reward "
        "was not a finite number. Narrow the physical parameters, or mend the family."
    )


@dataclass
class RecentEpisodes:
    """Counts the episodes of an environment of `size` slots, and remembers the latest that diverged.

    Attributes:
        diverged: for each, how many episodes had begun by then, and its task's index.
    """

    size: int
    begun: int = 0
    diverged: list[tuple[int, int]] = field(default_factory=list)

    @property
    def window(self) -> int:
        """How many episodes count as recent."""
        return min(self.begun, max(self.size, _LEAST_WINDOW))

    def add(self, task_indices: Sequence[int]) -> list[int]:
        """Take in episodes that have just diverged. Returns the task indices of all recent ones."""
        kept = [each for each in self.diverged if each[0] > self.begun - self.window]
        self.diverged = kept + [(self.begun, index) for index in task_indices]
        return [index for _, index in self.diverged]
