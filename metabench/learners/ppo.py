"""Multi-task PPO (Schulman et al., 2017): one feed-forward policy for all tasks.

On an MT benchmark it sees the goal. On an ML benchmark it cannot, and is the baseline that does
not adapt.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import metabench as mb
from metabench.learners import networks
from metabench.learners.base import Learned, Learner, Metrics, Widths, scores
from metabench.learners.networks import Array, Params
from metabench.learners.policy_gradient import ClippedOptions, clipped_update, gae


class PPOOptions(ClippedOptions):
    hidden: Widths = (64, 64)
    """The tanh layers of the actor, and likewise of the critic."""


@dataclass(frozen=True)
class Policy:
    """Samples actions or, if `greedy`, takes the mode."""

    actor: Params
    greedy: bool

    def __call__(self, obs: Array, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
        noise = networks.draw_noise(self.actor, rng, obs.shape[:-1])
        actions, log_probs = _act(self.actor, obs, 0 * noise if self.greedy else noise)
        return actions, {"log_probs": log_probs}


class PPO(Learner[PPOOptions]):
    """Multi-task PPO. An iteration is one episode in each of the Sampler's environments.

    Evaluation is deterministic.
    """

    options_class = PPOOptions

    @property
    def policy(self) -> Policy:
        return Policy(self.state["params"]["actor"], greedy=True)

    def _initial_state(self, obs_size: int, rng: np.random.Generator) -> Learned:
        sizes, space = [obs_size, *self.options.hidden], self.sampler.action_space
        actor = networks.init_actor(rng, sizes, space, self.options.initial_std)
        critic = networks.init_layers(rng, [*sizes, 1])
        return networks.init_adam({"actor": actor, "critic": critic})

    def _update(self, rng: np.random.Generator) -> tuple[Learned, Metrics]:
        options, params, budget_left = self.options, self.state["params"], self._budget_left
        rollouts = self.sampler.collect(Policy(params["actor"], greedy=False))
        batch = _batch(params["critic"], rollouts, options)
        state, stats = clipped_update(_forward, options, self.state, batch, rng, budget_left)
        return state, scores(rollouts) | stats


def _batch(critic: Params, rollouts: mb.Rollouts, options: PPOOptions) -> dict[str, Array]:
    """A row for each step. Bootstrap from the value function at truncation."""
    values = np.asarray(_values(critic, rollouts.obs))
    last_values = np.asarray(_values(critic, rollouts.last_obs)) * ~rollouts.terminated.any(-1)
    advantages = gae(
        rollouts.rewards, values, rollouts.valid, last_values, options.discount, options.gae_lambda
    )
    batch = {
        "obs": rollouts.obs,
        "actions": rollouts.actions,
        "log_probs": rollouts.agent_info["log_probs"],
        "advantages": advantages,
        "targets": advantages + values,
        "valid": rollouts.valid,
    }
    return {name: array.reshape(-1, *array.shape[3:]) for name, array in batch.items()}


@networks.jit
def _act(actor: Params, obs: Array, noise: Array) -> tuple[Array, Array]:
    policy = networks.distribution(actor, obs)
    actions = policy.sample(noise)
    return actions, policy.log_prob(actions)


@networks.jit
def _values(critic: Params, obs: Array) -> Array:
    return networks.mlp(critic, obs)[..., 0]


def _forward(params: Params, part: dict[str, Array]) -> tuple[Any, Array]:
    obs = part["obs"]
    return networks.distribution(params["actor"], obs), _values(params["critic"], obs)
