"""A Parquet log. Its rows are read as JSON's objects are, but only from the columns that matter."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from metabench._util.resources import require
from metabench.errors import FormatError
from metabench.verification.logs.columns import Source, find_roles
from metabench.verification.logs.readers import Chunk, flat_fields, record_chunks

_BATCH = 2048  # rows


def is_parquet(path: Path) -> bool:
    """Whether the file begins like a Parquet file, even a truncated one."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        return file.read(5) == b"PAR1\x15"  # The fifth byte tells it from a column called PAR1.
    return False


def parquet_chunks(path: Path, source: Source) -> Generator[Chunk]:
    """The rows of the file. A struct's fields are columns, named as in `info.task_id`."""
    pa, parquet = require("pyarrow", "data"), require("pyarrow.parquet", "data")
    try:
        with parquet.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file:
            columns = _wanted(dict(_leaves(pa, file.schema_arrow, source)), source)
            batches = file.iter_batches(_BATCH, columns=columns, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            records = enumerate(flat_fields(_with_text(row)) for row in rows)
            yield from record_chunks(records, source, "table row")
    except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
        raise FormatError(
            f"the Parquet log {source.path} is cut off or damaged ({error})"
        ) from None


def _leaves(pa: Any, fields: Any, source: Source, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each column's name, and whether it holds records of its own: in lists, or as maps."""
    names = [field.name for field in fields]
    for field in fields:
        name, kind = prefix + field.name, field.type
        if names.count(field.name) > 1:
            raise FormatError(f"the log {source.path} has two columns called {name!r}. Rename one.")
        if pa.types.is_struct(kind):
            yield from _leaves(pa, kind, source, f"{name}.")
            continue
        while kind.num_fields and not pa.types.is_struct(kind):
            kind = kind.field(0).type
        yield name, pa.types.is_struct(kind)


def _wanted(leaves: dict[str, bool], source: Source) -> list[str]:
    """The columns with a meaning and Gymnasium's masks of those; all, if any holds records."""
    if any(leaves.values()):
        return list(leaves)
    layout = find_roles(list(leaves), source)
    if not (layout.usable or layout.roles["nested task"]):
        raise layout.make_error(source.path)
    used = [layout.names[column] for column in (*layout.used, *layout.roles["ignored"])]
    masks = [f"{parent}{dot}_{key}" for parent, dot, key in (n.rpartition(".") for n in used)]
    return [name for name in leaves if name in used or name in masks]


def _with_text(value: Any) -> Any:
    """Some writers store strings as bytes."""
    if type(value) is dict:
        return {f"{key}": _with_text(each) for key, each in value.items()}
    if type(value) is list and not (value and type(value[0]) in (int, float)):
        return list(map(_with_text, value))
    return value.decode(errors="backslashreplace") if type(value) is bytes else value
