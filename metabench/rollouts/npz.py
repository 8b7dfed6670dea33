"""Opening .npz files with NumPy, never through pickle, and with errors that name the cause."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from metabench.arrays import Array
from metabench.errors import ConfigError, FormatError
from metabench.files import PathLike, location
from metabench.resources import check_fits

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, tokenize.TokenError)


@contextlib.contextmanager
def open_npz(path: PathLike, shown: PathLike | None = None) -> Iterator[Npz]:
    """Open an .npz file. Damage that shows anywhere inside the block is a `FormatError`."""
    shown = shown or path
    try:
        with zipfile.ZipFile(location(path)) as archive, contextlib.ExitStack() as stack:
            yield Npz(f"{shown}", archive, stack)
    except OSError as error:
        raise FormatError(f"cannot read {shown}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise FormatError(f"{shown} is truncated, damaged or not an .npz file ({error})") from None


class Npz:
    """An open .npz file, whose arrays are called `names`."""

    def __init__(self, path: str, archive: zipfile.ZipFile, stack: contextlib.ExitStack) -> None:
        self.path = path
        self.names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        self._archive = archive
        self._stack = stack
        self._unpacked: dict[str, Path] = {}

    def read(self, name: str) -> Array:
        """A whole array."""
        with self._member(name) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
            if file.read(1):  # Reading to the end also tests the checksum.
                raise ValueError("it is longer than its shape")
        return array

    def mapped(self, name: str) -> Array:
        """An array that stays in a temporary file. Dropping it frees whatever was read of it."""
        with self._member(name) as file:
            if name not in self._unpacked:
                folder = self._stack.enter_context(tempfile.TemporaryDirectory())
                self._unpacked[name] = Path(folder, "array.npy")
                with self._unpacked[name].open("wb") as copy:
                    shutil.copyfileobj(file, copy)
            return np.asarray(np.lib.format.open_memmap(self._unpacked[name], "r"))

    @contextlib.contextmanager
    def _member(self, name: str) -> Iterator[zipfile.ZipExtFile]:
        where = f"the array {name!r} of {self.path}"
        if name not in self.names:
            raise FormatError(f"{where} is missing")
        try:
            check_fits(self._archive.getinfo(f"{name}.npy").file_size, where, "Split the file.")
            with self._archive.open(f"{name}.npy") as file:
                assert isinstance(file, zipfile.ZipExtFile)
                yield file
        except ConfigError as error:
            raise FormatError(*error.args) from None
        except (ValueError, RuntimeError, SyntaxError, OverflowError, MemoryError) as error:
            if "object" in str(error).lower():
                raise FormatError(
                    f"{where} holds Python objects, which only pickle could open. "
                    "Save it as an array of numbers or of strings."
                ) from None
            raise FormatError(f"{where} is damaged or cut off ({error})") from None
