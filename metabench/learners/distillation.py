"""Distillation: a sequence model that learns from a data set to predict the next action of a trial.

Trained on the actions of a learner that improves, this is Algorithm Distillation (Laskin et al.,
2022). Trained on an expert's labels, it is supervised pretraining as in Lee et al. (2023), but on
ordered trials. Trained on an explorer's labels, it copies a way of exploring.

It never acts while it trains. Its Sampler only names the tasks that the data may come from, and the
observations that the policy will get.
"""

from __future__ import annotations

import functools
import math
from typing import Annotated, Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pydantic
from gymnasium import spaces

import metabench as mb
from metabench._util import files
from metabench.config.schema import Positive
from metabench.learners import memories, networks
from metabench.learners.base import Learned, Learner, Metrics, Options, Rate
from metabench.learners.networks import Array, Params
from metabench.runtime.wrapping.interface import can_learn

UPDATES_PER_ITERATION = 10
WARM_UP = 50
"""The updates over which the learning rate rises from zero."""
MIN_STD = 0.01
"""An input that varies less than this is not scaled up any further."""
PATCH, PATCH_FEATURES = 8, 32
"""The side of the squares that a picture is cut into, and the features of each."""


class DistillationOptions(Options):
    targets: Literal["labels", "actions"] = "labels"
    """What it predicts: the data set's "labels", or the "actions" that were taken."""
    episodes: Positive | None = None
    """The episodes in each training sequence; by default, those of the family's trial."""
    stride: Positive = 1
    """A sequence takes every `stride`-th episode of a history, which makes its learner seem faster."""
    memory: Literal["gru", "transformer"] = "gru"
    """The kind of memory: "gru" or "transformer"."""
    memory_size: Positive = 128
    """The width of the memory, and of the layers before and after it."""
    layers: Positive = 2
    """The number of the transformer's layers."""
    heads: Positive = 4
    """The number of the transformer's attention heads."""
    bins: Annotated[int, pydantic.Field(ge=2)] = 11
    """How many evenly spaced values each number of a continuous action can take."""
    minibatch_size: Positive = 4000
    """The steps in each update, with padding. It is rounded down to whole sequences."""
    learning_rate: Rate = 1e-2
    """Muon's step size. It falls linearly to zero over the second half of the training."""
    deterministic_evaluation: bool = True
    """Whether an evaluation takes the likeliest action instead of sampling."""

    continuous_only = ("bins",)

    @pydantic.model_validator(mode="after")
    def _check_memory(self) -> Self:
        memories.check_options(self)
        return self


class Policy:
    """Samples actions or, if `deterministic`, takes the likeliest. It remembers until `reset()`."""

    def __init__(self, params: Params, scale: Params, choices: Array, deterministic: bool) -> None:
        self._params, self._scale = params, scale
        self._choices, self._deterministic = choices, deterministic
        self._memory: Any = None

    def reset(self) -> None:
        self._memory = None

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        obs = _by_name(obs)
        leading = obs["state"].shape[:-1]
        if self._memory is None:
            self._memory = memories.blank(self._params, leading)
        self._memory, logits = _act(self._params, self._scale, self._memory, obs)
        logits = np.reshape(logits, (*leading, *self._choices.shape))
        if not self._deterministic:
            logits = logits + rng.gumbel(size=logits.shape)
        best = logits.argmax(axis=-1)
        return best if self._choices.ndim == 1 else self._choices[range(len(self._choices)), best]


