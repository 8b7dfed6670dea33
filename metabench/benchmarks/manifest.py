"""The manifest: a benchmark as JSON. docs/formats.md describes its fields."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from types import NoneType
from typing import Any, NamedTuple

from metabench import files
from metabench.errors import ConfigError, FormatError
from metabench.tasks.task import Task
from metabench.tasks.task_set import RULES, check_size

FORMAT = 1
YAML_SUFFIXES = (".yaml", ".yml")

_FIELDS: Mapping[str, tuple[type, ...]] = {
    "name": (str,),
    "seed": (int, NoneType),
    "fingerprint": (str,),
    "rules": (dict,),
    "shift": (str, NoneType),
    "versions": (dict,),
    "notes": (list,),
    "train": (list,),
    "test": (list,),
}


class Contents(NamedTuple):
    head: dict[str, Any]
    train: list[Task]
    test: list[Task]


def write(
    path: files.PathLike, head: Mapping[str, Any], train: Iterable[Task], test: Iterable[Task]
) -> None:
    """Write a manifest with one line for each task, so that a diff shows which have changed."""
    if files.location(path).suffix.lower() in YAML_SUFFIXES:
        raise ConfigError(
            f"a manifest is JSON, and {path} would be opened as YAML: end it in .json"
        )
    fields = {key: json.dumps(value) for key, value in {"format": FORMAT, **head}.items()}
    for split, tasks in (("train", train), ("test", test)):
        lines = ",\n".join(f"    {json.dumps(_entry(task))}" for task in tasks)
        fields[split] = f"[\n{lines}\n  ]" if lines else "[]"
    body = ",\n".join(f'  "{key}": {text}' for key, text in fields.items())
    files.write_text(path, f"{{\n{body}\n}}\n")


def read(path: files.PathLike) -> Contents:
    """The fields and tasks of a manifest. The caller compares the fingerprint."""
    document = files.read_document(path, "manifest", FORMAT)
    for key, types in _FIELDS.items():
        if key not in document or type(document[key]) not in types:
            raise FormatError(f'the manifest {path} is damaged: "{key}" is missing or invalid')
    if set(document["rules"]) != set(RULES) or not all(type(n) is str for n in document["notes"]):
        raise FormatError(f'the manifest {path} is damaged: "rules" or "notes" has been edited')
    return Contents(document, _tasks(path, document, "train"), _tasks(path, document, "test"))


def _entry(task: Task) -> dict[str, Any]:
    options = {"options": dict(task.options)} if task.options else {}
    return {"id": task.id, "family": task.family, **options, "params": dict(task.params)}


def _tasks(path: files.PathLike, document: Mapping[str, Any], split: str) -> list[Task]:
    check_size(len(document[split]))
    tasks = []
    for number, entry in enumerate(document[split]):
        where = f"{split} task {number} of the manifest {path}"
        if not isinstance(entry, dict) or not isinstance(entry.get("options", {}), dict):
            raise FormatError(f"{where} is damaged: it is not an object with valid options")
        try:
            task = Task(entry.get("family", ""), entry.get("params", {}), entry.get("options"))
        except ConfigError as error:
            raise FormatError(
                f"{where} is invalid: {error} The file has been edited, or needs a family that is "
                "not registered here."
            ) from None
        if entry.get("id") != task.id:
            raise FormatError(
                f"{where} has been edited: it no longer matches its id or the fingerprint. Export "
                "the benchmark again, or build your own with mb.Benchmark.from_tasks."
            )
        tasks.append(task)
    return tasks
