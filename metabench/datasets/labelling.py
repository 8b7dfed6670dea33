"""The policy that plays a data set's trials: another one with action noise, and with labels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Array, Bools, Ints
from metabench.runtime.loop import EpisodeLoop
from metabench.runtime.policies import Extras, LoopAware, Policy, RandomPolicy
from metabench.tasks.family import copy_for_user


class Noise(NamedTuple):
    """The probability that an action is replaced by a uniformly random one."""

    first: float
    """In a trial's first episode."""
    change: float
    """From each episode to the next."""


class LabelledPolicy(LoopAware):
    """Acts for a meta-batch with one environment on each task, and returns the extra "labels".

    Scripted policies are shown the observations as they are before the wrappers, so they can read
    what `Pixels` hides without it being recorded.

    Args:
        actor: chooses the actions. It is asked only once if it is the `labeller` too.
        labeller: a scripted policy, or None for no labels.
        is_trained: whether the `actor` needs the wrapped observations.
    """

    def __init__(
        self, actor: Policy, labeller: Policy | None, noise: Noise, is_trained: bool
    ) -> None:
        self._actor, self._labeller, self._is_trained = actor, labeller, is_trained
        self._policies = [actor] if labeller in (None, actor) else [actor, labeller]
        self._noise = noise

    def attach(self, loop: EpisodeLoop, slots: Ints) -> None:
        self._raw_obs, self._rules = loop.slots.frame.obs[: len(slots), None], loop.actions
        self._random = RandomPolicy(loop.tasks)
        self._episodes = np.full((len(slots), 1), -1)
        for policy in self._policies:
            if isinstance(policy, LoopAware):
                policy.attach(loop, slots)

    def reset(self) -> None:
        self._notify("reset")

    def on_episode_start(self, mask: Bools) -> None:
        self._episodes += mask
        self._notify("on_episode_start", mask)

    def __call__(self, obs: Any, rng: np.random.Generator) -> tuple[Array, Extras]:
        raw_obs = copy_for_user(self._raw_obs)
        actions = self._ask(self._actor, obs if self._is_trained else raw_obs, rng)
        extras = {}
        if self._labeller is self._actor:
            extras["labels"] = actions
        elif self._labeller:
            extras["labels"] = self._ask(self._labeller, raw_obs, rng)
        if any(self._noise):
            chances = self._noise.first + self._noise.change * self._episodes
            replaced = rng.random(chances.shape) < chances
            actions = actions.copy()
            actions[replaced] = self._random(raw_obs, rng)[replaced]
        return actions, extras

    def _ask(self, policy: Policy, obs: Any, rng: np.random.Generator) -> Array:
        answer = policy(obs, rng)
        return np.asarray(answer[0] if isinstance(answer, tuple) else answer, self._rules.dtype)

    def _notify(self, hook: str, *arguments: Any) -> None:
        for policy in self._policies:
            if callable(method := getattr(policy, hook, None)):
                method(*arguments)