class Distillation(Learner[DistillationOptions]):
    """Distillation of a data set, for discrete or continuous actions, from states or pictures.

    Its `steps` are those that it has read, with padding. The Sampler's last wrapper must be `rl2`.

    Args:
        dataset: the folder of a data set, which is opened at the first iteration. All its trials
            go through the Sampler's verifier then.
    """

    options_class = DistillationOptions
    _adapt = None  # So `mb.evaluate` carries the memory from episode to episode.

    def __init__(self, sampler: mb.Sampler, dataset: files.PathLike, **options: Any) -> None:
        if isinstance(dataset, mb.Dataset):
            raise mb.ConfigError(
                "Distillation takes a data set's folder, and opens it itself. Its options "
                "`episodes` and `stride` choose the windows."
            )
        self._path = files.location(dataset)
        super().__init__(sampler, **options)

    @property
    def policy(self) -> Policy:
        params, scale = self.state["model"]["params"], self.state["scale"]
        choices = _choices(self.sampler.action_space, self.options.bins)
        return Policy(params, scale, choices, self.options.deterministic_evaluation)

    @property
    def trial_episodes(self) -> int:
        return self.options.episodes or self.sampler.tasks.trial_episodes or 1

    @property
    def _sequence_steps(self) -> int:
        """The most steps that a trial on the Sampler's tasks can have."""
        decisions = math.ceil(self.sampler.tasks.horizon / self.sampler.action_repeat)
        return self.trial_episodes * decisions

    @property
    def steps(self) -> int:
        return int(self.state["steps"])

    @property
    def trained_on(self) -> str | None:
        """The fingerprint of the data set that the last iteration read."""
        return bytes(self.state["fingerprint"]).decode() or None

    @functools.cached_property
    def dataset(self) -> mb.Dataset:
        """The sequences that it trains on. Data that the policy would not fit is refused."""
        data = mb.Dataset(self._path, self.trial_episodes, self.options.stride)
        if self.options.targets == "labels" and not data.has_labels:
            raise mb.ConfigError(
                f"the data set {self._path} has no labels. Collect it with labels, or set the "
                "option targets to 'actions'."
            )
        _check_fit(data, self.sampler, self._path)
        return data

    def _check_spaces(self) -> None:
        space, actions = self.sampler.observation_space, self.sampler.action_space
        if isinstance(space, spaces.Dict) and set(space) != {"pixels", "state"}:
            raise mb.ConfigError(
                f"Distillation takes flat observations, or the pixels and state of the wrapper "
                f"Pixels, but these have {', '.join(space)}"
            )
        self._check_vectors(_by_name(space)["state"], actions)
        if isinstance(actions, spaces.Box) and not actions.is_bounded():
            raise mb.ConfigError(f"Distillation bins actions, so they need bounds, got {actions}")
        wrappers = self.sampler.wrappers
        ends_with_rl2 = wrappers and isinstance(wrappers[-1], mb.wrappers.RL2Observation)
        if not ends_with_rl2 or any(map(can_learn, wrappers)):
            raise mb.ConfigError(
                "Distillation adapts by seeing its last action and reward, and standardises its "
                "inputs itself: end the wrappers with 'rl2', and leave out any normaliser"
            )

    def _initial_state(self, obs_size: int, rng: np.random.Generator) -> Learned:
        options, size = self.options, self.options.memory_size
        shapes = {k: space.shape for k, space in _by_name(self.sampler.observation_space).items()}
        params, inputs = {}, shapes["state"][0]
        if "pixels" in shapes:
            side, _, channels = shapes["pixels"]
            params["patches"] = networks.init_layers(rng, [PATCH**2 * channels, PATCH_FEATURES])
            inputs += math.ceil(side / PATCH) ** 2 * PATCH_FEATURES
        length = self._sequence_steps
        if options.memory == "gru":
            params["inputs"] = networks.init_layers(rng, [inputs, size, 3 * size])
            params["recurrent"] = networks.init_layers(rng, [size, 3 * size])
            # Its units begin by remembering for one step up to a whole sequence. Otherwise no
            # gradient would reach from a choice back to the outcome that decides it.
            params["recurrent"][0]["b"][size : 2 * size] = np.linspace(0, math.log(length), size)
        else:
            shape = size, options.layers, options.heads, length
            params["inputs"] = networks.init_layers(rng, [inputs, size, size])
            params["transformer"] = memories.init_transformer(rng, *shape)
        outputs = _choices(self.sampler.action_space, options.bins).size
        params["head"] = networks.init_layers(rng, [2 * size, size, outputs], last_scale=0.01)
        return {
            "model": networks.init_adam(params),
            "scale": {name: networks.init_standardizer(shape) for name, shape in shapes.items()},
            "steps": np.zeros((), np.int64),
            "read": np.zeros((), np.int64),
            "fingerprint": np.zeros(0, np.uint8),
        }

    def _update(self, rng: np.random.Generator) -> tuple[Learned, Metrics]:
        options, data, state = self.options, self.dataset, dict(self.state)
        if self.trained_on != data.fingerprint:
            self.sampler.check(data)
            state["fingerprint"] = np.frombuffer(data.fingerprint.encode(), np.uint8)
        size = max(options.minibatch_size // data.length, 1)
        count, updates = UPDATES_PER_ITERATION * size, np.arange(UPDATES_PER_ITERATION)
        batch = self._read(self._shuffled(int(state["read"]), count))
        if not self.iteration:
            state["scale"] = _measure_scale(batch)
        warming = (int(state["model"]["count"]) + updates + 1) / WARM_UP
        cooling = 2 * (1 - (self.steps + updates * size * data.length) / options.total_steps)
        rates = options.learning_rate * np.minimum(warming, cooling).clip(0, 1)
        batches = jax.tree.map(lambda array: array.reshape(-1, size, *array.shape[1:]), batch)
        state["model"], stats = _descend(state["model"], state["scale"], batches, rates)
        state["steps"], state["read"] = state["steps"] + count * data.length, state["read"] + count
        return state, stats | {"epochs": state["read"] / len(data)}

    def _shuffled(self, first: int, count: int) -> Array:
        """The next sequences. Each epoch has them all, in an order of its own."""
        size = len(self.dataset)
        places = zip(*np.divmod(np.arange(first, first + count), size), strict=True)
        return np.array([_order(self.sampler.seed, epoch, size)[at] for epoch, at in places])

    def _read(self, indices: Array) -> dict[str, Any]:
        """Sequences `(batch, steps, ...)`, with `obs` as the policy will see them."""
        items, space = self.dataset[indices], self.sampler.action_space
        obs, own = _by_name(items["obs"]), self.sampler.observation_parts["previous_action"].start
        obs["state"] = np.concatenate([obs["state"][..., :own], _previous(items, space)], axis=-1)
        targets = items[self.options.targets]
        if isinstance(space, spaces.Box):
            targets = np.abs(targets[..., None] - _choices(space, self.options.bins)).argmin(-1)
        targets = targets.reshape(*items["valid"].shape, -1)
        return {"obs": obs, "targets": targets, "valid": items["valid"]}


def _by_name(obs: Any) -> dict[str, Any]:
    """Observations, or their space, as "state" and any "pixels"."""
    return dict(obs) if isinstance(obs, dict | spaces.Dict) else {"state": obs}


def _choices(space: Any, bins: int) -> Array:
    """The discrete actions `(n,)`, or the values of each number of an action, `(action_dim, bins)`."""
    if isinstance(space, spaces.Discrete):
        return np.arange(space.n)
    return np.linspace(space.low, space.high, bins, axis=-1)


def _previous(items: dict[str, Any], space: Any) -> Array:
    """What the `rl2` wrapper appends: the previous action, reward and end of an episode."""
    actions = items["actions"]
    if isinstance(space, spaces.Discrete):
        actions = actions[..., None] == np.arange(space.n)
    else:  # A family that does not clip its actions stores them as they came.
        actions = actions.clip(space.low, space.high)
    ended = items["terminated"] | items["truncated"]
    steps = np.dstack([actions, items["rewards"], ended]).astype(np.float32)
    return np.pad(steps[:, :-1], [(0, 0), (1, 0), (0, 0)])


def _check_fit(data: mb.Dataset, sampler: mb.Sampler, path: files.PathLike) -> None:
    """Refuse data that came through other wrappers than the Sampler's, with or without its `rl2`."""
    own = [repr(wrapper) for wrapper in sampler.wrappers]
    if data.wrappers is not None and list(data.wrappers) not in (own, own[:-1]):
        raise mb.ConfigError(
            f"the data set {path} has the wrappers {list(data.wrappers)}, but the policy has {own}. "
            "They must be the same, though the data set need not have 'rl2'."
        )
    if data.action_repeat not in (None, sampler.action_repeat):
        raise mb.ConfigError(
            f"the data set {path} has action_repeat={data.action_repeat}, but the policy has "
            f"{sampler.action_repeat}"
        )
    if sampler.tasks.goal_visible and not data.rules["goal_visible"]:
        raise mb.ConfigError(
            f"the data set {path} hides the goal, but the policy would be shown it. Take the "
            "benchmark that hides it too, such as ML1 in place of MT1."
        )
    stored, seen = (
        {name: space.shape for name, space in _by_name(each.observation_space).items()}
        for each in (data, sampler)
    )
    bare = seen | {"state": (sampler.observation_parts["previous_action"].start,)}
    if stored not in (seen, bare) or data.action_space != sampler.action_space:
        raise mb.ConfigError(
            f"the data set {path} has observations {stored} and actions {data.action_space}, but "
            f"these tasks have {bare} and {sampler.action_space}"
        )


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, size: int) -> Array:
    return np.random.default_rng([seed, epoch, size]).permutation(size)


