"""Whole meta-batches in memory: running a built-in policy on one, and joining several."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from metabench.runtime import stacked
from metabench.runtime.explorers import TOLD_NO_TASK, explorer
from metabench.runtime.policies import expert
from metabench.runtime.rollouts import FIELDS, Rollouts
from metabench.samplers.sampler import Sampler


def collect_one(sampler: Sampler, policy: str, episodes: int, training: bool = True) -> Rollouts:
    tasks = sampler.sample_tasks()
    if policy == "expert":  # One call for all tasks is quicker than shipping one to each.
        return sampler.collect(expert(tasks), tasks, episodes, training=training)
    if policy == "explorer":
        return sampler.collect(
            [explorer(task.definition) for task in tasks], tasks, episodes, training=training
        )
    baseline = TOLD_NO_TASK[policy](sampler.tasks)
    policies = [baseline] * len(tasks) if sampler.worker_pids else baseline
    return sampler.collect(policies, tasks, episodes, training=training)


def joined(batches: Sequence[Rollouts]) -> Rollouts:
    """Meta-batches one after another along the task axis."""

    def join(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], dict):
            # An adapted environment's own info may lack a key throughout a meta-batch.
            known = {key: value for part in parts for key, value in part.items()}
            return {
                key: join([part[key] if key in part else np.zeros_like(like) for part in parts])
                for key, like in known.items()
            }
        return stacked.concatenate(parts)

    return dataclasses.replace(
        batches[0],
        tasks=[task for batch in batches for task in batch.tasks],
        **{name: join([getattr(batch, name) for batch in batches]) for name in FIELDS},
    )
