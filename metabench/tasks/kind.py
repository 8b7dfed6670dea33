"""A kind of task: which columns its row has, and how the row's id is hashed."""

from __future__ import annotations

import functools
import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Floats, Ints, as_items
from metabench._util.pickling import reduced
from metabench.errors import ConfigError
from metabench.tasks.distributions import Distribution, Uniform
from metabench.tasks.family import BaseFamily, Params
from metabench.tasks.keyed import ID_BITS

STORED = np.dtype("<f8")
"""The type of a row's numbers, whose bytes are hashed."""
_UNLIMITED = 1e100


@dataclass(frozen=True)
class TaskKind:
    """A family, and the physical parameters that its tasks hold beyond its own task space.

    A task is one row of numbers, with its parameters in the order of their names.
    """

    family: BaseFamily
    added_physics: tuple[str, ...] = ()

    @functools.cached_property
    def identity(self) -> bytes:
        """What task ids and fingerprints are hashed from, beside the rows."""
        parts = [self.family.name, dict(self.family.options), *self.added_physics]
        return json.dumps(parts, sort_keys=True).encode()

    @functools.cached_property
    def space(self) -> Mapping[str, Distribution]:
        """The range of each parameter. An added one ranges over its limits."""
        space = dict(self.family.task_space)
        for name in self.added_physics:
            limits = self.family.parameters[name]
            space[name] = Uniform(max(limits.low, -_UNLIMITED), min(limits.high, _UNLIMITED))
        return space

    @functools.cached_property
    def physics(self) -> tuple[str, ...]:
        """All the physical parameters: the family's own, and the added ones."""
        return tuple(sorted((*self.family.task_physics, *self.added_physics)))

    @functools.cached_property
    def columns(self) -> Mapping[str, slice]:
        """Where each parameter lies in a row."""
        columns, end = {}, 0
        for name in sorted(self.space):
            start, end = end, end + math.prod(self.space[name].shape)
            columns[name] = slice(start, end)
        return columns

    @functools.cached_property
    def width(self) -> int:
        """How many numbers a row has."""
        return sum(math.prod(values.shape) for values in self.space.values())

    @property
    def goal_size(self) -> int:
        """How many numbers `task.goal` has."""
        return self.family.goal_size + len(self.physics)

    def pack(self, params: Params) -> Floats:
        """Parameters as rows `(n, width)`, rounded and without negative zeros."""
        parts = [params[name].reshape(len(params[name]), -1) for name in self.columns]
        rows = np.concatenate(parts, axis=1, dtype=STORED)
        decimals = self.family.decimals
        return (rows if decimals is None else rows.round(decimals)) + 0.0

    def unpack(self, rows: Floats) -> dict[str, Floats]:
        """The inverse of `pack`. Numbers beyond `width` are padding."""
        rows = np.asarray(rows, STORED)
        return {
            name: rows[:, self.columns[name]].reshape(len(rows), *shape)
            for name, shape in self._shapes.items()
        }

    @functools.cached_property
    def _shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {name: values.shape for name, values in self.space.items()}

    def own(self, params: Params) -> dict[str, Floats]:
        """Those of `params` that the family declared, which is all that its code is given."""
        return {name: params[name] for name in self.family.task_space}

    def goals(self, rows: Floats) -> Floats:
        """The family's goals and then the physical parameters, `(n, goal_size)`."""
        params = self.unpack(rows)
        goals = self.family.goal(self.own(params))
        return np.column_stack([goals, *(params[name] for name in self.physics)])

    def as_bytes(self, rows: Floats) -> list[bytes]:
        """The bytes of each row, without padding."""
        items: list[bytes] = as_items(np.ascontiguousarray(rows[:, : self.width], STORED)).tolist()
        return items

    def ids(self, rows: Floats) -> Ints:
        """The id `(n,)` of each row."""
        start, size = hashlib.blake2b(self.identity, digest_size=ID_BITS // 8), ID_BITS // 8
        digests = []
        for row in self.as_bytes(rows):
            digest = start.copy()
            digest.update(row)
            digests.append(digest.digest())
        return np.array(digests, f"S{size}").astype("S8").view("<i8")

    def checked_rows(self, params: Mapping[str, Any]) -> Floats:
        """The rows of tasks that come from outside. Each parameter has a value for each task."""
        name, space = self.family.name, self.space
        for given in params:
            if given not in space:
                optional = [each for each in self.family.parameters if each not in space]
                may = f", and may also have {arguments.quoted(optional)}" if optional else ""
                raise ConfigError(
                    f"{name} has no task parameter {given!r}. It has {arguments.quoted(space)}{may}."
                )
        rows = self.pack({each: self._checked(each, params.get(each)) for each in space})
        self.family.check_tasks(self.own(self.unpack(rows)))
        return rows

    def _checked(self, name: str, given: Any) -> Floats:
        where, space = f"the parameter {name!r} of a {self.family.name} task", self.space[name]
        if given is None:
            raise ConfigError(f"{where} is missing. It ranges over {space!r}.")
        try:
            values = np.asarray(given)
        except ValueError:  # Ragged.
            values = np.asarray(None)
        if values.dtype.kind not in "iuf" or values.shape[1:] != space.shape:
            wanted = f"numbers shaped {space.shape}" if space.shape else "a number"
            raise ConfigError(f"{where} must be {wanted}, got {given[0]!r}")
        if not (inside := space.contains(values.astype(float))).all():
            outside = given[int(inside.argmin())]
            raise ConfigError(f"{where} is {outside!r}, which is outside {space!r}")
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("family with physics", self.family, self.added_physics)

    def __repr__(self) -> str:
        physics = f" with {', '.join(self.added_physics)}" if self.added_physics else ""
        return f"{repr(self.family).removesuffix('>')}{physics}>"


def kind_of(family: BaseFamily, added_physics: tuple[str, ...] = ()) -> TaskKind:
    """The one instance of a kind, so that its columns are worked out once."""
    return _cached_kind(family, added_physics)


_cached_kind = functools.lru_cache(maxsize=1024)(TaskKind)


def kind_with(family: BaseFamily, names: Iterable[str]) -> TaskKind:
    """The kind of the family's tasks that have parameters of these names."""
    added = (set(names) - family.task_space.keys()) & family.parameters.keys()
    return kind_of(family, tuple(sorted(added)))
