"""The memories of RL², VariBAD and distillation: a GRU, and a causal transformer.

Each has a `step` for acting, and a function over whole sequences for training, which agree.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from metabench.learners import networks
from metabench.learners.networks import Array, Params


def check_options(options: Any) -> None:
    """Refuse a learner's `layers` and `heads` unless they fit its `memory` and `memory_size`."""
    if options.memory != "transformer":
        options.check_unset(("layers", "heads"), "it is for memory='transformer'")
    elif options.memory_size % options.heads:
        raise ValueError(f"memory_size={options.memory_size} must be a multiple of heads")


def blank(params: Params, leading: tuple[int, ...]) -> Any:
    """The memory before any step, of a network that has a "transformer" or a "recurrent" layer."""
    if "transformer" in params:
        return init_cache(params["transformer"], math.prod(leading))
    return np.zeros((*leading, len(params["recurrent"][0]["w"])), np.float32)


def step(params: Params, memory: Any, inputs: Array) -> tuple[Any, Array]:
    """Such a network's next memory and its features `(..., size)`, for `inputs` `(..., inputs)`."""
    if "transformer" not in params:
        memory = gru_step(params["recurrent"], memory, inputs)
        return memory, memory
    flat = inputs.reshape(-1, inputs.shape[-1])
    memory, features = transformer_step(params["transformer"], memory, flat)
    return memory, features.reshape(inputs.shape)


def gru_step(recurrent: Params, memory: Array, inputs: Array) -> Array:
    """The next memory `(..., size)`, for `inputs` `(..., 3 × size)` from the layers before."""
    reset_x, keep_x, new_x = jnp.split(inputs, 3, axis=-1)
    reset_h, keep_h, new_h = jnp.split(networks.mlp(recurrent, memory), 3, axis=-1)
    keep = _sigmoid(keep_x + keep_h)
    return keep * memory + (1 - keep) * jnp.tanh(new_x + _sigmoid(reset_x + reset_h) * new_h)


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)  # Quicker than `jax.nn.sigmoid` on a CPU.


def gru(recurrent: Params, first: Array, inputs: Array) -> Array:
    """The memory after each step, `(steps, batch, size)`, for `inputs` `(steps, batch, 3 × size)`."""

    return jax.lax.scan(functools.partial(step, {"recurrent": recurrent}), first, inputs)[1]


def init_transformer(
    rng: np.random.Generator, size: int, layers: int, heads: int, window: int
) -> Params:
    """Pre-norm blocks that attend to the last `window` steps.

    Positions are relative, so a trial may have any length: each head has a learned bias for each
    distance, which starts out falling at a rate of its own.
    """
    slopes = 2.0 ** -np.linspace(1, 8, heads)
    return [
        {
            "qkv": networks.init_layers(rng, [size, 3 * size])[0],
            "position_bias": (-slopes[:, None] * np.arange(window)).astype(np.float32),
            "output": networks.init_layers(rng, [size, size], last_scale=0.3)[0],
            "mlp": networks.init_layers(rng, [size, 2 * size, size], last_scale=0.3),
        }
        for _ in range(layers)
    ]


def transformer(blocks: Params, x: Array) -> Array:
    """The features `(batch, steps, size)` of sequences of that shape, from their first step."""
    steps = np.arange(x.shape[1])
    for block in blocks:
        x = _attend(block, x, *_project(block, x), steps[:, None] - steps)
    return _normalize(x)


def init_cache(blocks: Params, batch: int) -> Any:
    """The step count, and each block's ring of keys and values `(batch, heads, window, width)`."""
    heads, window = blocks[0]["position_bias"].shape
    shape = (batch, heads, window, len(blocks[0]["output"]["b"]) // heads)
    rings = [(np.zeros(shape, np.float32), np.zeros(shape, np.float32)) for _ in blocks]
    return np.zeros((), np.int32), rings


def transformer_step(blocks: Params, cache: Any, x: Array) -> tuple[Any, Array]:
    """The next cache, and the features `(batch, size)` after one more step `x` of that shape."""
    (count, rings), window = cache, blocks[0]["position_bias"].shape[1]
    distances = (count - np.arange(window)) % window
    distances = jnp.where(distances <= count, distances, -1)
    x, updated = x[:, None], []
    for block, ring in zip(blocks, rings, strict=True):
        query, *new = _project(block, x)
        keys, values = (
            jax.lax.dynamic_update_slice_in_dim(old, latest, count % window, axis=2)
            for old, latest in zip(ring, new, strict=True)
        )
        x = _attend(block, x, query, keys, values, distances[None])
        updated.append((keys, values))
    return (count + 1, updated), _normalize(x[:, 0])


def _project(block: Params, x: Array) -> tuple[Array, Array, Array]:
    """Queries, keys and values, each `(batch, heads, steps, width)`."""
    qkv = networks.dense(block["qkv"], _normalize(x))
    qkv = qkv.reshape(*x.shape[:2], 3, len(block["position_bias"]), -1).transpose(2, 0, 3, 1, 4)
    return qkv[0], qkv[1], qkv[2]


def _attend(
    block: Params, x: Array, queries: Array, keys: Array, values: Array, distances: Array
) -> Array:
    """One block. `distances` `(queries, keys)` are the steps from each key to each query."""
    window = block["position_bias"].shape[1]
    bias = block["position_bias"][:, distances.clip(0, window - 1)]
    bias = jnp.where((distances >= 0) & (distances < window), bias, -jnp.inf)
    logits = jnp.einsum("bhqw,bhkw->bhqk", queries, keys) / math.sqrt(keys.shape[-1]) + bias
    mixed = jnp.einsum("bhqk,bhkw->bqhw", jax.nn.softmax(logits), values).reshape(x.shape)
    x = x + networks.dense(block["output"], mixed)
    return x + networks.mlp(block["mlp"], _normalize(x), "relu")


def _normalize(x: Array) -> Array:
    """RMSNorm without a gain, which the next dense layer would absorb."""
    return x * jax.lax.rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)
