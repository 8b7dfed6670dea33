"""A learner's file: an .npz of its named arrays, and a header of JSON."""

from __future__ import annotations

import json
from typing import Any

import jax
import numpy as np

from metabench import files
from metabench.config.checkpoint_header import ENTRY, FORMAT, Header
from metabench.errors import ConfigError
from metabench.rollouts.npz import open_npz


def write(path: files.PathLike, header: Header, state: Any) -> None:
    text = json.dumps({"format": FORMAT, **dict(header)})
    arrays = {ENTRY: np.frombuffer(text.encode(), np.uint8), **_named(state)}
    with files.atomic_write(path) as file:
        np.savez(file, **arrays)


def read(path: files.PathLike, learner: str, like: Any) -> tuple[Header, Any]:
    """The header, and a state built as `like` is. An empty array in `like` may have grown."""
    with open_npz(path) as npz:
        stored = {name: npz.read(name) for name in npz.names}
    header = Header.parse(stored, path)
    if header.learner != learner:
        raise ConfigError(f"{path} is a checkpoint of {header.learner}, not of {learner}")

    wanted = _named(like)
    for name in sorted(wanted.keys() | stored.keys() - {ENTRY}):
        mine, theirs = wanted.get(name), stored.get(name)
        if mine is None or theirs is None or not _fits(theirs, mine):
            raise ConfigError(
                f"{path} was saved with other network sizes or spaces: its {name} is "
                f"{_described(theirs)}, and this learner's is {_described(mine)}"
            )
    return header, jax.tree.unflatten(jax.tree.structure(like), [stored[name] for name in wanted])


def _named(state: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(array)
        for path, array in jax.tree.leaves_with_path(state)
    }


def _fits(stored: Any, wanted: Any) -> bool:
    grows = wanted.shape[:1] == (0,)
    same_shape = stored.ndim == wanted.ndim and stored.shape[grows:] == wanted.shape[grows:]
    return bool(same_shape and stored.dtype == wanted.dtype)


def _described(array: Any) -> str:
    return "missing" if array is None else f"{array.dtype} {array.shape}"
