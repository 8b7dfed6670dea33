"""Reading the arrays of an .npz file a few rows at a time, and never through pickle."""

from __future__ import annotations

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np

from metabench.arrays import Array
from metabench.errors import FormatError
from metabench.files import PathLike, location

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, tokenize.TokenError)


@contextlib.contextmanager
def open_npz(path: PathLike) -> Iterator[Npz]:
    """Open an .npz file. Damage that shows anywhere inside the block is a `FormatError`."""
    try:
        with zipfile.ZipFile(location(path)) as archive, contextlib.ExitStack() as stack:
            yield Npz(f"{path}", archive, stack)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise FormatError(f"{path} is truncated, damaged or not an .npz file ({error})") from None


class Npz:
    """An open .npz file, whose arrays are called `names`."""

    def __init__(self, path: str, archive: zipfile.ZipFile, stack: contextlib.ExitStack) -> None:
        self.path = path
        self.names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        self._archive = archive
        self._stack = stack

    def open(self, name: str) -> StoredArray:
        """The array called `name`, unread."""
        where = f"the array {name!r} of {self.path}"
        if name not in self.names:
            raise FormatError(f"{where} is missing")
        try:
            file = self._stack.enter_context(self._archive.open(f"{name}.npy"))
            if np.lib.format.read_magic(file) == (1, 0):
                shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, by_column, dtype = np.lib.format.read_array_header_2_0(file)
        except (ValueError, RuntimeError, SyntaxError) as error:
            raise FormatError(f"{where} is damaged ({error})") from None
        if dtype.hasobject:
            raise FormatError(
                f"{where} holds Python objects, which only pickle could open. "
                "Save it as an array of numbers or of strings."
            )
        left = self._archive.getinfo(f"{name}.npy").file_size - file.tell()
        if math.prod(shape) * dtype.itemsize != left or min(shape, default=0) < 0:
            raise FormatError(f"{where} is damaged: its size does not fit its shape {shape}")
        assert isinstance(file, zipfile.ZipExtFile)
        return StoredArray(file, shape, dtype, by_column)


class StoredArray:
    """An array in a file, read from front to back."""

    _PIECE_BYTES = 1 << 22

    def __init__(
        self, file: zipfile.ZipExtFile, shape: tuple[int, ...], dtype: np.dtype, by_column: bool
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self._file = file
        # Rows of a column-major array are scattered over the file, so it is read in one piece.
        self._rest = (
            self._read(math.prod(shape)).reshape(shape[::-1]).T.ravel() if by_column else None
        )

    def take(self, count: int) -> Array:
        """The next `count` numbers in row-major order, `(count,)`."""
        if self._rest is None:
            return self._read(count)
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def whole(self) -> Array:
        """The whole array."""
        return self.take(math.prod(self.shape)).reshape(self.shape)

    def _read(self, count: int) -> Array:
        values = np.empty(count, self.dtype)
        raw = values.view(np.uint8)
        for start in range(0, len(raw), self._PIECE_BYTES):
            piece = raw[start : start + self._PIECE_BYTES]
            if self._file.readinto(piece.data) != len(piece):
                raise EOFError("an array ends early")
        return values
