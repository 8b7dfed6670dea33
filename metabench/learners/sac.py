"""SAC (Haarnoja et al., 2018) with dynamic action repeat.

A decision is a continuous action and the number of steps, from 1 to `max_repeat`, to hold it for.
The critics give a value for each count, so expectations over counts are exact, and each half of the
decision has a temperature of its own. With `max_repeat=1` this is plain SAC.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import metabench as mb
from metabench.config.schema import Natural, Positive
from metabench.learners import networks, sac_losses
from metabench.learners.base import (
    Learned,
    Learner,
    Metrics,
    Rate,
    RLOptions,
    Share,
    Widths,
    scores,
)
from metabench.learners.networks import Array, Categorical, Params
from metabench.learners.sac_losses import BURST, MIN_OBS_STD


class SACOptions(RLOptions):
    total_steps: Positive = 500_000
    max_repeat: Positive = 5
    """The most steps for which an action may be held. With 1, this is plain SAC."""
    hidden: Widths = (64, 64)
    """The ReLU layers of the actor, and likewise of each critic."""
    encoder: Widths = ()
    """The layers of an encoder that is trained with the critics; by default there is none."""
    learning_rate: Rate = 1e-3
    """Adam's step size."""
    minibatch_size: Positive = 256
    """The decisions in each update."""
    updates_per_step: Rate = 0.1
    """Gradient steps for each environment step."""
    initial_steps: Natural = 10_000
    """Decisions are uniformly random, and nothing is trained, until this many steps are done."""
    replay_size: Positive = 200_000
    """The decisions that the replay buffer holds."""
    target_rate: Share = 0.01
    """How far each update moves the target critics."""
    initial_temperature: Rate = 0.1
    """The initial weight of the entropy, for the action and for the count."""
    repeat_entropy: Share = 0.5
    """The counts' target entropy, as a share of the most. The action's is −1 for each dimension."""
    normalize_rewards: bool = False
    """Whether rewards are standardised with a learned mean and standard deviation."""
    reward_clip: Rate = 10.0
    """The limit on a standardised reward, for each step of a decision."""


class Decisions(NamedTuple):
    """Rows of the replay buffer. `actions` are in [−1, 1]."""

    obs: Array
    actions: Array
    counts: Array
    """The chosen repeats."""
    steps: Array
    """The steps that were taken, n, which are fewer if the episode ended."""
    rewards: Array
    """Σ γ^i r_i."""
    bootstrap: Array
    """γ^n, or 0 on termination."""
    next_obs: Array


