"""A task set as an Arrow file, with a row for each task."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from metabench._util.arrays import Array
from metabench.runtime.dataset_format.batches import arrow, as_arrow
from metabench.tasks.kind import kind_of
from metabench.tasks.registry import find_family
from metabench.tasks.table import TaskTable
from metabench.tasks.task_set import TaskSet


def describe(tasks: TaskSet) -> dict[str, Any]:
    """What a data set's header says of its tasks."""
    kinds = [
        {
            "family": kind.family.name,
            "options": dict(kind.family.options),
            "physics": list(kind.added_physics),
            "reads_task": kind.family.reads_task,
            "params": {name: [at.start, at.stop] for name, at in kind.columns.items()},
        }
        for kind in tasks.kinds
    ]
    return {
        "fingerprint": tasks.fingerprint,
        "count": len(tasks),
        "rules": tasks.rules,
        "split": tasks.split,
        "kinds": kinds,
        "notes": list(tasks.given_notes),
        "benchmark_fingerprint": tasks.benchmark_fingerprint,
        "shared_families": list(tasks.shared_families),
    }


def encode(tasks: TaskSet) -> bytes:
    """The content of the file."""
    pa, own = arrow(), tasks.table
    rows: Array = own.rows.astype(np.float64)
    with np.errstate(invalid="ignore"):
        rows = small if ((small := rows.astype(np.int8)) == rows).all() else rows
    columns = {"task_id": own.ids, "kind": own.kind_indices, "split": own.splits, "params": rows}
    table = pa.Table.from_arrays(
        list(map(as_arrow, columns.values())),
        names=list(columns),
        metadata={"other_ids": json.dumps(tasks.other_ids.tolist())},
    )
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def decode(content: bytes, about: dict[str, Any]) -> TaskSet:
    """The inverse of `describe` and `encode`. The ids are computed again from the parameters."""
    batch = arrow().ipc.open_file(content).get_batch(0)
    kinds = tuple(
        kind_of(find_family(each["family"], each["options"]), tuple(each["physics"]))
        for each in about["kinds"]
    )
    indices, splits = _numbers(batch["kind"]), _numbers(batch["split"])
    rows = _numbers(batch["params"].values).reshape(len(batch), -1)
    ids = np.zeros(len(batch), np.int64)
    for number, kind in enumerate(kinds):
        ids[indices == number] = kind.ids(kind.checked_rows(kind.unpack(rows[indices == number])))
    return TaskSet(
        TaskTable(kinds, indices, rows, ids, splits),
        **about["rules"],
        split=about["split"],
        other_ids=json.loads(batch.schema.metadata[b"other_ids"]),
        notes=about["notes"],
        benchmark_fingerprint=about["benchmark_fingerprint"],
        shared_families=about["shared_families"],
    )


def _numbers(array: Any) -> Array:
    """`to_numpy` would import pandas."""
    return np.array(array.to_tensor())
