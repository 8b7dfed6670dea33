"""The pictures that slots observe, with their latest frames stacked."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from metabench._util.arrays import Array, Ints, Rows, row_numbers
from metabench._util.kernels import kernel
from metabench._util.resources import check_fits
from metabench.tasks.cameras import Camera

_COPIES = 10
"""About how often a vector environment holds its observations, with its space's bounds."""


class PictureRequest(NamedTuple):
    """What slots draw after every reset and step."""

    cameras: tuple[str | Camera, ...]
    dtype: np.dtype[Any]
    """Of one frame: a field `(size, size, channels)` for colours, and maybe depths and segments."""
    frames: int


class PictureBuffer:
    """The pictures of `size` slots, as records `(size,)` that are overwritten in place.

    Attributes:
        stacked: the latest frames, side by side in the channels. It may be replaced by any records
            that have these fields, such as whole observations, to save copying the pictures there.
    """

    def __init__(self, request: PictureRequest, size: int) -> None:
        self.cameras, self.frames = request.cameras, request.frames
        self.names: tuple[str, ...] = request.dtype.names or ()
        check_fits(
            _COPIES * size * request.frames * request.dtype.itemsize,
            f"pictures of {size:,} environments",
            "Reduce the environments, or the size, cameras or frames of Pixels.",
        )
        self._newest = np.zeros(size, request.dtype)
        fields = []
        for name in self.names:
            *sides, channels = self._newest[name].shape[1:]
            fields.append((name, self._newest[name].dtype, (*sides, channels * self.frames)))
        self.stacked: Array = np.zeros(size, np.dtype(fields, align=True))

    @property
    def newest(self) -> Array:
        """Where the next frame is drawn, before `push`."""
        return self._newest if self.frames > 1 else self.stacked

    def push(self, slots: Rows, first: bool) -> None:
        """Stack the newest frame of `slots`. The `first` of an episode fills the whole stack."""
        for name in self.names if self.frames > 1 else ():
            size, height, width, _ = self._newest[name].shape
            newest, stacked = (
                each[name].reshape(size, -1).view(np.uint8) for each in (self._newest, self.stacked)
            )
            _push(row_numbers(slots, size), newest, stacked, height * width, first)


@kernel("void(intp[:], u1[:, :], u1[:, :], intp, b1)")
def _push(rows: Ints, newest: Array, stacked: Array, pixels: int, first: bool) -> None:
    """Drop each pixel's oldest frame and append the newest. The `first` of an episode fills all."""
    new, whole = newest.shape[1] // pixels, stacked.shape[1] // pixels
    for row in rows:
        source, target = newest[row], stacked[row]
        # One shift of the whole picture does it, since what spills over is overwritten below.
        later = target[new:]
        for i in range(len(later)):
            target[i] = later[i]
        for byte in range(0 if first else whole - new, whole):
            read, write = source[byte % new :: new], target[byte::whole]
            for pixel in range(pixels):
                write[pixel] = read[pixel]
