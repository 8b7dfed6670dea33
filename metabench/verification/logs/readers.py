"""A CSV, JSON or NPZ log as columns of text. The content tells the format, since names lie."""

from __future__ import annotations

import contextlib
import csv
import functools
import gzip
import io
import itertools
import json
import math
import operator
import re
import zlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from metabench._util import files
from metabench._util.files import Npz
from metabench.errors import FormatError
from metabench.verification.logs import columns
from metabench.verification.logs.cells import SUMMARIES
from metabench.verification.logs.columns import SETTINGS, ColumnRoles, Source, find_roles
from metabench.verification.steps import IN_HALVES, NO_TASK, may_be_halves

MAX_CHARACTERS = 100_000_000
"""In a line, a cell or a JSON object."""
MAX_BLANK_LINES = 2**20
"""In a row. A spreadsheet has no more rows than that."""
_HEADER_LINES = 50
_BLOCK, _CHUNK = 1 << 16, 500  # Characters, and rows.
_REMARK_BEFORE_JSON = re.compile(r'(?:(?:#|//|```).*+\s+)++[\[{]\s*[{"]')
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff]*")


class Chunk(NamedTuple):
    """Some rows of a log: the text of each of the layout's used columns, and each row's place.

    Attributes:
        open_end: whether the file ends, without a line end, in the last row's task id or goal.
    """

    layout: ColumnRoles
    cells: dict[int, Sequence[str]]
    places: Sequence[int]
    unit: str = "line"
    open_end: bool = False


def text_chunks(file: files.PathLike, source: Source) -> Generator[Chunk]:
    """The rows of a CSV, TSV, JSON or JSON Lines file, which may be gzipped."""
    with contextlib.closing(_blocks(file, source.path)) as blocks:
        first = next(blocks, "")
        if _REMARK_BEFORE_JSON.match(first):
            cause = "JSON has no comments or code fences. Remove them"
            raise FormatError(f"{source.path}, line 1: {cause}.")
        read = _json_chunks if first.startswith("{", _skip(first, 0)) else _csv_chunks
        yield from read(itertools.chain([first], blocks), source)


def _blocks(file: files.PathLike, path: str) -> Generator[str]:
    """The text, some whole lines at a time."""
    try:
        with files.location(file).open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            # Bytes of another encoding stay distinct as escapes, which is all that a label needs.
            text, blank = files.as_text(stream, "backslashreplace"), 0
            while block := text.read(_BLOCK):
                if "\0" in block or "\0" in (rest := text.readline(MAX_CHARACTERS)):
                    raise FormatError(
                        f"{path} is damaged or is not a log: it holds binary data. Logs are CSV, "
                        "TSV, JSON, JSON Lines, Parquet or NPZ files."
                    )
                _check_length(len(rest), path)
                blank = blank + max(map(block.count, "\r\n")) if block.isspace() else 0
                if blank > MAX_BLANK_LINES:
                    raise FormatError(f"{path} has over {MAX_BLANK_LINES:,} blank lines in a row")
                yield block + rest
    except OSError as error:
        raise FormatError(f"cannot read the log {path}: {error.strerror or error}") from None
    except (EOFError, zlib.error):
        raise FormatError(f"the compressed log {path} is truncated or damaged") from None


def _check_length(characters: int, path: str) -> None:
    if characters >= MAX_CHARACTERS:
        raise FormatError(
            f"{path} has a line or a JSON object past the limit of {MAX_CHARACTERS:,} characters. "
            "Write one record to a line."
        )


def _chunk(layout: ColumnRoles, rows: list[Any], places: Sequence[int], cut: int | None) -> Chunk:
    open_end = cut in places[-1:] and len(layout.names) - 1 in layout.essential
    return Chunk(layout, dict(enumerate(zip(*rows, strict=True))), places, "line", open_end)


