"""Telling a log's format and encoding from its content, since its name may say anything."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Generator

from metabench.errors import FormatError
from metabench.files import PathLike, location
from metabench.rollouts.logs.columns import Chosen
from metabench.rollouts.logs.json_lines import json_rows
from metabench.rollouts.logs.tables import REMARKS, Row, table_rows

MAX_LINE_CHARACTERS = 1 << 26
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_JSON = re.compile(r"\s*(\{|\[\s*(\{|\]?$))")


def is_zip(path: PathLike) -> bool:
    """Whether `path` is a file that starts as an .npz does."""
    try:
        if not location(path).is_file():
            return False
        with location(path).open("rb") as file:
            return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    except (OSError, ValueError):
        return False


def text_rows(path: PathLike, chosen: Chosen) -> Generator[Row]:
    """The rows of a CSV, TSV or JSON Lines file, which may be gzipped."""
    with contextlib.closing(_lines(path)) as lines:
        top = []
        for line in lines:
            top.append(line)
            if line.strip() and not line.startswith(REMARKS):
                read = json_rows if _JSON.match(line) else table_rows
                yield from read(itertools.chain(top, lines), chosen, f"{path}")


def _lines(path: PathLike) -> Generator[str]:
    try:
        with location(path).open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            encoding = _encoding(stream.peek(64)[:64])
            # Bytes of another encoding stay distinct as escapes, which is all that a label needs.
            with io.TextIOWrapper(stream, encoding, "backslashreplace", newline="") as text:
                while line := text.readline(MAX_LINE_CHARACTERS):
                    if "\0" in line or len(line) == MAX_LINE_CHARACTERS:
                        raise FormatError(
                            f"{path} is damaged or is not a log: it holds binary data or an "
                            "endless line. Logs are CSV, TSV, JSON Lines or NPZ files."
                        )
                    if line != "\x1a":
                        yield line
    except OSError as error:
        raise FormatError(f"cannot read the log {path}: {error.strerror or error}") from None
    except (EOFError, zlib.error):
        raise FormatError(f"the compressed log {path} is truncated or damaged") from None


def _encoding(head: bytes) -> str:
    for marks, encoding in _MARKS:
        if head.startswith(marks):
            return encoding
    for encoding, zeros, letters in (
        ("utf-16-le", head[1::2], head[::2]),
        ("utf-16-be", head[::2], head[1::2]),
    ):
        if zeros and not any(zeros) and all(letters):
            return encoding
    return "utf-8-sig"
