"""A trained run's episodes, for a data set."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from metabench._util import files
from metabench.learners.loading import open_run, scored_tasks
from metabench.runtime.replay import replay
from metabench.runtime.rollouts import Rollouts
from metabench.samplers.sampler import Sampler
from metabench.wrappers.normalizers import frozen_copy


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
        stepping: dict[str, Any] = {
            name: self._plan[name] for name in ("action_repeat", "randomize") if name in self._plan
        }
        self.options: dict[str, Any] = {**options, **stepping}
        self._wrapped: dict[str, Sampler] = {}

    def collect(self, bare: Sampler, episodes: int) -> Rollouts:
        """The next meta-batch of `bare`. A learner that adapts between episodes has done so."""
        tasks, policy = bare.sample_tasks(), self.learner.policy
        if adapt := getattr(self.learner, "adapt", None):
            own = {"envs_per_task": self._plan["adaptation_episodes"], "seed": bare.seed + 1}
            exploring = self._sampler("adaptation", **own)
            for _ in range(self._plan["adaptation_steps"]):
                policy = adapt(policy, exploring.collect(policy, tasks, training=False))
        seen = self._sampler("acting").collect(policy, tasks, episodes, training=False)
        return replay(seen, bare.collect)

    def _sampler(self, purpose: str, **changes: Any) -> Sampler:
        if purpose not in self._wrapped:
            wrappers = [frozen_copy(wrapper) for wrapper in self._plan.get("wrappers", [])]
            sampler = Sampler(self.tasks, wrappers=wrappers, **self.options | changes)
            self._wrapped[purpose] = self.enter_context(sampler)
        return self._wrapped[purpose]
