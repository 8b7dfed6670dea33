"""The manifest: a benchmark as JSON. docs/formats.md describes its fields."""

from __future__ import annotations

import base64
import io
import itertools
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Literal, NamedTuple, NotRequired, TypeAlias, TypeVar

import numpy as np
from typing_extensions import TypedDict

from metabench._util import files
from metabench._util.arrays import Floats
from metabench.benchmarks.splitting import Drawn
from metabench.errors import ConfigError, FormatError
from metabench.tasks.kind import TaskKind, kind_with
from metabench.tasks.registry import METAWORLD_PREFIX, find_family
from metabench.tasks.table import SPLIT_CODES, TaskTable, among
from metabench.tasks.task_set import TaskSet, check_size

FORMAT = 3
"""The second adds `cut_from`, and the third packs the tasks. The lowest that serves is written."""
MAX_LISTED = 5_000
"""A larger benchmark is packed, since a line for each task takes seconds to write and to read."""
YAML_SUFFIXES = (".yaml", ".yml")

Entry = TypeVar("Entry")


class _Origin(TypedDict):
    family: str
    options: NotRequired[dict[str, Any]]
    split: NotRequired[Literal["train", "test", "validation"]]


class TaskEntry(_Origin):
    id: int
    params: dict[str, Any]


class PackedEntry(_Origin):
    ids: list[int]
    params: dict[str, str]


class RulesEntry(TypedDict):
    __pydantic_config__ = {"extra": "forbid"}  # type: ignore[misc]
    goal_visible: bool
    random_init: bool
    horizon: int


class _Fields(TypedDict, Generic[Entry]):
    name: str
    seed: int | None
    fingerprint: str
    rules: RulesEntry
    shift: str | None
    versions: dict[str, Any]
    notes: list[str]
    cut_from: NotRequired[dict[str, int]]
    train: list[Entry]
    test: list[Entry]


class Block(NamedTuple):
    """Consecutive tasks of one kind and split. Each of `params` has a value for each of `ids`."""

    family: str
    options: dict[str, Any] | None
    split: str | None
    ids: list[int]
    params: dict[str, Any]


Manifest: TypeAlias = _Fields[Block]


def write(path: files.PathLike, head: Mapping[str, Any], train: TaskSet, test: TaskSet) -> None:
    """Write a manifest. A small one has a line for each task, so that a diff shows which changed."""
    if files.location(path).suffix.lower() in YAML_SUFFIXES:
        raise ConfigError(
            f"a manifest is JSON, and {path} would be opened as YAML: end it in .json"
        )
    is_packed = len(train) + len(test) > MAX_LISTED
    head = {"format": 3 if is_packed else 2 if "cut_from" in head else 1, **head}
    fields = {key: json.dumps(value) for key, value in head.items()}
    entries = _packed_entries if is_packed else _task_entries
    for split, tasks in (("train", train), ("test", test)):
        each = (entry for block in _blocks(tasks) for entry in entries(block))
        lines = ",\n".join(f"    {json.dumps(entry)}" for entry in each)
        fields[split] = f"[\n{lines}\n  ]" if lines else "[]"
    body = ",\n".join(f'  "{key}": {text}' for key, text in fields.items())
    files.write_text(path, f"{{\n{body}\n}}\n")


def _blocks(tasks: TaskSet) -> Iterator[Block]:
    table = tasks.table
    for kind, run in table.runs():
        changes = run.start + 1 + np.flatnonzero(np.diff(table.splits[run]))
        for start, end in itertools.pairwise([run.start, *changes, run.stop]):
            split, family = SPLIT_CODES[table.splits[start]], kind.family
            ids, params = table.ids[start:end].tolist(), kind.unpack(table.rows[start:end])
            origin = None if split == tasks.split else split
            yield Block(family.name, dict(family.options), origin, ids, params)


def _entry(block: Block, params: Mapping[str, Any]) -> dict[str, Any]:
    options = {"options": block.options} if block.options else {}
    origin = {"split": block.split} if block.split else {}
    return {"family": block.family, **options, "params": params, **origin}


