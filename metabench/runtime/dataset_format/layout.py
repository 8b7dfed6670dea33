"""What all trials of a data set have in common, and how its header says so."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from metabench._util.arrays import Array
from metabench.runtime.plain_spaces import numeric_type, plain_space, space_from_plain


class Column(NamedTuple):
    """One column of the table of episodes.

    Attributes:
        dtype, shape: those of one value.
        per: what a row has a value for: its "episode", each "step", or each "change" of what the
            environment reported.
        frames: 0, unless the values are pictures, which are compressed. Then it says how many
            frames a value stacks.
    """

    dtype: str
    shape: tuple[int, ...]
    per: Literal["episode", "step", "change"]
    frames: int = 0

    @property
    def size(self) -> int:
        """The bytes of one value."""
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The first append decides this, and every later one must agree.

    Attributes:
        decisions: the most steps that an episode can have.
    """

    trial_episodes: int
    decisions: int
    action_repeat: int | None
    wrappers: tuple[str, ...] | None
    observation_space: Space[Any]
    action_space: Space[Any]
    columns: Mapping[str, Column]

    @functools.cached_property
    def plain(self) -> dict[str, Any]:
        """The layout as data that JSON can hold."""
        return {
            "trial_episodes": self.trial_episodes,
            "action_repeat": self.action_repeat,
            "decisions": self.decisions,
            "wrappers": None if self.wrappers is None else list(self.wrappers),
            "columns": {
                name: {**column._asdict(), "shape": list(column.shape)}
                for name, column in self.columns.items()
            },
            "observation_space": plain_space(self.observation_space),
            "action_space": plain_space(self.action_space),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Layout:
        """The inverse of `plain`."""
        columns = {
            name: Column(
                numeric_type(each["dtype"]), tuple(each["shape"]), each["per"], each["frames"]
            )
            for name, each in plain["columns"].items()
        }
        return cls(
            plain["trial_episodes"],
            plain["decisions"],
            plain["action_repeat"],
            None if plain["wrappers"] is None else tuple(plain["wrappers"]),
            space_from_plain(plain["observation_space"]),
            space_from_plain(plain["action_space"]),
            columns,
        )


def flatten(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of nested dicts or of a Dict space, under names such as "obs/pixels"."""
    if isinstance(tree, Mapping):
        for key in sorted(tree):
            yield from flatten(f"{name}/{key}", tree[key])
    else:
        yield name, tree


def unflatten(name: str, space: Space[Any], leaves: Mapping[str, Array]) -> Any:
    """The inverse of `flatten`, for observations of `space`."""
    if isinstance(space, spaces.Dict):
        return {key: unflatten(f"{name}/{key}", part, leaves) for key, part in space.spaces.items()}
    return leaves[name]
