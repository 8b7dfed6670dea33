"""`mb.from_gymnasium`: checking its arguments, and declaring the family."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench._util import arguments
from metabench.errors import ConfigError
from metabench.families.adapters.gymnasium import WithExpert, Wrapped
from metabench.families.adapters.hooks import Env, Hooks, Values
from metabench.tasks.distributions import Distribution, Numbers, as_distribution
from metabench.tasks.family import NOISE_PARAMETERS, PLAIN, BaseFamily, Parameter
from metabench.tasks.registry import register


def from_gymnasium(
    name: str,
    make_env: Callable[[], Env],
    task_space: Mapping[str, Distribution | Numbers],
    set_task: Callable[[Env, Values], object] | None = None,
    *,
    reset: Callable[[Env, Values, int], tuple[Any, dict[str, Any]]] | None = None,
    reset_seed: int | None = None,
    horizon: int | None = None,
    get_task: Callable[[Env], Mapping[str, Any]] | None = None,
    success: str | Callable[[dict[str, Any]], object] | None = None,
    expert: Callable[[Any, Values], Any] | None = None,
    parameters: Mapping[str, Parameter] | None = None,
    set_parameters: Callable[[Env, Values], object] | None = None,
) -> str:
    """Register a Gymnasium environment as a family, and return its versioned name.

    Calling this again with the same name replaces the family, as a notebook cell needs.

    Args:
        make_env: returns a new environment at every call. Each slot gets its own.
        task_space: a distribution for each task parameter.
        set_task: `set_task(env, task)` applies a dict of those parameters, before every reset.
            A `Choice` among integers gives integers, and all others give floats.
        reset: `reset(env, task, seed)` runs in place of `env.reset(seed=seed)`, and returns
            `(obs, info)`. It can set the task after or through a reset that would replace it.
            Its `task` also holds the values of `parameters`.
        reset_seed: the one seed that every episode is reset with, unless `random_init` is on. That
            fixes the start, and also any cue that `reset` draws. By default each has its own seed.
        horizon: the steps in an episode; by default the environment's `spec.max_episode_steps`.
        get_task: `get_task(env)` reads that dict back at every step. With it, `info["goal"]` shows
            what the environment really runs. Without it, the verifier cannot check the tasks.
        success: the key of the environment's `info` that means success, or a function of `info`.
        expert: `expert(obs, task)` gives the action for one observation.
        parameters: what `randomize=` and `physics=` may vary, as a `mb.Parameter` for each name.
            `get_task` must also return those that `physics=` makes part of the task.
        set_parameters: `set_parameters(env, values)` applies them all, after `set_task`.
    """
    hooks = Hooks(make_env, set_task, get_task, success, expert, set_parameters, reset)
    hooks.check()
    if not isinstance(task_space, Mapping) or not task_space:
        raise ConfigError(
            "task_space must map names to distributions, such as {'length': mb.Uniform(0.3, 0.9)}, "
            f"got {task_space!r}"
        )
    if not any(isinstance(values, Distribution) for values in task_space.values()):
        raise ConfigError(
            f"task_space={task_space!r} holds no distribution, and so only one task. For a range, "
            "write mb.Uniform(low, high)."
        )
    if reset_seed is not None:
        reset_seed = arguments.integer("reset_seed", reset_seed, minimum=0)
    own = _own_parameters(parameters, hooks, task_space)
    with contextlib.closing(hooks.new_env()) as env, contextlib.closing(hooks.new_env()) as other:
        if env.unwrapped is other.unwrapped:
            raise ConfigError("make_env must build a new environment at every call")
        observation_space = _as_float32(env.observation_space)
        action_space = copy.deepcopy(env.action_space)
        horizon = env.spec.max_episode_steps if horizon is None and env.spec else horizon
        render_modes = ("rgb_array",) if env.render_mode == "rgb_array" else ()
        render_fps = env.metadata.get("render_fps") or BaseFamily.render_fps
    if horizon is None:
        raise ConfigError(f"the environment of {name} has no time limit, so pass horizon=")
    if not isinstance(action_space, PLAIN):
        raise ConfigError(f"the action space {action_space} is not supported: flatten it to a Box")
    noisy = {
        "action_noise": _is_float(action_space) or isinstance(action_space, spaces.Discrete),
        "observation_noise": _is_float(observation_space),
    }
    declared = {
        "__doc__": f"The Gymnasium environment {type(env.unwrapped).__name__}.",
        "__module__": Wrapped.__module__,
        "hooks": hooks,
        "reset_seed": reset_seed,
        "horizon": arguments.integer("horizon", horizon),
        "task_space": {
            key: as_distribution(f"task_space[{key!r}]", values)
            for key, values in task_space.items()
        },
        "integer_parameters": tuple(
            key
            for key, values in task_space.items()
            if isinstance(values, int) or getattr(values, "_of_integers", False)
        ),
        "observation_space": observation_space,
        "action_space": action_space,
        "parameters": own | {key: NOISE_PARAMETERS[key] for key in noisy if noisy[key]},
        "has_success": success is not None,
        "render_modes": render_modes,
        "render_fps": render_fps,
    }
    cls: type[Wrapped] = type("FromGymnasium", (WithExpert if expert else Wrapped,), declared)
    return register(name)(cls).name


def _own_parameters(
    parameters: object, hooks: Hooks, task_space: Mapping[str, Any]
) -> dict[str, Parameter]:
    left_to_reset = parameters is not None and hooks.reset is not None
    if (parameters is None) != (hooks.set_parameters is None) and not left_to_reset:
        raise ConfigError("parameters= and set_parameters= need each other: pass both or neither")
    if parameters is None:
        return {}
    if not isinstance(parameters, Mapping) or not all(
        isinstance(parameter, Parameter) for parameter in parameters.values()
    ):
        raise ConfigError(
            "parameters must map names to declarations, such as "
            f"{{'force': mb.Parameter('push in N', default=10.0)}}, got {parameters!r}"
        )
    if taken := [key for key in parameters if key in task_space or key in NOISE_PARAMETERS]:
        raise ConfigError(
            f"{arguments.quoted(taken)} in parameters is the name of a task parameter or of "
            "metabench's own noise. Choose another."
        )
    return dict(parameters)


def _is_float(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind == "f"


def _as_float32(space: Space[Any]) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _as_float32(part)) for key, part in space.items()])
    if not isinstance(space, PLAIN):
        raise ConfigError(
            f"the observation space {space} is not supported. Use Box, Discrete, MultiDiscrete, "
            "MultiBinary or a Dict of those, or wrap it in gymnasium.wrappers.FlattenObservation."
        )
    if isinstance(space, spaces.Box) and _is_float(space):
        with np.errstate(over="ignore"):  # Bounds beyond float32 become infinite.
            return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))
    return copy.deepcopy(space)