def _measure_scale(batch: dict[str, Any]) -> Params:
    """Each number's mean and deviation in the first sequences. All pixels share one deviation."""
    some = np.nonzero(batch["valid"][:64])
    rows = {name: obs[some].astype(np.float32) for name, obs in batch["obs"].items()}
    least = {"state": MIN_STD, "pixels": 128.0}
    return {name: networks.standardizer(rows[name], least[name]) for name in rows}


def _embed(params: Params, scale: Params, obs: dict[str, Array]) -> tuple[Array, Array]:
    """Each observation's features, and the memory's inputs."""
    x = networks.standardize(scale["state"], obs["state"])
    if "pixels" in obs:
        patches = _patches(networks.standardize(scale["pixels"], obs["pixels"]))
        features = networks.hidden_features(params["patches"], patches, "relu")
        x = jnp.concatenate([x, features.reshape(*x.shape[:-1], -1)], axis=-1)
    features = networks.hidden_features(params["inputs"][:-1], x, "relu")
    return features, networks.dense(params["inputs"][-1], features)


def _patches(pictures: Array) -> Array:
    """Pictures `(..., side, side, channels)` cut into squares, `(pictures × squares, numbers)`."""
    side, _, channels = pictures.shape[-3:]
    across, margin = math.ceil(side / PATCH), (0, -side % PATCH)
    padded = jnp.pad(pictures.reshape(-1, side, side, channels), [(0, 0), margin, margin, (0, 0)])
    squares = padded.reshape(-1, PATCH, across, PATCH * channels).swapaxes(1, 2)
    return squares.reshape(-1, PATCH**2 * channels)


