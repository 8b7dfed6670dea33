"""What `gymnasium.make` and `gymnasium.make_vec` call for a benchmark's id."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, cast

import gymnasium

from metabench._util import arguments
from metabench.benchmarks.catalog import id_of
from metabench.benchmarks.suites import ONE_FAMILY, by_name
from metabench.envs.single import Env, make
from metabench.envs.trials import trial_steps
from metabench.envs.vector import VectorEnv, make_vec
from metabench.errors import ConfigError

# `gymnasium.make_vec` keeps the keyword `wrappers` to itself, so those hints lead away from the ids.
_METAWORLD_KEYWORDS = {
    "env_name": "family=",
    "meta_batch_size": "num_envs=",
    "vector_strategy": "workers=",
    "num_goals": "tasks_per_family=",
    "total_tasks_per_cls": "tasks_per_family=",
    "task_select": 'resample="within_family"',
    "camera_name": "camera=",
    "use_one_hot": 'mb.make_vec(tasks, wrappers=["one_hot"])',
    "recurrent_info_in_obs": 'mb.make_vec(tasks, wrappers=["rl2"])',
    "terminate_on_success": 'mb.make_vec(tasks, wrappers=["end_on_success"])',
    "normalize_observations": 'mb.make_vec(tasks, wrappers=["normalize_observation"])',
    "reward_normalization_method": 'mb.make_vec(tasks, wrappers=["normalize_reward"])',
}


def single(**settings: Any) -> Env:
    env: Env = _build(make, **settings)
    env._is_success = False
    return env


# From these, `gymnasium.make` knows that it can offer "rgb_array_list" and "depth_array_list".
single.metadata = {"render_modes": ["rgb_array", "depth_array", "human"]}  # type: ignore[attr-defined]


def check_time_limit(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """What `gymnasium.make` has built, unless its `max_episode_steps` can never be reached."""
    assert env.spec
    limit, steps = env.spec.max_episode_steps, env.get_wrapper_attr("max_path_length")
    if limit > steps:
        env.close()
        what = "trials" if env.get_wrapper_attr("trial") else "episodes"
        raise ConfigError(
            f"max_episode_steps={limit} can only cut {what} short, and these end after {steps} "
            "steps. To lengthen them, pass horizon= in its place."
        )
    return env


def vector(max_episode_steps: int | None = None, **settings: Any) -> VectorEnv:
    if max_episode_steps in (None, -1):
        return cast(VectorEnv, _build(make_vec, **settings))
    # It counts calls of `step`, as it does in `gymnasium.make`.
    limit = arguments.integer("max_episode_steps", max_episode_steps)
    trial = 1 if settings.get("trial") is None else arguments.integer("trial", settings["trial"])
    decisions = (limit + 1) // trial - 1
    if decisions < 1 or trial_steps(trial, decisions) != limit:
        raise ConfigError(
            f"max_episode_steps={limit} counts the steps of a whole trial, which with trial={trial} "
            f"are {trial} × (horizon + 1) - 1. Pass horizon= in its place."
        )
    horizon = decisions * arguments.integer("action_repeat", settings.get("action_repeat", 1))
    envs: VectorEnv = _build(make_vec, **{"horizon": horizon, **settings})
    if envs.max_path_length != limit:
        envs.close()
        raise ConfigError(
            f"max_episode_steps={limit} and horizon={settings['horizon']} disagree: pass only one"
        )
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
        raise ConfigError(f"{id_of(suite, split)} {needs}")
    name = suite if family is None else f"{suite}:{family}"
    settings.setdefault("resample", "until_set")
    keywords = inspect.signature(maker).parameters | inspect.signature(make).parameters
    own = {key: settings.pop(key) for key in keywords if key in settings}
    # TorchRL's GymEnv always passes this keyword, and its info readers take NumPy's numbers only.
    if torchrl := "frameskip" in settings:
        skip = arguments.integer("frameskip", settings.pop("frameskip"))
        own["action_repeat"] = skip * arguments.integer(
            "action_repeat", own.get("action_repeat", 1)
        )
    benchmark = by_name(name, seed=benchmark_seed, **settings)
    env = maker(benchmark.train_tasks if split == "train" else benchmark.test_tasks, **own)
    if torchrl and "info" not in own:
        env._info_kind = "torchrl"
    return env
