"""Advantages, and the clipped update that PPO and RL² share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from metabench.learners import networks
from metabench.learners.base import Options, Positive, Rate, Share, Weight
from metabench.learners.networks import Array, Params


class ClippedOptions(Options):
    """The settings of PPO's update."""

    learning_rate: Rate = 1e-3
    """Adam's step size at the start. It falls linearly to zero, as does `entropy_weight`."""
    epochs: Positive = 4
    minibatch_size: Positive = 2000
    """In environment steps."""
    gae_lambda: Share = 0.95
    clip: Rate = 0.2
    entropy_weight: Weight = 0.0
    value_weight: Weight = 0.5
    max_grad_norm: Rate = 0.5
    initial_std: Rate = 1.0
    """Of continuous actions."""


def masked_mean(values: Array, valid: Array) -> Array:
    return (values * valid).sum() / jnp.maximum(valid.sum(), 1)


def discounted_sums(terms: Array, discount: float) -> Array:
    """For each step of `(..., steps)`, the discounted sum from there on. Padding must be zero."""
    sums = np.moveaxis(terms, -1, 0).copy()
    for step in range(len(sums) - 2, -1, -1):
        sums[step] += discount * sums[step + 1]
    return np.moveaxis(sums, 0, -1)


def generalized_advantages(
    rewards: Array, values: Array, valid: Array, last_values: Array, discount: float, decay: float
) -> Array:
    """GAE(λ = `decay`) for sequences `(..., steps)` whose padding comes last.

    `last_values`, `(...)`, is what follows each sequence's last valid step.
    """
    values = np.where(valid, values, last_values[..., None])
    following = np.concatenate([values[..., 1:], last_values[..., None]], axis=-1)
    errors = (rewards + discount * following - values) * valid
    return discounted_sums(errors, discount * decay).astype(np.float32)


def minibatches(rng: np.random.Generator, count: int, size: int, epochs: int) -> Array:
    """Shuffled row numbers `(updates, size)`, for `epochs` passes over `count` rows."""
    size = min(max(size, 1), count)
    passes = [rng.permutation(count)[: count // size * size] for _ in range(epochs)]
    return np.concatenate(passes).reshape(-1, size)


def clipped_update(
    forward: Callable[[Params, Any], tuple[Any, Array]],
    options: ClippedOptions,
    state: dict[str, Any],
    batch: dict[str, Array],
    rows: Array,
    budget_left: Array,
) -> tuple[dict[str, Any], dict[str, Array]]:
    """PPO's steps on the minibatches `rows` of `batch`, and the means of their statistics.

    Args:
        forward: gives the action distribution and the values for a minibatch.
        batch: what `forward` needs, and `actions`, `log_probs`, `advantages`, `targets` and `valid`.
    """

    def loss(params: Params, part: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        def mean(values: Array) -> Array:
            return masked_mean(values, part["valid"])

        policy, values = forward(params, part)
        log_ratio = (policy.log_prob(part["actions"]) - part["log_probs"]) * part["valid"]
        ratio = jnp.exp(log_ratio)
        centred = part["advantages"] - mean(part["advantages"])
        advantages = centred / (jnp.sqrt(mean(centred**2)) + 1e-8)
        clipped = ratio.clip(1 - options.clip, 1 + options.clip)
        gain = mean(jnp.minimum(ratio * advantages, clipped * advantages))
        value_loss, entropy = mean((values - part["targets"]) ** 2), mean(policy.entropy())
        bonus = options.entropy_weight * budget_left * entropy
        stats = {"value_loss": value_loss, "entropy": entropy, "kl": mean(ratio - 1 - log_ratio)}
        return options.value_weight * value_loss - gain - bonus, stats

    def step(state: dict[str, Any], chosen: Array) -> tuple[dict[str, Any], dict[str, Array]]:
        part = {name: values[chosen] for name, values in batch.items()}
        grads, stats = jax.grad(loss, has_aux=True)(state["params"], part)
        grads, _ = optax.clip_by_global_norm(options.max_grad_norm).update(grads, ())
        return networks.step(state, grads, options.learning_rate * budget_left), stats

    state, stats = jax.lax.scan(step, state, rows)
    return state, jax.tree.map(jnp.mean, stats)
