"""The .npz file of a `Rollouts`: plain arrays, and a JSON header that says how they nest."""

from __future__ import annotations

import dataclasses
import json
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from metabench.arrays import Array
from metabench.errors import ConfigError, FormatError
from metabench.files import PathLike, atomic_write, check_format
from metabench.rollouts.npz import Npz
from metabench.tasks.task import Task

FORMAT = 1
HEADER = "metabench"
STEP_FIELDS = ("obs", "actions", "rewards", "terminated", "truncated", "valid")
EPISODE_FIELDS = ("last_obs", "returns")
INFO_FIELDS = ("env_info", "agent_info")
FIELDS = STEP_FIELDS + EPISODE_FIELDS + INFO_FIELDS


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


def unread_families(tasks: Iterable[Any]) -> list[str]:
    """The families among `tasks` that report what they were given, and not what they ran."""
    return sorted({t.family for t in tasks if not getattr(t, "definition", t).reads_task})


def write(
    path: PathLike, tasks: Sequence[Task], rules: Mapping[str, Any], fields: Mapping[str, Any]
) -> None:
    """Write `fields`, which are arrays or nested dicts of them, atomically."""
    arrays: dict[str, Array] = {}
    shapes: dict[str, tuple[int, ...]] = {}

    def store(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): store(f"{name}/{key}", part) for key, part in value.items()}
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise ConfigError(f"cannot save {name}: it holds Python objects, not numbers or text")
        while name in arrays:
            name += "_"
        shapes[name] = array.shape
        if array.dtype.kind == "U":
            array = _without_repeats(array)
        arrays[name] = np.ascontiguousarray(array) if array.flags.f_contiguous else array
        return name

    header = {
        "format": FORMAT,
        "rules": dict(rules),
        "tasks": [
            {"id": t.id, "family": t.family, "options": dict(t.options), "params": dict(t.params)}
            for t in tasks
        ],
        "without_get_task": unread_families(tasks),
        "fields": {name: store(name, value) for name, value in fields.items()},
        "shapes": shapes,
    }
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {HEADER: np.array(json.dumps(header).encode()), **arrays}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _without_repeats(text: Array) -> Array:
    """`text` with length 1 on each axis after the first along which it does not change."""
    for axis in reversed(range(1, text.ndim)):
        first = text[(slice(None),) * axis + (slice(0, 1),)]
        if text.strides[axis] == 0 or (text == first).all():
            text = first
    return text


class Archive:
    """An open rollouts file.

    Attributes:
        records: what the header says about each task.
        fields: the name of each field's array, in nested dicts like the fields themselves.
        shape: that of `valid`.
    """

    def __init__(self, npz: Npz) -> None:
        if HEADER not in npz.names:
            raise FormatError(
                f"{npz.path} was not written by Rollouts.save: it has no {HEADER!r} entry. "
                "`metabench verify` and numpy.load read other .npz files."
            )
        self._npz = npz
        try:
            header = json.loads(npz.read(HEADER).item())
        except FormatError:
            raise
        except (ValueError, TypeError, RecursionError):
            raise self._damaged("its header is not JSON") from None
        check_format(header, npz.path, "rollouts file", FORMAT)
        try:
            self.rules = dict(header["rules"])
            unread = header.get("without_get_task", ())
            self.records = [
                UnregisteredTask(**record, reads_task=record["family"] not in unread)
                for record in header["tasks"]
            ]
            self.fields = {name: header["fields"][name] for name in FIELDS}
            self.fields |= {name: dict(self.fields[name]) for name in INFO_FIELDS}
            self._shapes = {name: tuple(shape) for name, shape in header["shapes"].items()}
            self.shape = self._shapes[self.fields["valid"]]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise self._damaged(f"its header is incomplete: {error}") from None
        rows = self.shape[0] if len(self.shape) == 3 else 1
        if len(self.shape) not in (2, 3) or rows != len(self.records):
            raise self._damaged(f"{len(self.records)} tasks do not fit arrays of {self.shape}")

    def tasks(self) -> list[Any]:
        """The tasks that were sent, each an `UnregisteredTask` if its family is unknown here."""
        tasks: list[Task | UnregisteredTask] = []
        for record in self.records:
            try:
                task = Task(record.family, record.params, record.options)
            except (ConfigError, ImportError):
                tasks.append(record)
                continue
            if task.id != record.id:
                raise self._damaged(f"{task!r} does not have the stored id {record.id}")
            tasks.append(task)
        return tasks

    def read(self, names: Any) -> Any:
        """The arrays that `names`, a part of `fields`, stands for."""
        if isinstance(names, dict):
            return {key: self.read(part) for key, part in names.items()}
        array, shape = self._checked(names, self._npz.read(names)), self._shapes[names]
        return array if array.shape == shape else np.broadcast_to(array, shape)

    def task_part(self, name: str, row: int) -> Array:
        """One task's part `(1, episodes, horizon, ...)` of the per-step array called `name`."""
        stored = self._checked(name, self._npz.mapped(name))
        if stored.shape[: len(self.shape)] != self.shape:
            raise self._damaged(f"{name} has the shape {stored.shape}, and valid {self.shape}")
        return stored[row : row + 1] if len(self.shape) == 3 else stored[None]

    def _checked(self, name: str, stored: Array) -> Array:
        shape = self._shapes.get(name, ())
        fits = len(shape) == stored.ndim and all(
            size == full or (size == 1 and stored.dtype.kind == "U")
            for size, full in zip(stored.shape, shape, strict=True)
        )
        if not fits:
            raise self._damaged(f"{name} has the shape {stored.shape} instead of {shape}")
        return stored

    def _damaged(self, cause: str) -> FormatError:
        return FormatError(f"the rollouts file {self._npz.path} is damaged or edited: {cause}")