def _csv_chunks(blocks: Iterable[str], source: Source) -> Iterator[Chunk]:
    count, size, cut = 0, 1, None  # `cut` is the number of a last line without a line end.

    def lines_of(block: str) -> list[str]:
        nonlocal count, size, cut
        lines = io.StringIO(block.replace("\ufeff", ""), newline="").readlines()
        count += len(lines)
        size = min(len(lines) + 1, _CHUNK)  # Long rows come few at a time.
        cut = count if lines and lines[-1][-1] not in "\r\n" else None
        return lines

    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    lines = itertools.chain.from_iterable(map(lines_of, blocks))
    top = list(itertools.islice(lines, _HEADER_LINES))
    skipped, delimiter, layout = _find_header(top, source)
    source.left_out["above the header"] += sum(bool(line.strip()) for line in top[: skipped - 1])
    lines, line = itertools.chain(top[skipped:], lines), skipped
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        while rows := list(itertools.islice(reader, size)):
            span = range(line + 1, skipped + reader.line_num + 1)
            if len(span) == len(rows) and _are_plain(rows, layout):
                line = span[-1]
                yield _chunk(layout, rows, span, cut)
                continue
            kept, places = list[list[str]](), list[int]()
            for cells in rows:
                text = delimiter.join(cells)
                line += len(re.split(r"\r\n?|\n", text)) if cells else 1
                if not "".join(cells).strip():
                    continue
                names = [cell.strip() for cell in (cells[0].removeprefix("# "), *cells[1:])]
                summary = cells[0] in SUMMARIES and 0 not in layout.identity
                comment = text.startswith("#" if len(cells) < len(layout.names) else "# ")
                if set(layout.names) - {""} <= set(names):  # Logs were joined, in any column order.
                    yield _chunk(layout, kept, places, None)
                    layout, kept, places = find_roles(names, source), [], []
                    source.left_out["a repeated header"] += 1
                elif summary or comment:
                    source.left_out["a remark or a summary"] += 1
                else:
                    where = f"{source.path}, line {line}"
                    kept.append(_fitted(cells, layout, delimiter, where, line == cut))
                    places.append(line)
            yield _chunk(layout, kept, places, cut)
    except csv.Error as error:
        where = f"{source.path}, line {skipped + reader.line_num}"
        raise FormatError(f"{where}: the log is cut off or has a stray quote ({error})") from None


def _are_plain(rows: list[list[str]], layout: ColumnRoles) -> bool:
    """Whether all have the header's width, and none can be blank, a header, a comment or a summary."""
    if {*map(len, rows)} != {len(layout.names)}:
        return False
    firsts = {*map(operator.itemgetter(0), rows)}
    unusual = {*map(str.strip, firsts)} & {"", *SUMMARIES, *layout.names}
    return not unusual and not any(first[0] == "#" for first in firsts)


def _find_header(top: list[str], source: Source) -> tuple[int, str, ColumnRoles]:
    """The line's number, delimiter and layout that give a meaning to the most columns."""
    path, reading = source.path, source.reading
    chosen = ",".join(reading.task_column + reading.goal_column).lower()
    stems = "|".join(["task", "goal", "target", *re.findall(r"[^\W_]{1,3}", chosen)])
    lines = [(n, line.strip("\r\n").removeprefix("# ")) for n, line in enumerate(top, 1)]
    lines = [(number, text) for number, text in lines if text.strip()]
    if not lines:
        raise FormatError(f"the log {path} is empty: it has no rows of data")
    found = []
    for number, text in [line for line in lines if re.search(stems, line[1].lower())] or lines[:3]:
        for delimiter in [delimiter for delimiter in ",;\t" if delimiter in text] or ["\x1f"]:
            with contextlib.suppress(csv.Error):
                cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
                layout = find_roles([cell.strip() for cell in cells], source)
                words = sum(any(map(str.isalpha, name)) for name in layout.names)
                merit = layout.usable, len(layout.used), words, -number
                found.append((merit, number, delimiter, layout))
    if not found:
        raise FormatError(f"the log {path} has no header row that names its columns")
    _, number, delimiter, layout = max(found, key=operator.itemgetter(0))
    if not layout.usable:
        raise layout.make_error(path)
    return number, delimiter, layout


def _fitted(
    cells: list[str], layout: ColumnRoles, delimiter: str, where: str, cut: bool
) -> list[str]:
    """A row with as many cells as the header. Only empty or unused ones may be extra or missing."""
    width = len(layout.names)
    if "".join(cells[width:]).strip():
        raise FormatError(
            f"{where} has {len(cells)} cells, but the header has {width}. "
            f"Cells that contain {delimiter!r}, such as decimal commas or lists, need quotes."
        )
    if len(cells) < (width if cut else 1 + max(layout.essential)):
        cause = ": the log is cut off. Remove that last line" if cut else f": {cells!r:.80}"
        raise FormatError(f"{where} has {len(cells)} of the header's {width} cells{cause}")
    return (cells + [""] * width)[:width]