def _task_entries(block: Block) -> Iterator[dict[str, Any]]:
    columns = (values.tolist() for values in block.params.values())
    for task_id, *values in zip(block.ids, *columns, strict=True):
        yield {"id": task_id, **_entry(block, dict(zip(block.params, values, strict=True)))}


def _packed_entries(block: Block) -> Iterator[dict[str, Any]]:
    params = {name: _pack(values) for name, values in block.params.items()}
    yield _entry(block, params) | {"ids": block.ids}


def _pack(values: Floats) -> str:
    """An .npy file, compressed, as text. Small whole numbers take a byte each."""
    as_bytes = values.clip(-128, 127).astype(np.int8)
    np.save(file := io.BytesIO(), as_bytes if np.array_equal(as_bytes, values) else values)
    return base64.b64encode(zlib.compress(file.getvalue(), level=3)).decode()


def read_plain(path: files.PathLike) -> Manifest:
    """A manifest's fields, whose types are checked. Its families need not be registered."""
    document, source = files.read_document(path, "manifest", FORMAT), f"the manifest {path}"
    is_packed = document["format"] >= 3
    schema: Any = _Fields[PackedEntry] if is_packed else _Fields[TaskEntry]
    head: Any = files.validated(schema, document, source)
    for split in ("train", "test"):
        given = head[split]
        head[split] = [_unpacked(each, source) for each in given] if is_packed else _grouped(given)
    return head  # type: ignore[no-any-return]


def _grouped(entries: list[TaskEntry]) -> list[Block]:
    alike = itertools.groupby(
        entries, lambda e: (e["family"], e.get("options"), e.get("split"), e["params"].keys())
    )
    blocks = []
    for (family, options, split, _), group in alike:
        run = list(group)
        params = {name: [entry["params"][name] for entry in run] for name in run[0]["params"]}
        blocks.append(Block(family, options, split, [entry["id"] for entry in run], params))
    return blocks


def _unpacked(entry: PackedEntry, source: str) -> Block:
    family, ids, params = entry["family"], entry["ids"], {}
    for name, text in entry["params"].items():
        damaged = f"{source} is damaged: the packed parameter {name!r} of {family}"
        try:
            content = zlib.decompress(base64.b64decode(text, validate=True))
            params[name] = np.lib.format.read_array(io.BytesIO(content))
        except (ValueError, zlib.error) as error:
            raise FormatError(f"{damaged} cannot be read ({error})") from None
        if not ids or params[name].shape[:1] != (len(ids),):
            raise FormatError(f"{damaged} does not have a value for each of {len(ids):,} ids")
    return Block(family, entry.get("options"), entry.get("split"), ids, params)


def ids_of(blocks: list[Block]) -> list[int]:
    """The ids that one side of a manifest records."""
    return [task_id for block in blocks for task_id in block.ids]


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


def _read_side(path: files.PathLike, blocks: list[Block], split: str) -> TaskTable:
    check_size(len(recorded := ids_of(blocks)))
    tables: list[TaskTable] = []
    for block in blocks:
        try:
            tables.append(_read_block(block))
        except ConfigError:
            for at in range(len(block.ids)):  # Find the one to blame.
                one = {name: values[at : at + 1] for name, values in block.params.items()}
                try:
                    _read_block(block._replace(params=one))
                except ConfigError as error:
                    raise FormatError(
                        f"{split} task {sum(map(len, tables)) + at} of the manifest {path} is "
                        f"invalid: {error} The file has been edited, or needs a family that is not "
                        "registered here."
                    ) from None
            raise
    table = TaskTable.join(tables)
    for number, (task_id, stored) in enumerate(zip(table.ids.tolist(), recorded, strict=True)):
        if stored != task_id:
            raise FormatError(
                f"{split} task {number} of the manifest {path} has been edited: it no longer matches "
                "its id or the fingerprint. Export the benchmark again, or build your own with "
                "mb.Benchmark.from_tasks."
            )
    return table


def _read_block(block: Block) -> TaskTable:
    kind = kind_with(find_family(block.family, block.options), block.params)
    table = TaskTable.from_rows(kind, kind.checked_rows(block.params))
    return table.with_splits(np.full(len(table), SPLIT_CODES.index(block.split)))
