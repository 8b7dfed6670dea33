"""What `gymnasium.make` and `gymnasium.make_vec` call for a benchmark's id."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from metabench._util import arguments
from metabench.benchmarks.suites import ONE_FAMILY, by_name
from metabench.envs.single import Env, make
from metabench.envs.vector import VectorEnv, make_vec
from metabench.errors import ConfigError
from metabench.tasks.registry import family_names, has_option, versioned

# `gymnasium.make_vec` keeps the keyword `wrappers` to itself, so those hints lead away from the ids.
_METAWORLD_KEYWORDS = {
    "env_name": "family=",
    "meta_batch_size": "num_envs=",
    "vector_strategy": "workers=",
    "num_goals": "tasks_per_family=",
    "total_tasks_per_cls": "tasks_per_family=",
    "task_select": "resample=True",
    "camera_name": "camera=",
    "use_one_hot": 'mb.make_vec(tasks, wrappers=["one_hot"])',
    "recurrent_info_in_obs": 'mb.make_vec(tasks, wrappers=["rl2"])',
    "terminate_on_success": 'mb.make_vec(tasks, wrappers=["end_on_success"])',
    "normalize_observations": 'mb.make_vec(tasks, wrappers=["normalize_observation"])',
    "reward_normalization_method": 'mb.make_vec(tasks, wrappers=["normalize_reward"])',
}


def single(**settings: Any) -> Env:
    env: Env = _build(make, **settings)
    return env


def vector(max_episode_steps: int | None = None, **settings: Any) -> VectorEnv:
    if max_episode_steps is not None:
        # It counts calls of `step`, as it does in `gymnasium.make`.
        if "action_repeat" in _for_maker(make_vec, settings.get("family"), settings):
            max_episode_steps *= arguments.integer("action_repeat", settings["action_repeat"])
        settings.setdefault("horizon", max_episode_steps)
    envs: VectorEnv = _build(make_vec, **settings)
    return envs


def _build(
    maker: Callable[..., Any],
    suite: str,
    split: str,
    family: str | None = None,
    benchmark_seed: int = 0,
    **settings: Any,
) -> Any:
    if "seed" in settings:
        raise ConfigError(
            "there are two seeds, and seed= does not say which. benchmark_seed= picks the tasks, and "
            "must be the same in every worker: seed + rank would give each its own 50 goals. "
            "reset(seed=...) picks everything else, and may differ between workers."
        )
    for theirs, ours in _METAWORLD_KEYWORDS.items():
        if theirs in settings:
            raise ConfigError(f"{theirs}= is a keyword of Meta-World's ids: here, use {ours}")
    if (suite in ONE_FAMILY) != (family is not None):
        needs = "needs family=, such as 'pick-place'" if family is None else "takes no family="
        raise ConfigError(f"metabench/{suite}-{split} {needs}")
    own = {name: settings.pop(name) for name in _for_maker(maker, family, settings)}
    benchmark = by_name(f"{suite}:{family or ''}", seed=benchmark_seed, **settings)
    return maker(benchmark.train_tasks if split == "train" else benchmark.test_tasks, **own)


def _for_maker(maker: Callable[..., Any], family: object, settings: Mapping[str, Any]) -> set[str]:
    """The keywords that `maker` takes. A family keeps its own option named like a newer keyword."""
    names = inspect.signature(maker).parameters & settings.keys()
    registered = isinstance(family, str) and versioned(family) in family_names()
    newer = names & {"action_repeat", "renderer"} if registered else set()
    return names - {name for name in newer if has_option(f"{family}", name)}
