"""Writing files atomically, and opening versioned JSON and NPZ files, never through pickle."""

from __future__ import annotations

import contextlib
import glob
import gzip
import io
import json
import os
import shutil
import sys
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

import numpy as np

from metabench._util.arrays import Array
from metabench._util.resources import check_fits
from metabench.errors import ConfigError, FormatError

PathLike: TypeAlias = str | os.PathLike[str]
T = TypeVar("T")


def location(path: PathLike) -> Path:
    """`path` with a leading ~ expanded. One that names no user is left as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_writable(path: PathLike) -> Path:
    """The real location of a file that is about to be written. Call this before long work too."""
    target = location(path).resolve()
    if not target.parent.is_dir():
        raise FormatError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise FormatError(f"cannot write {path}: it is a folder or a device, not a file")
    if not os.access(target.parent, os.W_OK):
        raise FormatError(f"cannot write {path}: the folder {target.parent} is read-only")
    return target


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in the error of a failed write, as on a full disk, which names no file itself."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or f"{error.filename}".endswith(".tmp")):
            raise OSError(error.errno, error.strerror, f"{path}") from None
        raise


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once the block has finished without an error."""
    target = check_writable(path)
    for old in find_temp_files(target.parent, glob.escape(target.name[:100])):
        # A live writer locks its file before the first byte, and a killed one has lost that lock.
        with contextlib.suppress(OSError), old.open("r+b") as file:
            if old.stat().st_size:
                _lock(file)
                old.unlink()
    temp_file = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with writing(target), temp_file.open("xb") as file:
            with contextlib.suppress(OSError):  # Where there are no locks, no file is removed.
                _lock(file)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temp_file)
            if sys.platform == "win32":  # It cannot rename an open file.
                file.close()
            temp_file.replace(target)
    finally:
        temp_file.unlink(missing_ok=True)


def _lock(file: BinaryIO) -> None:
    if sys.platform != "win32":  # There, an open file cannot be removed anyway.
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def find_temp_files(folder: Path, pattern: str = "*") -> Iterator[Path]:
    """The temporary files of unfinished atomic writes to the names that match `pattern`."""
    return folder.glob(f".{pattern}.{'[0-9a-f]' * 12}.tmp")


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as file:
        file.write(text.encode())


def make_rereadable(path: Path, stack: contextlib.ExitStack) -> Path:
    """`path` itself or, for a named pipe, a copy of its content that lasts as long as `stack`."""
    if not (os.path.exists(path) and path.is_fifo()):  # noqa: PTH110
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")
    with path.open("rb") as pipe, copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy


def is_zip(path: Path) -> bool:
    """Whether the file begins like a ZIP archive, even a truncated one."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    return False


def as_text(stream: io.BufferedReader | gzip.GzipFile, errors: str) -> io.TextIOWrapper:
    """A user's file as text, from UTF-8, UTF-16 or UTF-32, with its line ends as they are.

    No program can tell the older code pages apart, so their bytes go to the handler `errors`.
    """
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors, newline="")


def read_bytes(path: PathLike, kind: str) -> bytes:
    """The content of a file that should be a `kind`, such as "manifest"."""
    try:
        return location(path).read_bytes()
    except OSError as error:
        raise FormatError(f"cannot read the {kind} {path}: {error.strerror}") from None


def read_document(path: PathLike, kind: str, newest: int) -> dict[str, Any]:
    """Read a JSON object whose "format" is at most `newest`."""
    return parse_document(read_bytes(path, kind), path, kind, newest)


def parse_document(content: bytes, path: PathLike, kind: str, newest: int) -> dict[str, Any]:
    """Likewise for `content`, which came from `path`."""
    if not content.strip():
        raise FormatError(f"the {kind} {path} is empty")
    try:
        document: dict[str, Any] = json.loads(content)
    except json.JSONDecodeError as error:
        raise FormatError(
            f"the {kind} {path} is truncated or is not JSON (line {error.lineno}: {error.msg})"
        ) from None
    except (ValueError, RecursionError):
        raise FormatError(f"{path} is not a {kind}: it is not JSON text") from None
    check_format(document, f"{path}", kind, newest)
    return document


def check_format(document: object, source: str, kind: str, newest: int) -> None:
    """Refuse a document without a format version, or with one newer than `newest`."""
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise FormatError(f'{source} is not a metabench {kind}: it has no valid "format" number')
    if version > newest:
        raise FormatError(
            f"{source} is a {kind} of format {version}, newer than this metabench reads "
            f"(up to {newest}). Upgrade metabench to open it."
        )


def validated(schema: type[T], data: object, source: str) -> T:
    """`data` as `schema`, by pydantic's strict rules. `source` is such as "the manifest PATH".

    A module that must not import pydantic can give a `typing_extensions.TypedDict`.
    """
    import pydantic

    try:
        return pydantic.TypeAdapter(schema).validate_python(data, strict=True)
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
        field = ".".join(map(str, error["loc"]))
        problem = error["msg"].removeprefix("Value error, ")
        if error["type"] not in ("missing", "value_error"):
            problem += f", got {error['input']!r:.60}"
        where = f" at {field!r}" if field else ""
        raise FormatError(f"{source} is damaged{where}: {problem}") from None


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