class Policy:
    """Holds each slot's action until its count runs out, or its next episode begins.

    Args:
        mode: "random" decisions, or the actor's, "stochastic" or "deterministic".
    """

    def __init__(self, state: Learned, space: spaces.Box, mode: str) -> None:
        encoder = state["critic"]["params"]["encoder"]
        self._networks = (state["scale"], encoder, state["actor"]["params"])
        self._space, self._mode = space, mode
        self._max_repeat = len(state["actor"]["params"][-1]["b"]) - 2 * space.shape[0]
        self.reset()

    def reset(self) -> None:
        self._left: Array = np.zeros((), int)
        self._held: Array = np.zeros((), np.float32)

    def on_episode_start(self, mask: Array) -> None:
        self._left = np.where(mask, 0, self._left)

    def __call__(self, obs: Array, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
        actions, counts = self._decide(obs, rng)
        due = self._left == 0
        self._held = np.where(due[..., None], actions, self._held)
        self._left = np.where(due, counts - 1, self._left - 1)
        extras = {"held": self._held, "counts": np.where(due, counts, 0)}
        return sac_losses.to_bounds(self._held, self._space), extras

    def _decide(self, obs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        shape = (*obs.shape[:-1], *self._space.shape)
        gumbel = rng.gumbel(size=(*shape[:-1], self._max_repeat))
        if self._mode == "random":
            return rng.uniform(-1, 1, shape).astype(np.float32), gumbel.argmax(-1) + 1
        spread = self._mode == "stochastic"
        actions, counts = _act(
            *self._networks, obs, spread * rng.normal(size=shape), spread * gumbel
        )
        return np.asarray(actions), np.asarray(counts, int)


class SAC(Learner[SACOptions]):
    """SAC with dynamic action repeat. An iteration is one episode in each environment, then updates.

    Evaluation is deterministic.
    """

    options_class = SACOptions

    @property
    def policy(self) -> Policy:
        return self._policy("deterministic")

    def _policy(self, mode: str) -> Policy:
        assert isinstance(self.sampler.action_space, spaces.Box)
        return Policy(self.state, self.sampler.action_space, mode)

    def _check_spaces(self) -> None:
        sac_losses.check_sampler(self.sampler, "SAC")
        super()._check_spaces()

    def _initial_state(self, obs_size: int, rng: np.random.Generator) -> Learned:
        options, action_size = self.options, spaces.flatdim(self.sampler.action_space)
        features, hidden = (obs_size, *options.encoder)[-1], options.hidden
        q_sizes = [features + action_size, *hidden, options.max_repeat]
        critic = {
            "encoder": options.encoder and networks.init_layers(rng, [obs_size, *options.encoder]),
            "q": [networks.init_layers(rng, q_sizes) for _ in range(2)],
        }
        actor_sizes = [features, *hidden, 2 * action_size + options.max_repeat]
        obs, actions = np.zeros((0, obs_size), np.float32), np.zeros((0, action_size), np.float32)
        counts, numbers = np.zeros(0, np.int32), np.zeros(0, np.float32)
        return {
            "actor": networks.init_adam(networks.init_layers(rng, actor_sizes, last_scale=0.01)),
            "critic": networks.init_adam(critic),
            "target": critic,
            "log_temperatures": networks.init_adam(
                np.log(np.full(2, options.initial_temperature, "f"))
            ),
            "scale": networks.init_standardizer(obs_size),
            "reward_moments": np.array([0.0, 0.0, 1.0]),
            "replay": Decisions(obs, actions, counts, counts, numbers, numbers, obs),
        }

    def _update(self, rng: np.random.Generator) -> tuple[Learned, Metrics]:
        options, state = self.options, dict(self.state)
        exploring = self.sampler.steps < options.initial_steps
        rollouts = self.sampler.collect(self._policy("random" if exploring else "stochastic"))
        new, one_reward_of_each = to_decisions(rollouts, options.discount, rng)
        metrics = scores(rollouts) | {"mean_repeat": float(new.steps.mean())}

        replay = state["replay"] = networks.newest_rows(options.replay_size, state["replay"], new)
        state["scale"] = networks.standardizer(replay.obs, MIN_OBS_STD)
        state["reward_moments"] = merged_moments(state["reward_moments"], one_reward_of_each)
        if self.sampler.steps < options.initial_steps:
            return state, metrics

        bursts = math.ceil(options.updates_per_step * rollouts.valid.sum() / BURST)
        trained = {name: state[name] for name in ("actor", "critic", "target", "log_temperatures")}
        for _ in range(bursts):
            rows = rng.integers(len(replay.obs), size=(BURST, options.minibatch_size))
            batches = Decisions(*(column[rows] for column in replay))
            if options.normalize_rewards:
                rewards = normalized(
                    batches.rewards, batches.steps, state["reward_moments"], options
                )
                batches = batches._replace(rewards=rewards)
            noise = rng.standard_normal((BURST, 2, *batches.actions.shape[1:]), np.float32)
            trained, stats = _gradient_steps(options, trained, state["scale"], batches, noise)
        return state | trained, metrics | stats


def to_decisions(
    rollouts: mb.Rollouts, discount: float, rng: np.random.Generator
) -> tuple[Decisions, Array]:
    """The decisions in `Policy`'s rollouts, and the reward of one uniformly chosen step of each."""
    valid = rollouts.valid
    obs, rewards = rollouts.obs[valid], rollouts.rewards[valid]
    counts = rollouts.agent_info["counts"][valid]
    firsts = np.flatnonzero(counts)
    steps = np.diff(firsts, append=len(counts))
    lasts = firsts + steps - 1
    into_repeat = np.arange(len(counts)) - np.repeat(firsts, steps)
    decisions = Decisions(
        obs[firsts].astype(np.float32),
        rollouts.agent_info["held"][valid][firsts],
        counts[firsts].astype(np.int32),
        steps.astype(np.int32),
        np.add.reduceat(rewards * discount**into_repeat, firsts).astype(np.float32),
        (discount**steps * ~rollouts.terminated[valid][lasts]).astype(np.float32),
        rollouts.next_obs[valid][lasts].astype(np.float32),
    )
    return decisions, rewards[firsts + rng.integers(steps)]


def merged_moments(moments: Array, values: Array) -> Array:
    """A running (count, mean, variance), after also seeing `values`."""
    count, mean, variance = moments
    total = count + len(values)
    shift = (values - mean).sum() / total
    squares = count * variance + ((values - mean) ** 2).sum()
    return np.array([total, mean + shift, max(squares / total - shift**2, 0.0)])


def normalized(rewards: Array, steps: Array, moments: Array, options: SACOptions) -> Array:
    """Sums over `steps` steps, as if each step's reward had been standardised."""
    _, mean, variance = moments
    gamma, limit = options.discount, steps * options.reward_clip
    span = steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma)
    return ((rewards - mean * span) / np.sqrt(variance + 1e-8)).clip(-limit, limit).astype("f")


def _features(scale: Params, encoder: Params, obs: Array) -> Array:
    standard = networks.standardize(scale, obs)
    return jnp.tanh(networks.mlp(encoder, standard, "relu")) if encoder else standard


def _decision(actor: Params, features: Array, noise: Array) -> tuple[Array, Array, Categorical]:
    """An action in [−1, 1], its log-probability, and the distribution of the count less one."""
    outputs, size = networks.mlp(actor, features, "relu"), 2 * noise.shape[-1]
    actions, log_prob = sac_losses.sample_action(outputs[..., :size], noise)
    return actions, log_prob, Categorical(jax.nn.log_softmax(outputs[..., size:]))


@networks.jit
def _act(
    scale: Params, encoder: Params, actor: Params, obs: Array, noise: Array, gumbel: Array
) -> tuple[Array, Array]:
    actions, _, counts = _decision(actor, _features(scale, encoder, obs), noise)
    return actions, counts.sample(gumbel) + 1


def _gradient_step(
    options: SACOptions, scale: Params, state: Learned, inputs: tuple[Decisions, Array]
) -> tuple[Learned, dict[str, Array]]:
    batch, (noise, next_noise) = inputs
    actor, critic = state["actor"]["params"], state["critic"]["params"]
    temperatures = jnp.exp(state["log_temperatures"]["params"])

    def soft_value(actor: Params, q_net: Params, obs: Array, noise: Array) -> tuple[Array, Array]:
        """The values `(batch,)`, and the entropies of the action and of the count `(batch, 2)`."""
        actions, log_prob, counts = _decision(
            actor, _features(scale, critic["encoder"], obs), noise
        )
        q = sac_losses.q_values(q_net["q"], _features(scale, q_net["encoder"], obs), actions)
        each_count = sac_losses.soft_value(q, log_prob[:, None], temperatures[0])
        values = (jnp.exp(counts.log_probs) * each_count).sum(-1)
        entropies = jnp.stack([-log_prob, counts.entropy()], axis=-1)
        return values + temperatures[1] * counts.entropy(), entropies

    def critic_loss(critic: Params) -> Array:
        features = _features(scale, critic["encoder"], batch.obs)
        q = sac_losses.q_values(critic["q"], features, batch.actions)
        chosen = (q * jax.nn.one_hot(batch.counts - 1, options.max_repeat)).sum(-1)
        return sac_losses.critic_loss(chosen, batch.rewards, batch.bootstrap, next_values)

    def actor_loss(actor: Params) -> tuple[Array, Array]:
        values, entropies = soft_value(actor, critic, batch.obs, noise)
        return -values.mean(), entropies.mean(axis=0)

    next_values, _ = soft_value(actor, state["target"], batch.next_obs, next_noise)
    loss, critic_grads = jax.value_and_grad(critic_loss)(critic)
    actor_grads, entropies = jax.grad(actor_loss, has_aux=True)(actor)
    wanted = jnp.array([-noise.shape[-1], options.repeat_entropy * math.log(options.max_repeat)])

    grads = {"actor": actor_grads, "critic": critic_grads, "log_temperatures": entropies - wanted}
    new = {
        name: networks.adam_step(state[name], grads[name], options.learning_rate) for name in grads
    }
    new["target"] = sac_losses.update_target(state["target"], critic, options.target_rate)
    return new, {"critic_loss": loss, "entropy": entropies[0], "temperature": temperatures[0]}


@functools.partial(networks.jit, static_argnums=0)
def _gradient_steps(
    options: SACOptions, state: Learned, scale: Params, batches: Decisions, noise: Array
) -> tuple[Learned, dict[str, Any]]:
    step = functools.partial(_gradient_step, options, scale)
    state, stats = jax.lax.scan(step, state, (batches, noise))
    return state, jax.tree.map(jnp.mean, stats)
