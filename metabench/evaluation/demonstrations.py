"""The expert's episodes, as a policy would have seen them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from metabench.runtime.policies import expert
from metabench.runtime.replay import replay
from metabench.runtime.rollouts import Rollouts
from metabench.samplers.sampler import Sampler
from metabench.tasks.task import Task


class Demonstrator:
    """An expert needs unwrapped observations, so its actions are replayed through the wrappers."""

    def __init__(
        self, open_sampler: Callable[..., Sampler], episodes: int, options: Mapping[str, Any]
    ) -> None:
        self._wrapped = self._bare = open_sampler("demonstrations", episodes)
        if options["wrappers"]:
            physical = self._wrapped.tasks.definitions[0].parameters
            randomize = {name: v for name, v in options["randomize"].items() if name in physical}
            self._bare = open_sampler("demonstrations", episodes, wrappers=[], randomize=randomize)

    def collect(self, tasks: Sequence[Task]) -> Rollouts:
        """The next demonstrations of each task."""
        shown = self._bare.collect(expert(tasks), tasks, training=False)
        return shown if self._wrapped is self._bare else replay(shown, self._wrapped.collect)
