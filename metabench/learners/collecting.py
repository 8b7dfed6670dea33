"""A trained run's episodes, for a data set."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from metabench._util import files
from metabench.learners.loading import adapted_policy, open_run, scored_tasks, stepping_options
from metabench.runtime.policies import Policy
from metabench.runtime.rollouts import Rollouts
from metabench.samplers.sampler import Sampler
from metabench.tasks.keyed import key_of
from metabench.tasks.task import Task


class TrainedRun:
    """Acts as in the run's evaluation.

    Attributes:
        options: those of a Sampler that shows it what it was trained on.
    """

    def __init__(self, path: files.PathLike, split: str, options: Mapping[str, Any]) -> None:
        experiment, self.learner = open_run(path)
        with experiment:
            self.tasks, self._plan = scored_tasks(experiment, split), experiment.evaluation or {}
        self.options: dict[str, Any] = {**options, **stepping_options(self._plan)}
        self.name = type(self.learner).__name__

    def describe(self) -> str:
        """Its learner, and what tells its checkpoint from any other."""
        digest = hashlib.sha256()
        for array in jax.tree.leaves(self.learner.state):
            digest.update(np.asarray(array).tobytes())
        return f"{self.name} after {self.learner.steps:,} steps ({digest.hexdigest()[:16]})"

    def policy_for(self, tasks: Sequence[Task], seed: int, number: int) -> Policy:
        """The policy of a meta-batch. A learner that adapts between episodes has done so."""
        plan, threads = self._plan | {"seed": key_of(seed, number + 1)}, self.options.get("threads")
        policy: Policy = adapted_policy(self.learner, plan, self.tasks, tasks, threads=threads)
        return policy

    def collect(self, sampler: Sampler, number: int, episodes: int) -> Rollouts:
        """The next meta-batch of `sampler`, with observations and rewards without wrappers."""
        tasks = sampler.sample_tasks()
        policy = self.policy_for(tasks, sampler.seed, number)
        with sampler.record_unwrapped() as recorded:
            sampler.collect(policy, tasks, episodes, training=False)
        return dataclasses.replace(recorded[0], agent_info={})
