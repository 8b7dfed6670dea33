"""RL² (Duan et al., 2016): a GRU whose memory lasts for a trial of several episodes on one task.

It is trained by PPO to earn the most over the whole trial, so it learns to explore and then to
exploit. The Sampler needs the `rl2` wrapper, which shows it its last action and reward.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import metabench as mb
from metabench.config.schema import Positive
from metabench.learners import networks
from metabench.learners.base import Learner, Metrics, State, scores
from metabench.learners.networks import Array, Params
from metabench.learners.policy_gradient import ClippedOptions, clipped_update, discounted_sums, gae


class RL2Options(ClippedOptions):
    memory_size: Positive = 64
    """The width of the GRU, and of the layers before and after it."""
    episodes: Positive = 2
    """In each trial."""
    unroll: Positive = 50
    """The steps that a gradient flows back through. Returns always span the whole trial."""


class Policy:
    """Samples actions, and remembers until `reset()`."""

    def __init__(self, params: Params) -> None:
        self._params = params
        self._memory: Array = None

    def reset(self) -> None:
        self._memory = None

    def __call__(self, obs: Array, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
        params, leading = self._params, obs.shape[:-1]
        if self._memory is None:
            self._memory = np.zeros((*leading, len(params["recurrent"][0]["w"])), np.float32)
        noise = networks.draw_noise(params["actor"], rng, leading)
        actions, log_probs, self._memory = _act(params, self._memory, obs, noise)
        return actions, {"log_probs": log_probs, "memory": self._memory}


class RL2(Learner[RL2Options]):
    """RL², for discrete or continuous actions. An iteration is one trial in each environment.

    The options are those of `RL2Options`. Its scores in training are those of a trial's last episode.
    """

    options_class = RL2Options
    _adapt = None  # So `mb.evaluate` carries the memory from episode to episode.

    @property
    def policy(self) -> Policy:
        return Policy(self.state["params"])

    def _check_spaces(self) -> None:
        super()._check_spaces()
        if "previous_reward" not in self.sampler.observation_parts:
            raise mb.ConfigError(
                "RL2 adapts by seeing its last action and reward: add 'rl2' to the wrappers"
            )

    def _initial_state(self, obs_size: int, rng: np.random.Generator) -> State:
        size, space = self.options.memory_size, self.sampler.action_space
        params = {
            "inputs": networks.init_layers(rng, [obs_size, size, 3 * size]),
            "recurrent": networks.init_layers(rng, [size, 3 * size]),
            "actor": networks.init_actor(rng, [size, size], space, self.options.initial_std),
            "critic": networks.init_layers(rng, [size + 1, size, 1]),
        }
        return networks.init(params)

    def _update(self, rng: np.random.Generator) -> tuple[State, Metrics]:
        options, budget_left = self.options, self._budget_left
        rollouts = self.sampler.collect(self.policy, episodes=options.episodes)
        batch = _chunks(_trials(self.state["params"], rollouts, options), options.unroll)
        state, stats = clipped_update(_forward, options, self.state, batch, rng, budget_left)
        first, last = slice(0, None, options.episodes), slice(-1, None, -options.episodes)
        return state, scores(rollouts, "", last) | scores(rollouts, "before/", first) | stats


def _trials(params: Params, rollouts: mb.Rollouts, options: RL2Options) -> dict[str, Array]:
    """Arrays `(trials, steps, ...)`, with the padding between episodes moved to the trial's end."""
    length = options.episodes * rollouts.valid.shape[2]
    trials = {
        "obs": rollouts.obs,
        "actions": rollouts.actions,
        "rewards": rollouts.rewards,
        "valid": rollouts.valid,
        **rollouts.agent_info,
    }
    trials = {name: array.reshape(-1, length, *array.shape[3:]) for name, array in trials.items()}
    if not rollouts.valid.all():
        order = np.argsort(~trials["valid"], axis=1, kind="stable")
        trials = {name: a[np.arange(len(a))[:, None], order] for name, a in trials.items()}

    # The critic is told how much of the trial can be left, which a memory could hardly count.
    left = discounted_sums(np.ones(length, np.float32), options.discount)
    left, valid = np.broadcast_to(left / left[0], trials["valid"].shape), trials["valid"]
    values = np.asarray(_values(params["critic"], trials["memory"], left))
    last_values = np.zeros(len(values))
    advantages = gae(
        trials.pop("rewards"), values, valid, last_values, options.discount, options.gae_lambda
    )
    return trials | {"left": left, "advantages": advantages, "targets": advantages + values}


def _chunks(trials: dict[str, Array], unroll: int) -> dict[str, Array]:
    """Trials cut into `(chunks, unroll, ...)`, each with the `memory` that it started from."""
    length = trials["valid"].shape[1]
    unroll = min(unroll, length)
    chunks = {}
    for name, array in trials.items():
        if name == "memory":
            ends = array[:, unroll - 1 : length - 1 : unroll]
            chunks[name] = np.pad(ends, [(0, 0), (1, 0), (0, 0)]).reshape(-1, array.shape[2])
        else:
            padding = [(0, 0), (0, -length % unroll), *[(0, 0)] * (array.ndim - 2)]
            chunks[name] = np.pad(array, padding).reshape(-1, unroll, *array.shape[2:])
    return chunks


def _gru(params: Params, memory: Array, inputs: Array) -> Array:
    """The next memory `(..., size)`, for `inputs` `(..., 3 × size)` from the layers before."""
    reset_x, keep_x, new_x = jnp.split(inputs, 3, axis=-1)
    reset_h, keep_h, new_h = jnp.split(networks.mlp(params["recurrent"], memory), 3, axis=-1)
    keep = jax.nn.sigmoid(keep_x + keep_h)
    return keep * memory + (1 - keep) * jnp.tanh(new_x + jax.nn.sigmoid(reset_x + reset_h) * new_h)


@jax.jit
def _act(params: Params, memory: Array, obs: Array, noise: Array) -> tuple[Array, Array, Array]:
    memory = _gru(params, memory, networks.mlp(params["inputs"], obs))
    policy = networks.distribution(params["actor"], memory)
    actions = policy.sample(noise)
    return actions, policy.log_prob(actions), memory


@jax.jit
def _values(critic: Params, memories: Array, left: Array) -> Array:
    return networks.mlp(critic, jnp.concatenate([memories, left[..., None]], axis=-1))[..., 0]


def _forward(params: Params, part: dict[str, Array]) -> tuple[Any, Array]:
    def step(memory: Array, inputs: Array) -> tuple[Array, Array]:
        memory = _gru(params, memory, inputs)
        return memory, memory

    inputs = networks.mlp(params["inputs"], part["obs"].swapaxes(0, 1))
    memories = jax.lax.scan(step, part["memory"], inputs)[1].swapaxes(0, 1)
    values = _values(params["critic"], memories, part["left"])
    return networks.distribution(params["actor"], memories), values
