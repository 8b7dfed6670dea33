"""Stable-Baselines3's vector interface, over `mb.make_vec`."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate
from gymnasium.wrappers.vector import DictInfoToList

from metabench._util.arrays import Array
from metabench.envs.vector import VectorEnv
from metabench.errors import ConfigError, DependencyError

try:
    from stable_baselines3.common import vec_env
except ModuleNotFoundError as error:
    raise DependencyError(
        f"metabench.sb3 needs Stable-Baselines3 ({error}). Run `pip install stable-baselines3`."
    ) from None

__all__ = ["VecEnv"]

_SPACES = ("observation_space", "action_space")


class VecEnv(vec_env.VecEnv):  # type: ignore[misc]
    """What Stable-Baselines3's algorithms take: `PPO("MlpPolicy", VecEnv(mb.make_vec(...)))`.

    A slot is reset in the step that ends its episode, so the autoreset of `envs` is turned off.
    That step's info is still the ended episode's, and gains `terminal_observation` and `is_success` (at
    any step of an episode that did not diverge). With trials, a slot is done when its trial ends, and
    `is_success` is that of the last episode.

    Args:
        trial: give `envs` this `trial`, as if `mb.make_vec` had been given it.

    Attributes:
        envs: the vector environment, which `close` closes.
    """

    def __init__(self, envs: VectorEnv, trial: int | None = None) -> None:
        if not isinstance(envs, VectorEnv):
            raise ConfigError(
                "expected what mb.make_vec returns, as in VecEnv(mb.make_vec(tasks, num_envs=8)), "
                f"got a {type(envs).__name__}"
            )
        if trial is not None:
            envs._run_trials(trial)
        envs.autoreset_mode = envs.metadata["autoreset_mode"] = AutoresetMode.DISABLED
        self.envs, self._listed = envs, DictInfoToList(envs)
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self._actions: Array | None = None
        self._solved = np.zeros(envs.num_envs, bool)

    def reset(self) -> Any:
        """Begin an episode in every slot, and return the observations `(num_envs, ...)`."""
        if unknown := {key for own in self._options for key in own} - {"task"}:
            raise ConfigError(f"the only reset option is 'task', got {sorted(unknown)}")
        self.envs._set_slot_tasks({i: own["task"] for i, own in enumerate(self._options) if own})
        obs, self.reset_infos = self._listed.reset(seed=self._seeds)
        self._reset_seeds()
        self._reset_options()
        self._solved[:] = False
        return obs

    def step_async(self, actions: Array) -> None:
        """Keep the actions `(num_envs, ...)` for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> tuple[Any, Array, Array, list[dict[str, Any]]]:
        """Step: observations `(num_envs, ...)`, rewards and endings `(num_envs,)`, and the infos."""
        obs, rewards, terminated, truncated, infos = self._listed.step(self._actions)
        for slot, info in enumerate(infos):
            info["TimeLimit.truncated"] = bool(truncated[slot] and not terminated[slot])
            if info["step"] == 0:  # The next episode of a trial has begun.
                self._solved[slot] = False
            elif info.get("repeat_success", info.get("success")):
                self._solved[slot] = True
        if (ended := terminated | truncated).any():
            last_obs = list(iterate(self.envs.observation_space, obs))
            obs, first_infos = self._listed.reset(options={"reset_mask": ended})
            for slot in np.flatnonzero(ended).tolist():
                self.reset_infos[slot], info = first_infos[slot], infos[slot]
                info["terminal_observation"] = last_obs[slot]
                if "success" in info:
                    info["is_success"] = bool(self._solved[slot] and not info["diverged"])
            self._solved[ended] = False
        return obs, rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        """Close the vector environment."""
        self.envs.close()

    def get_images(self) -> list[Array | None]:
        """Each slot's picture `(height, width, 3)`, or None without a `render_mode`."""
        return list(self.envs.render() or [None] * self.num_envs)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Each slot's own `task`. Any other attribute is the vector environment's."""
        value = getattr(self.envs, f"single_{attr_name}" if attr_name in _SPACES else attr_name)
        return [value[i] if attr_name == "task" else value for i in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Give the chosen slots a `task`. `reset` must come before the next step."""
        if attr_name != "task":
            raise ConfigError(f"the only attribute that a slot has is 'task', got {attr_name!r}")
        self.envs._set_slot_tasks(dict.fromkeys(self._get_indices(indices), value))

    def env_method(
        self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any
    ) -> list[Any]:
        """`set_task` for the chosen slots, or one call of a method of the vector environment."""
        count = len(list(self._get_indices(indices)))
        if method_name == "set_task":
            (task,) = (*args, *kwargs.values())
            self.set_attr("task", task, indices)
            return [None] * count
        if count != self.num_envs:
            raise ConfigError(f"{method_name} concerns all slots at once, so leave out indices=")
        return [getattr(self.envs, method_name)(*args, **kwargs)] * count

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        """False for every slot, since none is a Gymnasium environment of its own."""
        return [False for _ in self._get_indices(indices)]
