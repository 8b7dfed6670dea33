"""The rows of another library's .npz log, whose arrays share their leading axes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from metabench.errors import FormatError
from metabench.rollouts.logs.columns import Chosen, find_layout
from metabench.rollouts.logs.tables import Row
from metabench.rollouts.npz import Npz, StoredArray

_CHUNK_BYTES = 1 << 18


def array_rows(npz: Npz, chosen: Chosen) -> Iterator[Row]:
    """A row for each entry, in row-major order. A goal array's last axis holds the coordinates."""
    if not npz.names:
        raise FormatError(
            f"{npz.path} is a zip file or a workbook without NumPy arrays. Save the log as CSV."
        )
    layout = find_layout(npz.names, chosen, npz.path)
    if not layout.usable:
        raise layout.complaint(npz.path)
    arrays = {column: npz.open(npz.names[column]) for column in layout.task + layout.goal}
    shapes = {column: array.shape for column, array in arrays.items()}
    for column, array in arrays.items():
        if array.dtype.kind not in "iufUS" or array.dtype == np.float16:
            raise FormatError(
                f"the array {npz.names[column]!r} of {npz.path} has the type {array.dtype}, "
                "which cannot identify a task: use integers, strings, float32 or float64"
            )
    whole = layout.goal or (layout.task if layout.vague_task else ())
    if len(whole) == 1 and arrays[whole[0]].dtype.kind in ("iuf" if layout.goal else "f"):
        rank = len(shapes[layout.task[0]]) if layout.task and layout.goal else 1
        if len(shapes[whole[0]]) > rank:
            shapes[whole[0]] = shapes[whole[0]][:-1]
    lead = max(shapes.values(), key=len)
    if any(shape != lead[: len(shape)] for shape in shapes.values()):
        listed = ", ".join(f"{npz.names[c]!r} {array.shape}" for c, array in arrays.items())
        raise FormatError(f"the arrays of {npz.path} do not have the same rows: {listed}")
    for column in layout.used - set(arrays):
        array = npz.open(npz.names[column])
        if array.shape == lead[: len(array.shape)]:
            arrays[column], shapes[column] = array, array.shape

    if not math.prod(lead):
        return
    columns = [
        _texts(arrays[column], shapes[column], lead)
        if column in arrays
        else itertools.repeat("1" if column in layout.valid else "")
        for column in range(max(layout.used) + 1)
    ]
    for number, cells in enumerate(zip(*columns, strict=False)):
        yield Row(f"row {number}", layout, cells)


def _texts(array: StoredArray, shape: tuple[int, ...], lead: tuple[int, ...]) -> Iterator[str]:
    """Each of the entries `shape` as text, repeated over the axes of `lead` that it lacks."""
    size = math.prod(array.shape[len(shape) :])
    repeats = math.prod(lead[len(shape) :])

    # The shortest text that gives the same float shows whether a goal was rounded.
    @functools.lru_cache(maxsize=4096)
    def text(raw: bytes) -> str:
        values = np.frombuffer(raw, array.dtype).tolist() if array.dtype.kind == "S" else None
        if values is not None:
            return str(values[0].decode(errors="backslashreplace"))
        parts = " ".join(map(str, np.frombuffer(raw, array.dtype)))
        return parts if len(shape) == len(array.shape) else f"[{parts}]"

    width = size * array.dtype.itemsize
    total, chunk = math.prod(shape), max(1, _CHUNK_BYTES // max(width, 1))
    for first in range(0, total, chunk):
        count = min(chunk, total - first)
        raw = array.take(count * size).tobytes()
        for entry in range(count):
            yield from itertools.repeat(text(raw[entry * width : (entry + 1) * width]), repeats)
