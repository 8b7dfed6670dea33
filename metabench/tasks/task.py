"""A task: a family and concrete parameters."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Floats
from metabench._util.pickling import reduced
from metabench.errors import ConfigError
from metabench.tasks.distributions import as_tuples
from metabench.tasks.family import BaseFamily
from metabench.tasks.keyed import ID_BITS
from metabench.tasks.physics import add_physics
from metabench.tasks.registry import find_family

_STORED = np.dtype("<f8")


class _FrozenDict(dict[str, Any]):
    """A dict, so that JSON and pickle take it, which refuses changes that would go nowhere."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a Task is frozen: make a new one, as in mb.Task(family, {**params, ...})")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenDict, (dict(self),)


class Task:
    """One task of a family. It is frozen and hashable.

    Args:
        family: a family's name, such as "reach".
        params: a value for every parameter of the family's task space, inside that space. It may
            also hold physical parameters, such as "mass", by the names that `randomize=` takes.
        options: the family's options, such as `{"arms": 10}`.

    Attributes:
        id: a 48-bit hash of the versioned family, its options and the parameters.
        split: "train", "test" or "validation": that of the first task set with a split that held
            the task. It is None until then, and for a task that its benchmark has on both sides.
            It is no part of the id, of equality or of a fingerprint.
        definition: the family itself, with its spaces.
        packed: the parameters as little-endian doubles, in the order of their names.
    """

    __slots__ = ("definition", "id", "packed", "split")

    id: int
    split: str | None
    definition: BaseFamily
    packed: bytes

    def __init__(
        self, family: str, params: Mapping[str, Any], options: Mapping[str, Any] | None = None
    ) -> None:
        definition = find_family(family, options)
        if isinstance(params, Mapping):
            added = (params.keys() - definition.task_space.keys()) & definition.parameters.keys()
            definition = add_physics(definition, tuple(sorted(added)))
        self._fill(definition, _checked(definition, params).astype(_STORED).tobytes())

    def _fill(self, definition: BaseFamily, packed: bytes, split: str | None = None) -> None:
        digest = hashlib.blake2b(definition.identity + packed, digest_size=ID_BITS // 8).digest()
        object.__setattr__(self, "definition", definition)
        object.__setattr__(self, "packed", packed)
        object.__setattr__(self, "id", int.from_bytes(digest, "little"))
        object.__setattr__(self, "split", split)

    @property
    def family(self) -> str:
        """The family's versioned name."""
        return self.definition.name

    @property
    def env_name(self) -> str:
        """Meta-World's word for `family`."""
        return self.family

    @property
    def description(self) -> str:
        """What to do, in one sentence. A family's tasks share it, so it reveals nothing hidden."""
        return self.definition.description

    @property
    def options(self) -> Mapping[str, Any]:
        """The family's options."""
        return _FrozenDict(self.definition.options)

    @property
    def params(self) -> Mapping[str, Any]:
        """Each parameter as a float or as tuples of floats."""
        batch = self.definition.unpack(task_rows([self]))
        return _FrozenDict({name: as_tuples(values[0]) for name, values in batch.items()})

    @property
    def goal(self) -> Floats:
        """What a learner must find out, such as a position or a speed: a new `(goal_size,)` array.

        Any physical parameters follow the family's own goal, in the order of their names.
        """
        goals = self.definition.full_goal(self.definition.unpack(task_rows([self])))
        return np.array(goals[0], dtype=float)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Task):
            return NotImplemented
        return (self.packed, self.definition.identity) == (other.packed, other.definition.identity)

    def __hash__(self) -> int:
        return self.id

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Task is frozen: make a new one instead of setting {name!r}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a Task is frozen: {name!r} cannot be deleted")

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("Task", self.definition, self.packed, self.split)

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{name!r}: {value!r}"
            if np.size(value) <= 12
            else f"{name!r}: <{np.size(value)} numbers>"
            for name, value in self.params.items()
        )
        options = f", options={dict(self.options)}" if self.options else ""
        return f"Task({self.family!r}, params={{{shown}}}{options})"


def tasks_from_rows(family: BaseFamily, rows: Floats) -> list[Task]:
    """Tasks from rows `(n, values)` that `family.pack` made, without checking them again."""
    return [_unpacked(family, row.tobytes()) for row in rows.astype(_STORED)]


def task_rows(tasks: list[Task]) -> Floats:
    """The flat parameters `(n, values)` of tasks of one family."""
    joined = bytearray().join(task.packed for task in tasks)
    return np.frombuffer(joined, _STORED).reshape(len(tasks), -1)


def with_split(task: Task, split: str | None) -> Task:
    """The same task, as one that came from `split`."""
    return _unpacked(task.definition, task.packed, split)


def _unpacked(definition: BaseFamily, packed: bytes, split: str | None = None) -> Task:
    task = Task.__new__(Task)
    task._fill(definition, packed, split)
    return task


def _checked(family: BaseFamily, params: Mapping[str, Any]) -> Floats:
    space = family.task_space
    if not isinstance(params, Mapping):
        raise ConfigError(f"params must map {arguments.quoted(space)} to values, got {params!r}")
    for name in params:
        if name not in space:
            optional = [each for each in family.parameters if each not in space]
            may = f", and may also have {arguments.quoted(optional)}" if optional else ""
            raise ConfigError(
                f"{family.name} has no task parameter {name!r}. It has {arguments.quoted(space)}{may}."
            )
    batch = {}
    for name, values in space.items():
        where = f"the parameter {name!r} of a {family.name} task"
        if name not in params:
            raise ConfigError(f"{where} is missing. It ranges over {values!r}.")
        try:
            value = np.asarray(params[name])
        except ValueError:
            value = np.asarray(None)
        if value.dtype.kind not in "iuf" or value.shape != values.shape:
            wanted = f"numbers shaped {values.shape}" if values.shape else "a number"
            raise ConfigError(f"{where} must be {wanted}, got {params[name]!r}")
        batch[name] = value.astype(float)[None]
        if not values.contains(batch[name])[0]:
            raise ConfigError(f"{where} is {params[name]!r}, which is outside {values!r}")
    return family.pack(batch)
