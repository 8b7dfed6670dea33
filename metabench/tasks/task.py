"""A task: a family and concrete parameters."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Floats
from metabench._util.notebook import HasCard
from metabench._util.pickling import reduced
from metabench.errors import ConfigError
from metabench.tasks.distributions import as_tuples
from metabench.tasks.family import BaseFamily
from metabench.tasks.kind import STORED, TaskKind, kind_of, kind_with
from metabench.tasks.registry import find_family

SPLITS = ("train", "test", "validation")


class _FrozenDict(dict[str, Any]):
    """A dict, so that JSON and pickle take it, which refuses changes that would go nowhere."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a Task is frozen: make a new one, as in mb.Task(family, {**params, ...})")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenDict, (dict(self),)


class Task(HasCard):
    """One task of a family. It is frozen and hashable.

    Args:
        family: a family's name, such as "reach".
        params: a value for every parameter of the family's task space, inside that space. It may
            also hold physical parameters, such as "mass", by the names that `randomize=` takes.
        options: the family's options, such as `{"arms": 10}`.
    """

    __slots__ = ("_id", "_kind", "_packed", "_split")

    def __init__(
        self, family: str, params: Mapping[str, Any], options: Mapping[str, Any] | None = None
    ) -> None:
        definition = find_family(family, options)
        if not isinstance(params, Mapping):
            names = arguments.quoted(definition.task_space)
            raise ConfigError(f"params must map {names} to values, got {params!r}")
        self._kind = kind_with(definition, params)
        rows = self._kind.checked_rows({name: [value] for name, value in params.items()})
        self._packed, self._id = rows.tobytes(), int(self._kind.ids(rows)[0])
        self._split: str | None = None

    @staticmethod
    def from_row(kind: TaskKind, packed: bytes, split: str | None, task_id: int) -> Task:
        """The task of a row's bytes, which are not checked again."""
        task = Task.__new__(Task)
        task._kind, task._packed, task._split, task._id = kind, packed, split, task_id
        return task

    @property
    def id(self) -> int:
        """A 48-bit hash of the versioned family, its options and the parameters."""
        return self._id

    @property
    def split(self) -> str | None:
        """The split of the first task set that held the task: "train", "test" or "validation".

        It is None until then, and for a task that its benchmark has on both sides. It is no part of
        the id, of equality or of a fingerprint.
        """
        return self._split

    @property
    def kind(self) -> TaskKind:
        """Which columns the task's row has."""
        return self._kind

    @property
    def definition(self) -> BaseFamily:
        """The family itself, with its spaces."""
        return self._kind.family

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
        batch = self._kind.unpack(task_rows([self]))
        return _FrozenDict({name: as_tuples(values[0]) for name, values in batch.items()})

    @property
    def goal(self) -> Floats:
        """What a learner must find out, such as a position or a speed: a new `(goal_size,)` array.

        Any physical parameters follow the family's own goal, in the order of their names.
        """
        return np.array(self._kind.goals(task_rows([self]))[0], dtype=float)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Task):
            return NotImplemented
        return (self._packed, self._kind.identity) == (other._packed, other._kind.identity)

    def __hash__(self) -> int:
        return self._id

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("Task", self._kind, self._packed, self._split)

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{name!r}: {value!r}"
            if np.size(value) <= 12
            else f"{name!r}: <{np.size(value)} numbers>"
            for name, value in self.params.items()
        )
        options = f", options={dict(self.options)}" if self.options else ""
        return f"Task({self.family!r}, params={{{shown}}}{options})"


@dataclasses.dataclass(frozen=True)
class UnregisteredTask:
    """What a file says about a task whose family this process cannot build.

    It describes the task and cannot run it. Register the family, then load the file again.
    """

    id: int
    family: str
    params: Mapping[str, Any] = dataclasses.field(hash=False)
    options: Mapping[str, Any] = dataclasses.field(hash=False)
    reads_task: bool = dataclasses.field(default=True, repr=False)


def tasks_from_rows(kind: TaskKind, rows: Floats) -> list[Task]:
    """Tasks from rows `(n, width)` that `kind.pack` made, without checking them again."""
    pairs = zip(kind.as_bytes(rows), kind.ids(rows).tolist(), strict=True)
    return [Task.from_row(kind, packed, None, task_id) for packed, task_id in pairs]


def task_rows(tasks: Sequence[Task]) -> Floats:
    """The rows `(n, width)` of tasks of one kind."""
    joined = bytearray().join(task._packed for task in tasks)
    return np.frombuffer(joined, STORED).reshape(len(tasks), -1)


def _unpacked(kind: TaskKind | BaseFamily, packed: bytes, split: str | None = None) -> Task:
    """What a pickle calls. Those of release 0.2.0 name a family where it has no added physics."""
    kind = kind if isinstance(kind, TaskKind) else kind_of(kind)
    return Task.from_row(kind, packed, split, int(kind.ids(np.frombuffer(packed, STORED)[None])[0]))
