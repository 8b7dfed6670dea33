"""Gymnasium spaces as arrays. Inside the package a Dict observation is one structured array."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench.arrays import Array
from metabench.errors import ConfigError

PLAIN = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def dtype_of(space: Space[Any]) -> np.dtype[Any]:
    """The type of one sample, its shape included."""
    if isinstance(space, spaces.Dict):
        return np.dtype([(name, dtype_of(part)) for name, part in space.items()], align=True)
    if not isinstance(space, PLAIN):
        raise ConfigError(
            f"the space {space} is not supported: use Box, Discrete, MultiDiscrete, MultiBinary or, "
            "for observations, a Dict of those"
        )
    return np.dtype((space.dtype, space.shape))


def for_user(obs: Array) -> Any:
    """Observations as Gymnasium shapes them: the array itself, or for a Dict space a dict."""
    if obs.dtype.names is None:
        return obs
    return {name: for_user(obs[name].copy()) for name in obs.dtype.names}


def from_user(obs: Any, dtype: np.dtype[Any]) -> Array:
    """The inverse of `for_user`, for observations with any leading axes."""
    if dtype.names is None:
        return np.asarray(obs)
    parts = {name: from_user(obs[name], dtype[name]) for name in dtype.names}
    name, first = next(iter(parts.items()))
    joined = np.empty(first.shape[: first.ndim - dtype[name].ndim], dtype)
    for name, part in parts.items():
        joined[name] = part
    return joined