def _json_chunks(blocks: Iterator[str], source: Source) -> Iterator[Chunk]:
    return record_chunks(_objects(blocks, source.path), source, "line")


def record_chunks(
    records: Iterable[tuple[int, dict[str, Any]]], source: Source, unit: str
) -> Iterator[Chunk]:
    """A row for each record that shows a task, wherever lists of records nest.

    Args:
        records: each one's place, and its `flat_fields`.
    """
    layout_of = functools.lru_cache(256)(functools.partial(find_roles, source=source))
    unusable: ColumnRoles | None = None
    source.typed = True

    def rows_of(line: int, fields: dict[str, Any]) -> Iterator[tuple[ColumnRoles, int, list[str]]]:
        nonlocal unusable
        layout = layout_of(tuple(fields))
        if children := [each for each in _children(fields) if takes_over(each, layout)]:
            shared = {key: value for key, value in fields.items() if type(value) is not list}
            for child in children:
                yield from rows_of(line, shared | child)
        elif layout.usable or layout.roles["nested task"]:
            yield layout, line, [_cell(fields, layout.names[column]) for column in layout.used]
        elif layout.essential and len(layout.roles["where"]) < len(source.reading.where):
            raise layout.make_error(f"{source.path}, at {unit} {line},")
        else:
            source.left_out[NO_TASK] += 1
            unusable = max(unusable or layout, layout, key=lambda each: len(each.names))

    def takes_over(child: dict[str, Any], parent: ColumnRoles) -> bool:
        own, has_id = layout_of(tuple(child)), not set(parent.short).isdisjoint(columns.TASK_IDS)
        deeper = any(takes_over(each, parent) for each in _children(child))
        return deeper or bool(own.roles["task"] or (own.roles["goal"] and not has_id))

    rows = (row for line, fields in records for row in rows_of(line, fields))
    found = False
    for layout, alike in itertools.groupby(rows, operator.itemgetter(0)):
        while part := list(itertools.islice(alike, _CHUNK)):
            found = True
            _, lines, cells = zip(*part, strict=True)
            by_column = zip(layout.used, zip(*cells, strict=True), strict=True)
            yield Chunk(layout, dict(by_column), lines, unit)
    if unusable and not found:
        raise unusable.make_error(source.path)


def _objects(blocks: Iterator[str], path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """The objects of a file or of its outer arrays, one by one, and the line of each."""
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).raw_decode
    line, text, seen, at = 1, "", 0, 0
    while (at := _skip(text, at)) < len(text) or (block := next(blocks, "")):
        line += text.count("\n", seen, at) or text.count("\r", seen, at)
        seen = at
        if at == len(text):
            text, seen, at = block, 0, 0
            continue
        try:
            parsed, at = decode(text, at)
            fields = flat_fields(parsed)
        except json.JSONDecodeError as error:
            if re.search(r"[\r\n]", rest := text[error.pos :]) and rest.strip():
                cause = f"does not begin a whole JSON object ({error.msg})"
                raise FormatError(f"{path}, line {line} {cause}.") from None
            # An object goes on in the next block. If that is not enough, it is the whole file.
            parts, size = [text[at:]], len(text) - at
            for more in blocks if size > _BLOCK else itertools.islice(blocks, 1):
                parts.append(more)
                _check_length(size := size + len(more), path)
            if len(parts) == 1:
                raise FormatError(f"{path}, line {line} is cut off: remove it.") from None
            text, seen, at = "".join(parts), 0, 0
        except (RecursionError, AttributeError):
            raise FormatError(f"{path}, line {line} is not a JSON object.") from None
        else:
            yield line, fields


def _skip(text: str, at: int) -> int:
    between = _BETWEEN_OBJECTS.match(text, at)
    return between.end() if between else at


