"""A trained run's episodes, for a data set."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from metabench._util import files
from metabench.learners.loading import adapted_policy, open_run, scored_tasks, stepping_options
from metabench.runtime.replay import replay
from metabench.runtime.rollouts import Rollouts
from metabench.samplers.sampler import Sampler
from metabench.tasks.keyed import key_of


class TrainedRun(contextlib.ExitStack):
    """Collects as the run's evaluation does, but gives observations and rewards without wrappers.

    Attributes:
        options: those of the Sampler that `collect` is given.
    """

    def __init__(self, path: files.PathLike, split: str, options: Mapping[str, Any]) -> None:
        super().__init__()
        experiment, self.learner = open_run(path)
        with experiment:
            self.tasks, self._plan = scored_tasks(experiment, split), experiment.evaluation or {}
        self._wrapped_options: dict[str, Any] = {**options, **stepping_options(self._plan)}
        self.options = {k: v for k, v in self._wrapped_options.items() if k != "wrappers"}
        self._batches = 0

    def collect(self, bare: Sampler, episodes: int) -> Rollouts:
        """The next meta-batch of `bare`. A learner that adapts between episodes has done so."""
        self._batches += 1
        tasks, plan = bare.sample_tasks(), self._plan | {"seed": key_of(bare.seed, self._batches)}
        policy = adapted_policy(
            self.learner, plan, self.tasks, tasks, threads=self.options.get("threads")
        )
        return replay(self._wrapped.collect(policy, tasks, episodes, training=False), bare.collect)

    @functools.cached_property
    def _wrapped(self) -> Sampler:
        return self.enter_context(Sampler(self.tasks, **self._wrapped_options))
