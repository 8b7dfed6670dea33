"""A batch of slots that can be reset and stepped, wherever it runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from metabench.arrays import Array, Ints, Keys, Rows
from metabench.episodes.frame import Frame, facts_dtype
from metabench.episodes.randomization import Varied
from metabench.families.base import View
from metabench.families.spaces import dtype_of
from metabench.tasks.task_set import TaskSet


@dataclass(frozen=True)
class Starts:
    """All that new episodes depend on: for each chosen slot, which task, and the episode's key."""

    slots: Ints
    task_indices: Ints
    keys: Keys
    varied: tuple[Varied, ...] = ()


class Slots(ABC):
    """Slots bound to one task set. `reset` and `step` leave their results in `frame`.

    Args:
        parameters: the names of the randomized parameters.
        first: the number by which the user knows slot 0, for messages.
    """

    def __init__(
        self, tasks: TaskSet, size: int, parameters: tuple[str, ...], first: int = 0
    ) -> None:
        self.tasks = tasks
        self.size = size
        self.parameters = parameters
        self.first = first
        obs = dtype_of(tasks.definitions[0].observation_space)
        self.frame = Frame(size, obs, facts_dtype(tasks, parameters))
        self.interrupted = False

    def interrupt(self) -> None:
        """From another thread: make a collect that is running here give up soon."""
        self.interrupted = True

    @abstractmethod
    def reset(self, starts: Starts) -> None:
        """Begin new episodes."""

    @abstractmethod
    def step(self, slots: Rows, actions: Array) -> None:
        """Advance `slots`, given one checked action for each of them."""

    @abstractmethod
    def render(self, slot: int, view: View) -> Array:
        """A picture of one slot."""

    @abstractmethod
    def close(self) -> None:
        """Release threads and processes. This always returns, and may be called again."""
