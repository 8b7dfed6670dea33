"""The manifest: a benchmark as JSON. docs/formats.md describes its fields."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from metabench._util import files
from metabench.errors import ConfigError, FormatError
from metabench.tasks.task import Task, with_split
from metabench.tasks.task_set import check_size

FORMAT = 1
YAML_SUFFIXES = (".yaml", ".yml")


class Entry(TypedDict):
    id: int
    family: str
    options: NotRequired[dict[str, Any]]
    params: dict[str, Any]
    split: NotRequired[Literal["train", "test", "validation"]]


class Rules(TypedDict):
    __pydantic_config__ = {"extra": "forbid"}  # type: ignore[misc]
    goal_visible: bool
    random_init: bool
    horizon: int


class Manifest(TypedDict):
    name: str
    seed: int | None
    fingerprint: str
    rules: Rules
    shift: str | None
    versions: dict[str, Any]
    notes: list[str]
    train: list[Entry]
    test: list[Entry]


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
        lines = ",\n".join(f"    {json.dumps(_entry(task, split))}" for task in tasks)
        fields[split] = f"[\n{lines}\n  ]" if lines else "[]"
    body = ",\n".join(f'  "{key}": {text}' for key, text in fields.items())
    files.write_text(path, f"{{\n{body}\n}}\n")


def _entry(task: Task, side: str) -> dict[str, Any]:
    options = {"options": dict(task.options)} if task.options else {}
    origin = {} if task.split in (side, None) else {"split": task.split}
    return {"id": task.id, "family": task.family, **options, "params": dict(task.params), **origin}


def read_plain(path: files.PathLike) -> Manifest:
    """A manifest's fields, whose types are checked. Its families need not be registered."""
    document = files.read_document(path, "manifest", FORMAT)
    return files.validated(Manifest, document, f"the manifest {path}")


def read_tasks(path: files.PathLike, entries: list[Entry], split: str) -> list[Task]:
    """One side's tasks, checked against their ids. The caller compares the fingerprint."""
    check_size(len(entries))
    tasks = []
    for number, entry in enumerate(entries):
        where = f"{split} task {number} of the manifest {path}"
        try:
            task = Task(entry["family"], entry["params"], entry.get("options"))
        except ConfigError as error:
            raise FormatError(
                f"{where} is invalid: {error} The file has been edited, or needs a family that is "
                "not registered here."
            ) from None
        if entry["id"] != task.id:
            raise FormatError(
                f"{where} has been edited: it no longer matches its id or the fingerprint. Export "
                "the benchmark again, or build your own with mb.Benchmark.from_tasks."
            )
        tasks.append(with_split(task, entry["split"]) if "split" in entry else task)
    return tasks
