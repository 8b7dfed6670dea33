"""`EpisodeEnd`: the way to ask the episode loop to show a policy how each episode ended."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench.errors import ConfigError
from metabench.runtime.wrapping.interface import Memory, Transition, Wrapper
from metabench.tasks.task_set import TaskSet

_NAME = "episode_end"


class EpisodeEnd(Wrapper):
    """Shows the policy each episode's last observation, with a flag that is 1 there and else 0.

    An environment with `trial=` adds this wrapper to its own. Pass its `wrappers` on, and a Sampler,
    `evaluate` or a video also calls the policy on that observation, and ignores the action. Rollouts
    do not count that call as a step: they keep its observation in `last_obs`.

    The flag is appended to a vector of floats, and under `Pixels` to the "state". Any other Dict
    observation gains the entry "episode_end", `(1,)`. An observation of any other kind becomes a dict
    with the entries "observation" and "episode_end".
    """

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        if _is_vector(space):
            assert isinstance(space, spaces.Box)
            low = np.concatenate([space.low, [0]], dtype=space.dtype)
            high = np.concatenate([space.high, [1]], dtype=space.dtype)
            return spaces.Box(low, high, dtype=space.dtype.type)
        entries = space.spaces if isinstance(space, spaces.Dict) else {"observation": space}
        if _NAME in entries:
            raise ConfigError(f"the observation has an entry {_NAME!r} already: rename it")
        return spaces.Dict([*entries.items(), (_NAME, spaces.Box(0, 1, (1,)))])

    def added_parts(self, space: Space[Any], tasks: TaskSet) -> dict[str, slice]:
        width = (space.shape or (0,))[0]
        return {_NAME: slice(width, width + 1)} if _is_vector(space) else {}

    def apply(self, transition: Transition, memory: Memory) -> None:
        obs, flag = transition.obs, (transition.terminated | transition.truncated)[:, None]
        if obs.ndim == 2 and obs.dtype.kind == "f":
            transition.obs = np.concatenate([obs, flag], axis=1)
            return
        entries = {name: obs[name] for name in obs.dtype.names or ()} or {"observation": obs}
        entries[_NAME] = flag
        fields = [(name, values.dtype, values.shape[1:]) for name, values in entries.items()]
        transition.obs = np.empty(len(obs), fields)
        for name, values in entries.items():
            transition.obs[name] = values


def _is_vector(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"
