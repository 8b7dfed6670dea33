"""What `gymnasium.make` and `gymnasium.make_vec` call for a benchmark's id."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from metabench._util import arguments
from metabench.benchmarks.suites import ONE_FAMILY, by_name
from metabench.envs.single import Env, make
from metabench.envs.vector import VectorEnv, make_vec, warn_of_missing_families
from metabench.errors import ConfigError, warn
from metabench.tasks.registry import family_names, has_option, versioned

_VECTORIZERS = (
    "gymnasium.vector.",
    "stable_baselines3.common.vec_env.",
    "torchrl.envs.batched_envs",
)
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
    families = env.tasks.families
    if len(families) > 1 and settings.get("resample") in (None, "within_family") and _vectorized():
        warn(
            f"this vector environment's copies all run {families[0]}, of {len(families)} families. "
            "Use mb.make_vec, or pass resample=True. If you set the tasks yourself, pass "
            "resample=False."
        )
    return env


# From these, `gymnasium.make` knows that it can offer "rgb_array_list" and "depth_array_list".
single.metadata = {"render_modes": ["rgb_array", "depth_array", "human"]}  # type: ignore[attr-defined]


def _vectorized() -> bool:
    """Whether another library's vector environment is making this one, which it never says."""
    frames = traceback.walk_stack(sys._getframe())
    return any(f"{frame.f_globals.get('__name__')}".startswith(_VECTORIZERS) for frame, _ in frames)


def vector(max_episode_steps: int | None = None, **settings: Any) -> VectorEnv:
    if max_episode_steps is not None:
        # It counts calls of `step`, as it does in `gymnasium.make`.
        if "action_repeat" in _for_maker(make_vec, settings.get("family"), settings):
            max_episode_steps *= arguments.integer("action_repeat", settings["action_repeat"])
        settings.setdefault("horizon", max_episode_steps)
    envs: VectorEnv = _build(make_vec, **settings)
    if "resample" not in settings:
        warn_of_missing_families(envs.tasks, envs.num_envs)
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
    # TorchRL's GymEnv always passes this keyword, and its info readers take NumPy's numbers only.
    if torchrl := "frameskip" in settings and not _is_option(family, "frameskip"):
        skip = arguments.integer("frameskip", settings.pop("frameskip"))
        own["action_repeat"] = skip * arguments.integer(
            "action_repeat", own.get("action_repeat", 1)
        )
    benchmark = by_name(f"{suite}:{family or ''}", seed=benchmark_seed, **settings)
    env = maker(benchmark.train_tasks if split == "train" else benchmark.test_tasks, **own)
    if torchrl and "info" not in own:
        env._info_kind = "torchrl"
    return env


def _for_maker(maker: Callable[..., Any], family: object, settings: Mapping[str, Any]) -> set[str]:
    """The keywords that `maker` takes. A family keeps its own option named like a newer keyword."""
    names = inspect.signature(maker).parameters & settings.keys()
    newer = names & {"action_repeat", "renderer", "info"}
    return names - {name for name in newer if _is_option(family, name)}


def _is_option(family: object, name: str) -> bool:
    registered = isinstance(family, str) and versioned(family) in family_names()
    return registered and has_option(f"{family}", name)
