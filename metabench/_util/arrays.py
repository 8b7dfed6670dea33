"""Names for the kinds of array that the package passes around."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Keys: TypeAlias = NDArray[np.uint64]

Rows: TypeAlias = slice | Ints
"""A choice of slots: `ALL`, which indexes without copying, or their numbers in rising order."""

ALL = slice(None)


def as_array(values: Any) -> Array:
    """`np.asarray`, also for bfloat16 and for PyTorch tensors that need a gradient or are on a GPU."""
    if type(values) is np.ndarray and values.dtype.kind != "V":
        return values
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if f"{values.dtype}" == "torch.bfloat16" else values
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = list(map(as_array, values))
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def any_true(mask: Bools) -> bool:
    """`mask.any()`, several times quicker on the few slots of a step."""
    return 1 in mask.tobytes()  # NumPy stores True as the byte 1.


def all_true(mask: Bools) -> bool:
    """`mask.all()`, likewise."""
    return 0 not in mask.tobytes()


def as_items(rows: Array) -> Array:
    """A view in which the last axis is one item, and so much quicker to copy."""
    return rows.view((np.void, rows.shape[-1] * rows.itemsize))[..., 0]


def rows_where(mask: Bools) -> Rows:
    """The slots at which `mask` is true."""
    return ALL if mask.all() else np.flatnonzero(mask)


def row_numbers(rows: Rows, size: int) -> Ints:
    """`rows` as an array of numbers, in a batch of `size` slots."""
    return np.arange(size)[rows] if isinstance(rows, slice) else rows


def compact(rows: Ints) -> Rows:
    """A slice if the rising numbers have no gaps, since that indexes without copying."""
    first, last = int(rows[0]), int(rows[-1])
    return slice(first, last + 1) if last - first + 1 == len(rows) else rows


def group_by(labels: Ints) -> list[tuple[int, Ints]]:
    """Each distinct label, a small number of 0 or more, with the positions at which it stands."""
    present = np.flatnonzero(np.bincount(labels)).tolist()
    return [(label, np.flatnonzero(labels == label)) for label in present]
