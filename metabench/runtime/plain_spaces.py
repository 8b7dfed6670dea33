"""Gymnasium's spaces in the JSON headers of files."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench._util.arrays import Array


def numeric_type(dtype: str) -> str:
    """A type that a file names, if it is one of numbers."""
    if np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"{dtype!r} is no type of number")
    return dtype


def plain_space(space: Space[Any]) -> dict[str, Any]:
    """`space` as data that JSON can hold."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: plain_space(each) for key, each in space.items()}}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = f"{space.dtype}"
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **sizes, "dtype": dtype}
    assert isinstance(space, spaces.Box)
    bounds = {"low": _plain_bound(space.low), "high": _plain_bound(space.high)}
    return {"type": "Box", **bounds, "shape": list(space.shape), "dtype": dtype}


def _plain_bound(bound: Array) -> Any:
    """One number if all are equal, and None for infinity, which JSON lacks."""
    if bound.size and (bound == bound.flat[0]).all():
        bound = np.asarray(bound.flat[0])
    return np.where(np.isinf(bound), np.array(None), bound).tolist()


def space_from_plain(plain: Mapping[str, Any]) -> Space[Any]:
    """The inverse of `plain_space`."""
    if plain["type"] == "Dict":
        return spaces.Dict([(key, space_from_plain(x)) for key, x in plain["spaces"].items()])
    if plain["type"] == "MultiBinary":
        return spaces.MultiBinary(plain["n"])
    if plain["type"] == "Discrete":
        return spaces.Discrete(plain["n"], start=plain["start"])
    dtype: Any = np.dtype(numeric_type(plain["dtype"]))
    if plain["type"] == "MultiDiscrete":
        return spaces.MultiDiscrete(plain["nvec"], dtype, start=plain["start"])
    bounds = []
    for name, infinity in (("low", -np.inf), ("high", np.inf)):
        given = np.array(plain[name], object)
        bound = np.where(np.equal(given, np.array(None)), infinity, given).astype(dtype)
        bounds.append(np.broadcast_to(bound, plain["shape"]))
    return spaces.Box(bounds[0], bounds[1], dtype=dtype)
