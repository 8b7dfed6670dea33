"""The manifest: a benchmark as JSON. docs/formats.md describes its fields."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NotRequired

import numpy as np
from typing_extensions import TypedDict

from metabench._util import files
from metabench.benchmarks.splitting import Drawn
from metabench.errors import ConfigError, FormatError
from metabench.tasks.kind import TaskKind, kind_with
from metabench.tasks.registry import METAWORLD_PREFIX, find_family
from metabench.tasks.table import SPLIT_CODES, TaskTable, among
from metabench.tasks.task_set import TaskSet, check_size

FORMAT = 2
"""It adds `cut_from`. A manifest without that is written as format 1, which every release opens."""
YAML_SUFFIXES = (".yaml", ".yml")


class TaskEntry(TypedDict):
    id: int
    family: str
    options: NotRequired[dict[str, Any]]
    params: dict[str, Any]
    split: NotRequired[Literal["train", "test", "validation"]]


class RulesEntry(TypedDict):
    __pydantic_config__ = {"extra": "forbid"}  # type: ignore[misc]
    goal_visible: bool
    random_init: bool
    horizon: int


class Manifest(TypedDict):
    name: str
    seed: int | None
    fingerprint: str
    rules: RulesEntry
    shift: str | None
    versions: dict[str, Any]
    notes: list[str]
    cut_from: NotRequired[dict[str, int]]
    train: list[TaskEntry]
    test: list[TaskEntry]


def write(path: files.PathLike, head: Mapping[str, Any], train: TaskSet, test: TaskSet) -> None:
    """Write a manifest with one line for each task, so that a diff shows which have changed."""
    if files.location(path).suffix.lower() in YAML_SUFFIXES:
        raise ConfigError(
            f"a manifest is JSON, and {path} would be opened as YAML: end it in .json"
        )
    head = {"format": FORMAT if "cut_from" in head else 1, **head}
    fields = {key: json.dumps(value) for key, value in head.items()}
    for split, tasks in (("train", train), ("test", test)):
        lines = ",\n".join(f"    {json.dumps(entry)}" for entry in _entries(tasks))
        fields[split] = f"[\n{lines}\n  ]" if lines else "[]"
    body = ",\n".join(f'  "{key}": {text}' for key, text in fields.items())
    files.write_text(path, f"{{\n{body}\n}}\n")


def _entries(tasks: TaskSet) -> Iterator[dict[str, Any]]:
    ids, splits = tasks.ids.tolist(), [SPLIT_CODES[code] for code in tasks.table.splits.tolist()]
    for kind, run in tasks.table.runs():
        family = kind.family
        options = {"options": dict(family.options)} if family.options else {}
        columns = {name: v.tolist() for name, v in kind.unpack(tasks.table.rows[run]).items()}
        for task_id, split, *values in zip(ids[run], splits[run], *columns.values(), strict=True):
            params = dict(zip(columns, values, strict=True))
            origin = {} if split in (tasks.split, None) else {"split": split}
            yield {"id": task_id, "family": family.name, **options, "params": params, **origin}


def read_plain(path: files.PathLike) -> Manifest:
    """A manifest's fields, whose types are checked. Its families need not be registered."""
    document = files.read_document(path, "manifest", FORMAT)
    return files.validated(Manifest, document, f"the manifest {path}")


def read_sets(path: files.PathLike, head: Manifest) -> tuple[TaskSet, TaskSet]:
    """The train and test sets, checked against their ids. The caller compares the fingerprint."""
    train, test = _read_side(path, head["train"], "train"), _read_side(path, head["test"], "test")
    shared = [kind.family.name for kind in train.kinds if _is_shared(kind, train, test)]
    try:
        sets = Drawn(train, test, (), shared).as_sets(**head["rules"])
    except ConfigError as error:
        raise FormatError(f"the manifest {path} has been edited: {error}") from None
    # The file also has the notes that each set makes about itself.
    notes = [note for note in head["notes"] if note not in sets[0].notes + sets[1].notes]
    return sets[0].replace(notes=notes), sets[1].replace(notes=notes)


def _is_shared(kind: TaskKind, train: TaskTable, test: TaskTable) -> bool:
    """Whether the sides overlap as a small space's do, even after `with_train_size`, or Meta-World's."""
    both = among(train.ids[train.of(kind)], test.ids)
    return bool(both.any() if kind.family.name.startswith(METAWORLD_PREFIX) else both.all())


def _read_side(path: files.PathLike, entries: list[TaskEntry], split: str) -> TaskTable:
    check_size(len(entries))
    alike = itertools.groupby(
        entries, lambda e: (e["family"], e.get("options"), e["params"].keys())
    )
    try:
        table = TaskTable.join([_read_run(list(run)) for _, run in alike])
    except ConfigError:
        for number, entry in enumerate(entries):  # Find the one to blame.
            try:
                _read_run([entry])
            except ConfigError as error:
                raise FormatError(
                    f"{split} task {number} of the manifest {path} is invalid: {error} The file has "
                    "been edited, or needs a family that is not registered here."
                ) from None
        raise
    for number, (task_id, entry) in enumerate(zip(table.ids.tolist(), entries, strict=True)):
        if entry["id"] != task_id:
            raise FormatError(
                f"{split} task {number} of the manifest {path} has been edited: it no longer matches "
                "its id or the fingerprint. Export the benchmark again, or build your own with "
                "mb.Benchmark.from_tasks."
            )
    return table.with_splits(np.array([SPLIT_CODES.index(e.get("split")) for e in entries]))


def _read_run(entries: list[TaskEntry]) -> TaskTable:
    """Tasks of one kind."""
    first = entries[0]
    kind = kind_with(find_family(first["family"], first.get("options")), first["params"])
    columns = {name: [entry["params"][name] for entry in entries] for name in first["params"]}
    return TaskTable.from_rows(kind, kind.checked_rows(columns))
