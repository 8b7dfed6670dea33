"""Trials: several episodes on one task, which RL² and VariBAD train on as one sequence."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

import metabench as mb
from metabench.config.schema import Positive
from metabench.learners.base import Learner, Metrics, scores
from metabench.learners.networks import Array
from metabench.learners.policy_gradient import ClippedOptions, discounted_sums, gae


class TrialOptions(ClippedOptions):
    episodes: Positive = 2
    """The episodes in each training trial."""


OwnOptions = TypeVar("OwnOptions", bound=TrialOptions)


class TrialLearner(Learner[OwnOptions]):
    """A learner whose policy adapts in its memory. An iteration is one trial in each environment."""

    _adapt = None  # So `mb.evaluate` carries the memory from episode to episode.

    @property
    def trial_episodes(self) -> int:
        return self.options.episodes

    def _check_spaces(self) -> None:
        super()._check_spaces()
        if "previous_reward" not in self.sampler.observation_parts:
            raise mb.ConfigError(
                f"{self._name} adapts by seeing its last action and reward: add 'rl2' to the wrappers"
            )

    def _scores(self, rollouts: mb.Rollouts) -> Metrics:
        """Those of each trial's last episode and, under `before/`, of its first."""
        episodes = self.options.episodes
        first, last = slice(0, None, episodes), slice(-1, None, -episodes)
        return scores(rollouts, "", last) | scores(rollouts, "before/", first)


def to_trials(rollouts: mb.Rollouts, options: TrialOptions, **more: Array) -> dict[str, Array]:
    """Arrays `(trials, steps, ...)`, with the padding between episodes moved to the trial's end.

    `left` is the discounted share of the trial that can be left. The critic is told it, since a
    memory could hardly count the steps.
    """
    length = options.episodes * rollouts.valid.shape[2]
    trials = {
        "obs": rollouts.obs,
        "actions": rollouts.actions,
        "rewards": rollouts.rewards,
        "valid": rollouts.valid,
        **rollouts.agent_info,
        **more,
    }
    trials = {name: array.reshape(-1, length, *array.shape[3:]) for name, array in trials.items()}
    if not rollouts.valid.all():
        order = np.argsort(~trials["valid"], axis=1, kind="stable")
        trials = {name: a[np.arange(len(a))[:, None], order] for name, a in trials.items()}
    left = discounted_sums(np.ones(length, np.float32), options.discount)
    return trials | {"left": np.broadcast_to(left / left[0], trials["valid"].shape)}


def with_advantages(
    trials: dict[str, Array], values: Array, options: TrialOptions
) -> dict[str, Array]:
    """`trials` with `advantages` and `targets` in place of `rewards`. Returns span the whole trial."""
    trials, values = dict(trials), np.asarray(values)
    rewards, last_values = trials.pop("rewards"), np.zeros(len(values))
    advantages = gae(
        rewards, values, trials["valid"], last_values, options.discount, options.gae_lambda
    )
    return trials | {"advantages": advantages, "targets": advantages + values}
