"""What SAC and PEARL share: the squashed Gaussian policy, twin critics, and their losses."""

from __future__ import annotations

import math
import warnings

import jax
import jax.numpy as jnp
from gymnasium import spaces

import metabench as mb
from metabench.learners import networks
from metabench.learners.networks import Array, Gaussian, Params

BURST = 20
"""Updates in one compiled call. An iteration's count is rounded up to a multiple of this."""
LOG_STD_RANGE = (-5.0, 1.0)
MIN_OBS_STD = 0.01
"""Observations are standardised over the replay buffer, where some have hardly varied yet."""


def sample_action(outputs: Array, noise: Array) -> tuple[Array, Array]:
    """Actions in [−1, 1] and their log-probabilities, from an actor's `(..., 2 × action_dim)`."""
    (mean, spread), (low, high) = jnp.split(outputs, 2, axis=-1), LOG_STD_RANGE
    gaussian = Gaussian(mean, low + (high - low) * jax.nn.sigmoid(spread + 1.5))
    raw = gaussian.sample(noise)
    # A stable log(1 − tanh²).
    tanh_correction = 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))
    return jnp.tanh(raw), gaussian.log_prob(raw) - tanh_correction.sum(-1)


def to_bounds(actions: Array, space: spaces.Box) -> Array:
    """Actions in [−1, 1], stretched over `space`."""
    return space.low + (actions + 1) / 2 * (space.high - space.low)


def q_values(critics: Params, features: Array, actions: Array) -> Array:
    """Both critics' outputs, `(2, ..., outputs)`."""
    inputs = jnp.concatenate([features, actions], axis=-1)
    return jnp.stack([networks.mlp(critic, inputs, "relu") for critic in critics])


def soft_value(q: Array, log_prob: Array, temperature: Array) -> Array:
    """The lower of two critics' values, with the entropy bonus. The actor maximises its mean."""
    return q.min(axis=0) - temperature * log_prob


def critic_loss(q: Array, rewards: Array, bootstrap: Array, next_values: Array) -> Array:
    """The mean squared Bellman error of both critics. `bootstrap` is 0 at a termination."""
    return ((q - jax.lax.stop_gradient(rewards + bootstrap * next_values)) ** 2).mean()


def update_target(target: Params, online: Params, rate: float) -> Params:
    """Polyak averaging."""
    return jax.tree.map(lambda old, now: old + rate * (now - old), target, online)


def check_sampler(sampler: mb.Sampler, learner: str) -> None:
    """Refuse actions that cannot be squashed, and warn of wrappers that would age the replay."""
    space = sampler.action_space
    if not isinstance(space, spaces.Box) or not space.is_bounded():
        raise mb.ConfigError(
            f"{learner} needs continuous actions within bounds, but these are {space}. "
            "PPO, RL2, MAML and VariBAD take discrete ones."
        )
    for wrapper in sampler.wrappers:
        if wrapper.state_dict() and not wrapper.frozen:
            warnings.warn(
                f"the statistics of {wrapper!r} move while {learner}'s replay buffer keeps old "
                f"rows. Freeze it or leave it out: {learner} standardises observations itself, "
                "and has an option for the scale of rewards.",
                stacklevel=4,
            )
