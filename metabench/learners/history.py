"""A training's own episodes as a data set, from which its learning can be distilled."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metabench._util.trees import map_tree
from metabench.datasets.writer import DatasetWriter
from metabench.errors import ConfigError, FormatError
from metabench.learners.base import Learner, Metrics
from metabench.learners.distillation import Distillation
from metabench.runtime.dataset_format import batches
from metabench.runtime.dataset_format.folder import Folder, is_dataset
from metabench.runtime.rollouts import FIELDS, Rollouts


class History(contextlib.ExitStack):
    """Iterates a learner, and appends what it collects to the history of each task and environment.

    The observations and rewards are those before the wrappers. The goal is always hidden, since a
    distilled learner that saw it would have nothing to learn in context. Nothing is written before
    the first iteration, which drops whatever was recorded after the learner's checkpoint.
    """

    def __init__(self, path: Path, learner: Learner[Any]) -> None:
        super().__init__()
        if isinstance(learner, Distillation):
            raise ConfigError(
                "distillation runs no episodes to learn, so it has no history to record"
            )
        batches.arrow()  # Without the extra, the run must not start.
        self._path, self._learner = path, learner
        self._tasks = learner.sampler.tasks.replace(goal_visible=False)
        self._writer: DatasetWriter | None = None

    def iterate(self) -> Metrics:
        """The learner's `iterate`. If that raises, nothing is recorded."""
        self._writer = writer = self._writer or self.enter_context(self._open())
        with self._learner.sampler.record_unwrapped() as collects:
            metrics = self._learner.iterate()
        for rollouts in collects:
            for trials in self._as_trials(self._without_goal(rollouts)):
                writer.append(trials, continues=True)
        return metrics

    def flush(self) -> None:
        """Wait for the disk. A checkpoint must never be ahead of the history."""
        if self._writer:
            self._writer.flush()

    def _open(self) -> DatasetWriter:
        sampler = self._learner.sampler
        metadata = {
            "policy": f"{type(self._learner).__name__} in training",
            "split": self._tasks.split,
            "sampler_seed": sampler.seed,
        }
        keep = _count_appends(self._path, sampler.steps)
        return DatasetWriter(self._path, self._tasks, resume=True, keep=keep, metadata=metadata)

    def _without_goal(self, rollouts: Rollouts) -> Rollouts:
        if not rollouts.rules["goal_visible"]:
            return rollouts
        obs, last_obs = rollouts.obs.copy(), rollouts.last_obs.copy()
        for row, task in enumerate(rollouts.tasks):
            if place := task.definition.observation_parts.get("goal"):
                obs[row, ..., place] = last_obs[row, ..., place] = 0
        return dataclasses.replace(rollouts, obs=obs, last_obs=last_obs, rules=self._tasks.rules)

    def _as_trials(self, rollouts: Rollouts) -> Iterator[Rollouts]:
        """A data set's trials have one length, so without memory each episode is one."""
        if self._learner.trial_episodes:
            yield rollouts
            return
        count = rollouts.trial_episodes or 1
        fields = {name: getattr(rollouts, name) for name in FIELDS}
        for episode in range(count):
            parts = map_tree(lambda array, at=episode: array[:, at::count], fields)
            yield dataclasses.replace(rollouts, trial_episodes=1, **parts)


def _count_appends(path: Path, steps: int) -> int:
    """How many appends hold the first `steps` steps of the training."""
    ends = [0]
    if steps and is_dataset(path):
        ends += Folder(path).index[:, batches.STEPS].cumsum().tolist()
    if steps not in ends:
        raise FormatError(
            f"the checkpoint is after {steps:,} steps, but {path} has {ends[-1]:,} and does not "
            "match it. Restore that folder or, to go on without it, set record_history: false in "
            "the run's config.yaml and resume from that file."
        )
    return ends.index(steps)
