"""Dynamic action repeat, as Gymnasium wrappers for users' own learners.

A decision is `(action, count)`. The action is held for `count` steps, or until the episode ends.
After n steps the decision has earned Σ γ^i r_i, and the factor for bootstrapping from the next
observation is γ^n: 0 on termination, but not on truncation.

In a trial, a decision also stops at each episode's last observation and at the next one's first.
"""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from metabench._util import arguments
from metabench._util.arrays import Array, Ints
from metabench._util.pickling import PickledByKind
from metabench.errors import ActionError, ConfigError


class ActionRepeat(PickledByKind, gymnasium.Wrapper[Any, Any, Any, Any]):
    """`step((action, count))` holds a continuous action for 1 to `max_repeat` steps.

    It returns the last step's observation and `info`, and the discounted sum of the rewards. `info`
    also has `repeat_steps`, the n steps that were taken, and `bootstrap`, γ^n or 0 on termination.
    Where there is a `success`, `repeat_success` says whether any of those steps had it.

    Attributes:
        action_space: the space of the pairs `(action, count)`.
        max_repeat: the largest count.
        gamma: the discount for each held step.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], max_repeat: int = 5, gamma: float = 0.99):
        super().__init__(env)
        self.action_space = _decision_space(env.action_space, max_repeat)
        self.max_repeat, self.gamma = max_repeat, arguments.share("gamma", gamma)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Hold the action `(action_dim,)` of the pair `(action, count)`."""
        held, count = _split(action, (), self.max_repeat)
        total, succeeded = 0.0, False
        for steps in range(1, int(count) + 1):
            obs, reward, terminated, truncated, info = self.env.step(held)
            total += self.gamma ** (steps - 1) * float(reward)
            succeeded |= bool(info.get("repeat_success", info.get("success")))
            if terminated or truncated or _at_an_episodes_edge(info):
                break
        more = {"repeat_steps": steps, "bootstrap": 0.0 if terminated else self.gamma**steps}
        if "success" in info:
            more["repeat_success"] = succeeded and not info.get("diverged")
        return obs, total, terminated, truncated, info | more


class VectorActionRepeat(PickledByKind, VectorWrapper):
    """`step((actions, counts))` takes one step in every slot, and each slot keeps its own count.

    Only the slots in `due` take the new decision; the others hold theirs. Where a decision has just
    finished, the reward is its discounted sum, and `info["repeat_steps"]` and `info["bootstrap"]`
    are as in `ActionRepeat`. Elsewhere all three are 0. Each is `(num_envs,)`.

    Attributes:
        action_space: the space of the pairs `(actions, counts)` for all slots.
        single_action_space: the space of one slot's pair `(action, count)`.
        max_repeat: the largest count.
        gamma: the discount for each held step.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], max_repeat: int = 5, gamma: float = 0.99):
        super().__init__(env)
        self.single_action_space = _decision_space(env.single_action_space, max_repeat)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.max_repeat, self.gamma = max_repeat, arguments.share("gamma", gamma)
        mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._resets_in_a_step = mode == AutoresetMode.NEXT_STEP
        self._held = np.zeros(env.action_space.shape or (), env.action_space.dtype)
        self._left, self._steps = np.zeros((2, self.num_envs), int)
        self._earned = np.zeros(self.num_envs)
        self._resetting = np.zeros(self.num_envs, bool)

    @property
    def due(self) -> Array:
        """Which slots will take a new decision in the next `step`, `(num_envs,)`."""
        return np.asarray((self._left == 0) & ~self._resetting)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the slots, which drop their decisions and are due again."""
        slots = (options or {}).get("reset_mask", slice(None))
        answer = self.env.reset(seed=seed, options=options)
        for tally in (self._left, self._steps, self._earned, self._resetting):
            tally[slots] = 0
        return answer

    def step(self, actions: Any) -> Any:
        """Step once, given the pair of actions `(num_envs, action_dim)` and counts `(num_envs,)`."""
        offered, counts = _split(actions, (self.num_envs,), self.max_repeat)
        if np.shape(offered) != self._held.shape:
            raise ActionError(
                f"the actions must have the shape {self._held.shape}, got {np.shape(offered)}"
            )
        due, acting, held = self.due, ~self._resetting, self._held.copy()
        held[due] = np.asarray(offered)[due]
        obs, rewards, terminated, truncated, info = self.env.step(held)

        ended = terminated | truncated
        earned = self._earned + acting * self.gamma**self._steps * rewards
        steps, left = self._steps + acting, np.where(due, counts, self._left) - acting
        done = acting & (ended | (left == 0) | _at_an_episodes_edge(info))
        self._held, self._resetting = held, ended & self._resets_in_a_step
        self._left, self._steps, self._earned = left * ~done, steps * ~done, earned * ~done
        more = {"repeat_steps": steps * done, "bootstrap": self.gamma**steps * (done & ~terminated)}
        masks = {f"_{name}": done for name in more}
        return obs, earned * done, terminated, truncated, info | more | masks


def _at_an_episodes_edge(info: dict[str, Any]) -> Any:
    """Whether a trial's episode has just ended or begun, for one environment or for each slot."""
    return "trial_episode" in info and info["episode_end"] | (info["step"] == 0)


def _decision_space(space: Space[Any], max_repeat: int) -> Space[Any]:
    if not isinstance(space, spaces.Box):
        raise ConfigError(f"action repeat needs continuous actions, but these are {space}")
    return spaces.Tuple(
        (space, spaces.Discrete(arguments.integer("max_repeat", max_repeat), start=1))
    )


def _split(decision: Any, shape: tuple[int, ...], max_repeat: int) -> tuple[Any, Ints]:
    if not isinstance(decision, tuple | list) or len(decision) != 2:
        raise ActionError(f"a decision is a pair (action, count), got {decision!r:.200}")
    counts = np.asarray(decision[1])
    fits = counts.shape == shape and counts.dtype.kind in "iu"
    if not (fits and ((counts >= 1) & (counts <= max_repeat)).all()):
        raise ActionError(
            f"counts must be integers from 1 to {max_repeat} with the shape {shape}, "
            f"got {decision[1]!r:.200}"
        )
    return decision[0], counts.astype(int)
