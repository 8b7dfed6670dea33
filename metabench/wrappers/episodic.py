"""Wrappers without statistics: they append to the observation, replace the reward, or end early."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from metabench._util.arrays import Bools, Floats
from metabench._util.kernels import kernel
from metabench.errors import ConfigError
from metabench.runtime.wrapping import Memory, Transition, Wrapper
from metabench.tasks.registry import versioned
from metabench.tasks.task_set import TaskSet

_ANY_REWARD = float(np.finfo(np.float32).max) / 2
"""A finite bound, since Gymnasium's checker warns about infinite ones."""

Bounds: TypeAlias = dict[str, tuple[Any, Any]]


def flat_box(space: Space[Any], wrapper: Wrapper) -> spaces.Box:
    """`space`, if it holds flat vectors."""
    if not isinstance(space, spaces.Box) or len(space.shape) != 1:
        raise ConfigError(f"{type(wrapper).__name__} needs flat Box observations, got {space}")
    return space


class _Appending(Wrapper):
    @abstractmethod
    def _bounds(self, tasks: TaskSet) -> Bounds:
        """The lowest and the highest values of each appended part."""

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        box = flat_box(space, self)
        lows, highs = zip((box.low, box.high), *self._bounds(tasks).values(), strict=True)
        low, high = (np.concatenate(ends, dtype=np.float32) for ends in (lows, highs))
        return spaces.Box(low, high)

    def added_parts(self, space: Space[Any], tasks: TaskSet) -> dict[str, slice]:
        parts, end = {}, flat_box(space, self).shape[0]
        for name, (low, _) in self._bounds(tasks).items():
            start, end = end, end + len(low)
            parts[name] = slice(start, end)
        return parts


class OneHotFamily(_Appending):
    """Appends a one-hot vector that says which family a slot is in.

    Args:
        families: the names in the vector's order; by default those of the first set met. Give them
            when one network serves several sets, such as a benchmark's train and test sets.
    """

    def __init__(self, families: Sequence[str] | None = None) -> None:
        if families is not None and (
            isinstance(families, str) or not all(isinstance(name, str) for name in families)
        ):
            raise ConfigError(f"families must be a list of names, got {families!r}")
        self.families = None if families is None else tuple(map(versioned, families))

    def _bounds(self, tasks: TaskSet) -> Bounds:
        # Once bound, a code keeps its meaning on every other set that this wrapper is used with.
        self.families = names = self.families or tasks.families
        if missing := [name for name in tasks.families if name not in names]:
            raise ConfigError(
                f"OneHotFamily has no place for {', '.join(missing)}. To use it on several sets, "
                "give it all their families: OneHotFamily(train.families + test.families)."
            )
        return {"family": (np.zeros(len(names)), np.ones(len(names)))}

    def apply(self, transition: Transition, memory: Memory) -> None:
        tasks = transition.tasks
        names = self.families or tasks.families
        places = np.array([names.index(family.name) for family in tasks.definitions])
        codes = np.eye(len(names))[places[tasks.family_indices[transition.task_index]]]
        transition.obs = np.concatenate([transition.obs, codes], axis=1, dtype=np.float32)

    def __repr__(self) -> str:
        return f"OneHotFamily(families={self.families})"


class RL2Observation(_Appending):
    """Appends the previous action (one-hot if discrete), reward, and whether an episode just ended.

    The memory survives `reset()`, so a trial's next episode begins with the last one's final step.
    It clears at `set_task`, at a seeded reset, at each collect and between an environment's trials.
    """

    def memory(self, space: Space[Any], tasks: TaskSet) -> dict[str, tuple[int, ...]]:
        return {"stepped": (1,)} | {name: (len(b[0]),) for name, b in self._bounds(tasks).items()}

    def _bounds(self, tasks: TaskSet) -> Bounds:
        space = tasks.definitions[0].action_space
        if isinstance(space, spaces.Discrete):
            action = np.zeros(space.n), np.ones(space.n)
        elif isinstance(space, spaces.Box):
            action = np.minimum(space.low, 0).ravel(), np.maximum(space.high, 0).ravel()
        else:
            raise ConfigError(f"RL2Observation needs Box or Discrete actions, got {space}")
        return {
            "previous_action": action,
            "previous_reward": ([-_ANY_REWARD], [_ANY_REWARD]),
            "previous_done": ([0.0], [1.0]),
        }

    def apply(self, transition: Transition, memory: Memory) -> None:
        actions, family = transition.actions, transition.tasks.definitions[0]
        previous = memory["previous_action"], memory["previous_reward"], memory["previous_done"]
        if actions is None:  # A reset in mid-episode ends that episode too.
            memory["previous_done"][:] = memory["stepped"]
        else:
            space: Any = family.action_space
            if isinstance(space, spaces.Discrete):
                actions = actions[:, None] == space.start + np.arange(space.n)
            elif not family.clips_actions:
                actions = actions.clip(space.low, space.high)
            flat = np.ascontiguousarray(actions, np.float32).reshape(len(actions), -1)
            ends = transition.terminated, transition.truncated
            _remember(flat, transition.reward, *ends, *previous, memory["stepped"])
        obs = np.ascontiguousarray(transition.obs, np.float32)
        transition.obs = np.empty((len(obs), obs.shape[1] + previous[0].shape[1] + 2), np.float32)
        _append(obs, *previous, transition.obs)

    def __repr__(self) -> str:
        return "RL2Observation()"


@kernel("void(f4[:, ::1], f8[:], b1[:], b1[:], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1])")
def _remember(
    actions: Floats,
    rewards: Floats,
    terminated: Bools,
    truncated: Bools,
    action: Floats,
    reward: Floats,
    done: Floats,
    stepped: Floats,
) -> None:
    for slot in range(len(actions)):
        for i in range(actions.shape[1]):
            action[slot, i] = actions[slot, i]
        reward[slot, 0], done[slot, 0] = rewards[slot], terminated[slot] or truncated[slot]
        stepped[slot, 0] = 1.0


@kernel("void(f4[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f4[:, ::1])")
def _append(obs: Floats, action: Floats, reward: Floats, done: Floats, out: Floats) -> None:
    width = obs.shape[1]
    for slot in range(len(obs)):
        for i in range(width):
            out[slot, i] = obs[slot, i]
        for i in range(action.shape[1]):
            out[slot, width + i] = action[slot, i]
        out[slot, -2], out[slot, -1] = reward[slot, 0], done[slot, 0]


class EndOnSuccess(Wrapper):
    """Terminates an episode at its first success. List it before wrappers that look at endings."""

    ends_episodes = True

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        _need_success(tasks, "end an episode on")
        return space

    def apply(self, transition: Transition, memory: Memory) -> None:
        transition.terminated = transition.terminated | transition.success

    def __repr__(self) -> str:
        return "EndOnSuccess()"


class SparseReward(Wrapper):
    """Gives the reward 1 in each solved step, and 0 in the others. `Rollouts.returns` stay dense."""

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        _need_success(tasks, "reward")
        return space

    def apply(self, transition: Transition, memory: Memory) -> None:
        transition.reward = transition.success.astype(float)


def _need_success(tasks: TaskSet, purpose: str) -> None:
    for family in tasks.definitions:
        if not family.has_success:
            raise ConfigError(f"{family.name} has no notion of success to {purpose}")
