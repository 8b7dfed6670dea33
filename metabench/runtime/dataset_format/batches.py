"""Appends as Arrow record batches, which have a row for each episode."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Array, Ints
from metabench._util.resources import require
from metabench.runtime import stacked
from metabench.runtime.dataset_format.layout import Column

END, TRIALS, STEPS, CHECKSUM, POSITIONS = range(5)
"""The fields of an append's line in the index. From `POSITIONS` on, each column has two: where its
offsets begin in the file, or 0, and where its values do."""


class Cells(NamedTuple):
    """One column of a batch. Row `i` has `values[offsets[i]:offsets[i + 1]]`, or else `values[i]`.

    The values of a column of pictures are the compressed bytes.
    """

    values: Array
    offsets: Ints | None = None


def arrow() -> Any:
    """pyarrow, which is imported when a data set is first written or opened."""
    return require("pyarrow", "data")


@functools.cache
def _codec() -> Any:
    return arrow().Codec("lz4")


def offset_type(column: Column) -> np.dtype[Any]:
    """The type of a column's offsets."""
    return np.dtype("<i8" if column.frames else "<i4")


def schema_of(columns: Mapping[str, Column]) -> Any:
    """The table's Arrow schema. Its serialised form begins the file."""
    pa, fields = arrow(), []
    for name, column in columns.items():
        kind = _value_type(np.dtype(column.dtype), column.shape)
        kind = kind if column.per == "episode" else pa.list_(kind)
        fields.append(pa.field(name, pa.large_binary() if column.frames else kind, nullable=False))
    return pa.schema(fields)


def as_arrow(values: Array) -> Any:
    """`values` `(n, ...)` as nested lists of fixed sizes. `pyarrow.array` would import pandas."""
    pa, data = arrow(), np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    kind = _value_type(values.dtype, ())
    array = pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(data)])
    for axis in reversed(range(1, values.ndim)):
        kind, length = pa.list_(kind, values.shape[axis]), math.prod(values.shape[:axis])
        array = pa.Array.from_buffers(kind, length, [None], children=[array])
    return array


def _value_type(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Any:
    """Flags are kept as bytes, since Arrow's booleans are bits and could not be read in place."""
    pa = arrow()
    kind = pa.uint8() if dtype.kind == "b" else pa.from_numpy_dtype(dtype)
    for size in reversed(shape):
        kind = pa.list_(kind, size)
    return kind


def encode(schema: Any, cells: Mapping[str, Cells]) -> Any:
    """A batch as a message of an Arrow stream."""
    pa, arrays = arrow(), []
    for field in schema:
        values, offsets = cells[field.name]
        if offsets is None:
            arrays.append(as_arrow(values))
            continue
        buffers, children = [None, pa.py_buffer(offsets)], None
        if field.type == pa.large_binary():
            buffers.append(pa.py_buffer(values))
        else:
            children = [as_arrow(values)]
        arrays.append(
            pa.Array.from_buffers(field.type, len(offsets) - 1, buffers, children=children)
        )
    return pa.RecordBatch.from_arrays(arrays, schema=schema).serialize()


def index_line(schema: Any, message: Any, start: int, trial_episodes: int) -> list[int]:
    """What the index says of a message that begins at the byte `start` of the file."""
    pa = arrow()
    message = pa.py_buffer(message)
    batch = pa.ipc.read_record_batch(message, schema)
    batch.validate(full=True)
    steps = len(batch["rewards"].values)
    line = [start + message.size, len(batch) // trial_episodes, steps, zlib.crc32(message)]
    for array in batch.columns:
        buffers = array.buffers()
        has_offsets = pa.types.is_list(array.type) or array.type == pa.large_binary()
        for buffer in (buffers[1] if has_offsets else None, buffers[-1]):
            line.append(start + buffer.address - message.address if buffer else 0)
    return line


def decode(column: Column, message: bytes, positions: Sequence[int], rows: int) -> Cells:
    """A column of a message, given where in it the offsets and the values begin."""
    offsets, count = None, rows
    if column.frames or column.per != "episode":
        offsets = np.frombuffer(message, offset_type(column), rows + 1, positions[0])
        count = int(offsets[-1])
    dtype, shape = ("u1", ()) if column.frames else (column.dtype, column.shape)
    size = count * math.prod(shape)
    values = np.frombuffer(message, dtype, size, positions[1] if size else 0)
    return Cells(values.reshape(count, *shape), offsets)


def compress(pictures: Array, frames: int) -> bytes:
    """An episode's pictures `(steps, height, width, channels)`, with stacked frames once only."""
    if frames > 1:
        pictures = stacked.as_frames(pictures)
    data = np.ascontiguousarray(pictures).reshape(-1).view(np.uint8)
    return bytes(_codec().compress(data))  # Arrow's buffer has room for the worst case.


def decompress(column: Column, data: bytes, steps: int) -> Array:
    """The inverse of `compress`."""
    size = (steps + column.frames - 1) * column.size // column.frames
    values = np.frombuffer(_codec().decompress(data, size), column.dtype)
    if column.frames == 1:
        return values.reshape(steps, *column.shape)
    height, width, channels = column.shape
    planes = values.reshape(-1, channels // column.frames, height, width)
    return stacked.as_stacks(planes, column.frames)
