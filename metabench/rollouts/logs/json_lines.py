"""The rows of a JSON Lines log, whose objects may nest and may hold a step of many slots."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from typing import Any

from metabench.errors import FormatError
from metabench.rollouts.logs.columns import Chosen, Layout, find_layout
from metabench.rollouts.logs.tables import REMARKS, Row


def json_rows(lines: Iterator[str], chosen: Chosen, path: str) -> Iterator[Row]:
    """A row for each object that shows a task. Others, such as the settings, are passed by."""
    # Numbers stay text, because their digits tell the precision.
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode
    layout_of = functools.lru_cache(256)(lambda names: find_layout(names, chosen, path))
    widest: Layout | None = None
    found = False
    for number, text, ended in _documents(lines):
        try:
            parsed = decode(text)
            records = [
                dict(_leaves(part)) for part in (parsed if type(parsed) is list else [parsed])
            ]
        except (ValueError, RecursionError, AttributeError) as error:
            if not isinstance(error, json.JSONDecodeError):
                cause = "is not a JSON object"
            elif not ended:
                cause = "is cut off. Remove that last line"
            else:
                cause = f"does not begin a whole JSON object ({error.msg})"
            raise FormatError(f"{path}, line {number} {cause}.") from None
        for record in records:
            layout = layout_of(tuple(record))
            if layout.usable:
                found = True
                yield from _slots(record, layout, f"line {number}", path)
            elif widest is None or len(layout.names) > len(widest.names):
                widest = layout
    if widest and not found:
        raise widest.complaint(path)


def _documents(lines: Iterator[str]) -> Iterator[tuple[int, str, bool]]:
    """Each object's first line, its text, and whether a line end follows it.

    An indented array is taken apart, so that it streams like one object to a line.
    """
    for number, line in (numbered := enumerate(lines, 1)):
        text = line.strip().lstrip("\ufeff")
        if text in ("", "[", "]") or text.startswith(REMARKS):
            continue
        last = line
        if text == "{":
            parts, closing = [text], line[: line.index("{")].lstrip("\ufeff") + "}"
            for _, last in numbered:
                parts.append(last)
                if last.startswith(closing):
                    break
            text = "".join(parts).rstrip()
        yield number, text.removesuffix(","), last[-1] in "\r\n"


def _leaves(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if type(value) is dict:
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _slots(record: dict[str, Any], layout: Layout, where: str, path: str) -> Iterator[Row]:
    values = list(record.values())
    lead = values[(layout.task or layout.goal)[0]]
    many = type(lead) is list
    if many and (layout.vague_task or (not layout.task and len(layout.goal) == 1)):
        # A flat list is one goal, unless it is a list of whole numbers or names called "tasks".
        flat_goal = not layout.task or any("." in str(part) for part in lead)
        many = any(type(part) is list for part in lead) or not flat_goal
    if not many:
        cells = [_text(value) if c in layout.used else "" for c, value in enumerate(values)]
        yield Row(where, layout, cells)
        return
    columns = {}
    for column in layout.used:
        value = values[column]
        if type(value) is not list or len(value) != len(lead):
            if column in layout.goal:
                raise FormatError(f"{path}, {where}: the {len(lead)} slots do not each have a goal")
            value = [value] * len(lead)
        parent, dot, key = layout.names[column].rpartition(".")
        mask = record.get(f"{parent}{dot}_{key}")
        if type(mask) is list and len(mask) == len(lead):
            value = [
                v if there not in (False, "0") else None
                for v, there in zip(value, mask, strict=True)
            ]
        columns[column] = value
    for slot in range(len(lead)):
        cells = [_text(columns[c][slot]) if c in columns else "" for c in range(len(values))]
        yield Row(f"{where}, slot {slot}", layout, cells, slot)


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    return "" if value is None else str(value).replace("'", "")
