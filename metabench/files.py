"""Writing files atomically, and opening the versioned JSON documents that metabench writes."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import gzip
import io
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, TypeVar

from metabench.errors import FormatError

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
    for old in drafts(target.parent, glob.escape(target.name[:100])):
        # A live writer locks its draft before the first byte, and a killed one has lost that lock.
        with contextlib.suppress(OSError), old.open("r+b") as file:
            if old.stat().st_size:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                old.unlink()
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with writing(target), draft.open("xb") as file:
            with contextlib.suppress(OSError):  # Where there are no locks, no draft is removed.
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def drafts(folder: Path, pattern: str = "*") -> Iterator[Path]:
    """The temporary files of unfinished atomic writes to the names that match `pattern`."""
    return folder.glob(f".{pattern}.{'[0-9a-f]' * 12}.tmp")


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as file:
        file.write(text.encode())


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
