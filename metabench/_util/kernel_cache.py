"""Machine code on disk: a file for each kernel, named by a hash of all that went into it.

A file carries its own checksum and appears by an atomic rename, so nothing is locked. One that is
missing, damaged or open to other users is not read, and its kernel is compiled again.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import logging
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

MAX_FILES = 500
"""Enough for some ten versions of every kernel. Those unused for longest make room."""

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LIBRARIES = {"numpy", *sys.stdlib_module_names}
"""Numba has its own code for their functions, so its version stands for them."""


def content_key(value: object) -> str:
    """A hash of plain data and of functions, with every helper and constant that those can reach.

    It is taken from the loaded code, since the files may have changed since their import.
    """
    return hashlib.sha256(repr(_describe(value, set())).encode()).hexdigest()


def _describe(value: Any, seen: set[object]) -> object:
    """`value` as nested lists, whose `repr` is the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype, value.shape, value.tobytes()]
    if value is None or value is ... or isinstance(value, int | float | str | bytes | np.dtype):
        return value
    if isinstance(value, tuple):
        return [getattr(value, "_fields", None), *(_describe(each, seen) for each in value)]
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if isinstance(value, CodeType):
        arguments = value.co_argcount, value.co_flags, value.co_varnames
        code = value.co_code, value.co_exceptiontable, value.co_consts, value.co_names
        return _describe((arguments, code), seen)
    if _is_library(value):
        return [getattr(value, "__module__", ""), value.__name__]
    if isinstance(value, FunctionType):
        name = [value.__module__, value.__qualname__]
        if value in seen:
            return name
        seen.add(value)
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        parts = value.__code__, value.__defaults__, cells, tuple(_globals_of(value))
        return [name, _describe(parts, seen)]
    # Numba's intrinsics come with types and operators that no name leads to.
    if source := getattr(sys.modules.get(getattr(value, "__module__", "")), "SOURCE", None):
        return [value.__name__, hashlib.sha256(source.encode()).hexdigest()]
    raise TypeError(f"a kernel cannot use {value!r}: the cache would not notice a change in it")


def _is_library(value: object) -> bool:
    """Whether `value` is one of their functions or types."""
    package = f"{getattr(value, '__module__', '')}".partition(".")[0]
    return isinstance(value, np.ufunc) or (hasattr(value, "__name__") and package in _LIBRARIES)


def _globals_of(function: FunctionType) -> Iterator[object]:
    """The values of the globals that `function` reads, and of their attributes if they are modules."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        value: object = None
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if instruction.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(name)
            elif instruction.opname == "EXTENDED_ARG" or not isinstance(value, ModuleType):
                continue
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                value = getattr(value, name)
            else:
                raise TypeError(f"a kernel can use the module {value.__name__} only with a dot")
            if not isinstance(value, ModuleType):
                yield value


def read(key: str) -> bytes | None:
    """What `write` stored under `key`, if it is whole and no other user could have written it."""
    try:
        path = _folder() / key
        with path.open("rb") as file:
            _check_private(os.fstat(file.fileno()))
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except (OSError, RuntimeError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Marks it as used.
    return data if checksum == _checksum(key, data) else None


def write(key: str, data: bytes) -> None:
    """Store `data` if that is possible, and keep the folder within `MAX_FILES`."""
    try:
        folder = _folder()
        descriptor, name = tempfile.mkstemp(dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(key, data) + data)
            Path(name).replace(folder / key)
        finally:
            Path(name).unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:  # The second means that there is no home folder.
        _report(getattr(error, "strerror", None) or f"{error}")
        return
    with contextlib.suppress(OSError):  # Another process may be removing the same files.
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-MAX_FILES]:
            old.unlink()


def _folder() -> Path:
    chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    user = "" if sys.platform == "win32" else f"-{os.geteuid()}"  # Users may share `chosen`.
    folder = Path(chosen or Path.home() / ".cache", f"metabench-kernels{user}")
    folder.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
    _check_private(folder.stat())
    return folder


def _check_private(status: os.stat_result) -> None:
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if sys.platform != "win32" and (shared or status.st_uid != os.geteuid()):
        raise PermissionError("another user can write to its folder")


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


@functools.cache
def _report(cause: str) -> None:
    logging.getLogger("metabench").warning(
        "metabench cannot keep its compiled code (%s), so every process compiles it anew. "
        "Set NUMBA_CACHE_DIR to a folder of your own.",
        cause,
    )
