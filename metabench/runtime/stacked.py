"""Stacked frames that are stored once.

The frames of an episode lie one after another, each with its channels first. The stack of a step is
then a window onto them, and the windows of neighbouring steps overlap.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from metabench._util.arrays import Array


def as_stacks(frames: Array, count: int) -> Array:
    """A read-only view `(..., steps, height, width, count × channels)`.

    Args:
        frames: `(..., steps + count - 1, channels, height, width)`.
    """
    frames = np.ascontiguousarray(frames)
    *leading, length, channels, height, width = frames.shape
    plane = height * width * frames.itemsize
    shape = (*leading, length - count + 1, height, width, count * channels)
    strides = (channels * plane, width * frames.itemsize, frames.itemsize, plane)
    return as_strided(frames, shape, (*frames.strides[:-4], *strides), writeable=False)


def frame_count(array: Array) -> int:
    """How many frames `array` stacks, if it is a view from `as_stacks` or a part of one. Else 1."""
    if array.ndim < 4 or not array.size:
        return 1
    *_, height, width, depth = array.shape
    step, plane = array.strides[-4], height * width * array.itemsize
    planar = array.strides[-3:] == (width * array.itemsize, array.itemsize, plane)
    overlaps = 0 < step < depth * plane and step % plane == 0 and depth * plane % step == 0
    return int(depth * plane // step) if planar and overlaps else 1


def as_frames(stacks: Array) -> Array:
    """The inverse of `as_stacks`, for an array whose `frame_count` is above 1."""
    *leading, steps, height, width, depth = stacks.shape
    *outer, row, column, plane = stacks.strides
    count = frame_count(stacks)
    shape = (*leading, steps + count - 1, depth // count, height, width)
    return as_strided(stacks, shape, (*outer, plane, row, column), writeable=False)


def concatenate(arrays: Sequence[Array]) -> Array:
    """`np.concatenate`, which keeps stacked frames stored once."""
    counts = {frame_count(array) for array in arrays}
    if len(counts) > 1 or counts == {1} or arrays[0].ndim == 4:
        return np.concatenate(arrays)
    return as_stacks(np.concatenate([as_frames(array) for array in arrays]), *counts)