def flat_fields(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A record's values, with those of nested records under names such as `info.task_id`."""
    fields: dict[str, Any] = {}
    for key, value in record.items():
        if type(value) is dict:
            fields |= flat_fields(value, f"{prefix}{key}.")
        else:
            fields[prefix + key] = value
    return fields


def _children(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, value in fields.items():
        if type(value) is list and value and type(value[0]) is not str and not SETTINGS.search(key):
            for each in value:
                if type(each) is dict:
                    yield {"parent key": key} | flat_fields(each)
                elif type(each) is list:
                    yield from _children({key: each})


def _cell(fields: dict[str, Any], key: str) -> str:
    """A value as text. Gymnasium's mask `_key` says which slots of a list have one."""
    if type(value := fields[key]) is not list:
        return "" if value is None else str(value)
    parent, dot, name = key.rpartition(".")
    mask = fields.get(f"{parent}{dot}_{name}")
    if type(mask) is list and len(mask) == len(value):
        absent = [None] if any(type(each) is list for each in value) else None
        value = [absent if m in (False, "0") else v for v, m in zip(value, mask, strict=True)]
    return str(value)


def npz_chunks(npz: Npz, source: Source) -> Generator[Chunk]:
    """A row for each entry, in row-major order. A goal array's last axis holds the coordinates."""
    path = source.path
    if not npz.names:
        raise FormatError(f"{path} is a workbook or zip file without arrays. Save the log as CSV.")
    if not (layout := find_roles(npz.names, source)).usable:
        raise layout.make_error(path)
    task, goal = layout.roles["task"], layout.roles["goal"]
    arrays = {column: npz.mapped(npz.names[column]) for column in layout.used}
    listed = ", ".join(f"{npz.names[c]!r} {arrays[c].dtype} {arrays[c].shape}" for c in task + goal)
    if any(arrays[column].dtype.kind not in "iufUS" for column in task + goal):
        raise FormatError(f"the arrays of {path} hold neither numbers nor text: {listed}")
    if not all(arrays[column].nbytes for column in task + goal):
        raise FormatError(f"the log {path} is empty: {listed}")
    shapes, vector = {column: array.shape for column, array in arrays.items()}, goal
    for column in task:
        one_hot = arrays[column].dtype.kind in "iuf" and set(arrays[column].flat[:1000]) == {0, 1}
        if (layout.vague and arrays[column].dtype.kind == "f") or (one_hot and not goal):
            vector = goal or task
        elif arrays[column].dtype == np.int32 and shapes[column][-1:] == (2,):
            if not source.reading.task_column and may_be_halves(arrays[column]):
                raise FormatError(f"{path}: {IN_HALVES}.")
        elif arrays[column].dtype == np.float16:
            raise FormatError(f"a float16 cannot hold the task ids of {path}: {listed}")
    if len(vector) == 1 and arrays[vector[0]].dtype.kind not in "US":
        rank = len(shapes[task[0]]) if task and goal else 1
        shapes[vector[0]] = shapes[vector[0]][: max(rank, len(shapes[vector[0]]) - 1)]
    lead = max((shapes[column] for column in task + goal), key=len)
    fitting = [column for column, shape in shapes.items() if shape == lead[: len(shape)]]
    if not set(task + goal + layout.roles["where"]) <= set(fitting):
        raise FormatError(f"the arrays of {path} do not have the same rows: {listed}")
    if unfit := [npz.names[column] for column in layout.used if column not in fitting]:
        names = ["" if name in unfit else name for name in npz.names]
        layout = find_roles(names, source)
    widest = max(arrays[column].nbytes // max(math.prod(shapes[column]), 1) for column in fitting)
    size, total = max(1, 4 * _BLOCK // max(widest, 32)), math.prod(lead)
    del arrays
    for first in range(0, total, size):
        rows = range(first, min(first + size, total))
        index = np.unravel_index(rows, lead or (1,))
        cells = {
            c: _texts(npz.mapped(npz.names[c])[index[: len(shapes[c])]], len(rows), not shapes[c])
            for c in layout.used
        }
        yield Chunk(layout, cells, rows, "row")


def _texts(values: Any, count: int, constant: bool) -> Sequence[str]:
    """Each of `values` `(count, ...)` as text. A vector is marked as an array's, and so is one goal."""
    values = np.broadcast_to(values, (count, *np.shape(values))) if constant else values
    if values.dtype.kind == "S":
        return [text.decode(errors="backslashreplace") for text in values.tolist()]
    return [f"array({v})" if type(v) is list else f"{v}" for v in values.tolist()]
