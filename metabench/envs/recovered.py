"""What Minari's `recover_environment` calls. Stored datasets name this module, so it cannot move."""

from __future__ import annotations

import sys
import traceback
from typing import Any

import numpy as np

from metabench._util.trees import map_tree
from metabench.envs.single import Env, make
from metabench.errors import ConfigError
from metabench.runtime.minari_datasets import Stored
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet


def environment(dataset: Any = None, **options: Any) -> Env:
    """An environment on the tasks of a dataset's episodes, which draws one until a task is set.

    Args:
        dataset: by default, the one whose `recover_environment` is running.
        options: those of `mb.make`.
    """
    dataset = _recovering_dataset() if dataset is None else dataset
    stored = Stored(dataset.storage.data_path, dataset.id)
    origins = [origin for origin in stored.origins(dataset.episode_indices) if origin]
    if not origins or len(origins) < len(dataset):
        raise ConfigError(f"not all episodes of {dataset.id} say which task they ran")
    rules = origins[0].rules
    for origin in origins:
        if origin.rules != rules:
            raise ConfigError(
                f"no one environment fits {dataset.id}, whose episodes ran under {rules} and under "
                f"{origin.rules}. Choose one kind with filter_episodes."
            )
    records = {origin.task.id: origin.task for origin in origins}.values()
    tasks = TaskSet([Task(each.family, each.params, each.options) for each in records], **rules)
    env = make(tasks, **{"resample": "until_set", **options})
    repeated = any(origin.decisions not in (None, tasks.horizon) for origin in origins)
    ours, theirs = (map_tree(np.shape, each.observation_space) for each in (env, dataset))
    wrapped = ours != theirs
    if (repeated and "action_repeat" not in options) or (wrapped and "wrappers" not in options):
        env.close()
        raise ConfigError(
            f"{dataset.id} was collected with wrappers or an action repeat, which it does not "
            "record. Pass them again, as in recover_environment(wrappers=['rl2']) or "
            "recover_environment(action_repeat=2)."
        )
    return env


environment.metadata = {"render_modes": ["rgb_array", "depth_array", "human"]}  # type: ignore[attr-defined]


def _recovering_dataset() -> Any:
    """Minari passes on nothing but the spec, which must be the same in all datasets to combine."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "recover_environment":
            return frame.f_locals["self"]
    raise ConfigError(
        "a dataset's env_spec does not hold its tasks. Use dataset.recover_environment(), or "
        "gymnasium.make(dataset.env_spec, dataset=dataset)."
    )