def _logits(params: Params, features: Array, remembered: Array) -> Array:
    return networks.mlp(params["head"], jnp.concatenate([remembered, features], axis=-1), "relu")


@functools.partial(networks.jit, donate_argnums=2)
def _act(params: Params, scale: Params, memory: Any, obs: dict[str, Array]) -> tuple[Any, Array]:
    features, inputs = _embed(params, scale, obs)
    memory, remembered = memories.step(params, memory, inputs)
    return memory, _logits(params, features, remembered)


def _loss(params: Params, scale: Params, batch: dict[str, Any]) -> tuple[Array, dict[str, Array]]:
    """The cross-entropy of each number of each action, averaged over the valid steps."""
    if "transformer" in params:
        features, inputs = _embed(params, scale, batch["obs"])
        remembered = memories.transformer(params["transformer"], inputs)
    else:
        batch = jax.tree.map(lambda array: array.swapaxes(0, 1), batch)  # A GRU wants steps first.
        features, inputs = _embed(params, scale, batch["obs"])
        remembered = memories.gru(params["recurrent"], jnp.zeros_like(features[0]), inputs)
    targets, valid = batch["targets"], batch["valid"][..., None]
    logits = _logits(params, features, remembered).reshape(*targets.shape, -1)
    losses = optax.softmax_cross_entropy(logits, jax.nn.one_hot(targets, logits.shape[-1]))
    loss, accuracy = losses.mean(where=valid), (logits.argmax(-1) == targets).mean(where=valid)
    return loss, {"loss": loss, "accuracy": accuracy}


@networks.jit
def _descend(model: Learned, scale: Params, batches: Any, rates: Array) -> tuple[Learned, Metrics]:
    """An update on each of `batches`, and the means of their statistics."""

    def step(model: Learned, given: tuple[Any, Array]) -> tuple[Learned, dict[str, Array]]:
        batch, rate = given
        grads, stats = jax.grad(_loss, has_aux=True)(model["params"], scale, batch)
        grads, _ = optax.clip_by_global_norm(1.0).update(grads, ())
        return networks.adam_step(model, grads, rate, muon=True), stats

    model, stats = jax.lax.scan(step, model, (batches, rates))
    return model, jax.tree.map(jnp.mean, stats)
