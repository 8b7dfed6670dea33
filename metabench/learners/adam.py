"""Parameters together with Adam's moments, in a dict whose names checkpoints can rely on."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
import optax

from metabench.learners.networks import Array, Params

_ADAM = optax.scale_by_adam(eps=1e-5)


def init(params: Params) -> dict[str, Any]:
    zeros = jax.tree.map(np.zeros_like, params)
    return {"params": params, "count": np.zeros((), np.int32), "mu": zeros, "nu": zeros}


def step(state: dict[str, Any], grads: Params, rate: Array) -> dict[str, Any]:
    """The state after one step down `grads`."""
    moments = optax.ScaleByAdamState(state["count"], state["mu"], state["nu"])
    direction, moments = _ADAM.update(grads, moments)
    params = jax.tree.map(lambda p, d: p - rate * d, state["params"], direction)
    return {"params": params, "count": moments.count, "mu": moments.mu, "nu": moments.nu}
