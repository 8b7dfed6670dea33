"""How the `info` dicts of single and vector environments fill the table of steps."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metabench.errors import ConfigError
from metabench.verification.goals import Goal
from metabench.verification.steps import Name, Record, Steps, as_name

_KEYS = ("task_id", "goal", "start_id", "step")
Row = tuple[int, Any, Any, Any, Any]
"""A slot's number, and its value or None for each of `_KEYS`."""


def info_steps(info: Any, sent: Sequence[int], source: str) -> Steps:
    """The steps of an info, or of a list with one per slot. `sent` has an id per group of slots."""
    size, rows = _rows(info)
    if sent and size % len(sent):
        raise ConfigError(
            f"{len(sent)} tasks cannot have been sent to {size} slots: give one task, one "
            "per slot, or one per equal group of slots"
        )
    slots, records, counters = [], [], []
    for slot, task, goal, start, step in rows:
        shown = _name(task), _numbers(goal), _name(start)
        if shown[0] is not None or shown[1]:
            slots.append((None, slot))
            records.append(_record(*shown, sent[slot * len(sent) // size] if sent else None))
            counters.append(step if isinstance(step, int) else math.nan)

    def where(row: int) -> str:
        return f"{source}, slot {slots[row][1]}" if size > 1 else source

    return Steps(records, slots, counters, itertools.repeat(False), where)


def names_under(key: str, info: Any) -> Iterator[str]:
    """The names that the entry `key` holds: the keys of a dict, or else its values."""
    for part in [info] if isinstance(info, Mapping) else info:
        value = _listed(part.get(key, []))
        names = value if isinstance(value, Mapping | list) else [value]
        yield from (name for name in names if isinstance(name, str) and not name.startswith("_"))


@functools.lru_cache(maxsize=4096)
def _record(
    task: Name | None, goal: tuple[float, ...], start: Name | None, sent: int | None
) -> Record:
    return Record(task, Goal.rounded(goal) if goal else None, start, sent)


def _rows(info: Any) -> tuple[int, list[Row]]:
    """The number of slots, and their rows. A finished episode's comes before its successor's."""
    if not isinstance(info, Mapping):
        return len(info), [row for slot, part in enumerate(info) for row in _single(slot, part)]
    slots = _slot_count(info)
    if slots is None:
        return 1, _single(0, info)
    final = info.get("final_info")
    ended = info.get("_final_info", [True] * slots)
    if isinstance(final, Mapping):
        rows = [row for row in _vector(slots, final) if ended[row[0]]]
    else:
        parts = enumerate(() if final is None else final)
        rows = [row for slot, part in parts if part and ended[slot] for row in _single(slot, part)]
    return slots, rows + _vector(slots, info)


def _slot_count(info: Mapping[str, Any]) -> int | None:
    """None for a single environment's info."""
    for key in (*_KEYS, "final_info"):
        if f"_{key}" in info:
            return len(info[f"_{key}"])
    for key, rank in (("task_id", 0), ("step", 0), ("goal", 1)):
        if info.get(key) is not None:
            return len(info[key]) if np.ndim(info[key]) > rank else None
    return None


def _single(slot: int, info: Mapping[str, Any]) -> list[Row]:
    final = info.get("final_info")
    task, goal, start, step = (_listed(info.get(key)) for key in _KEYS)
    earlier = _single(slot, final) if isinstance(final, Mapping) else []
    return [*earlier, (slot, task, goal, start, step)]


def _vector(slots: int, info: Mapping[str, Any]) -> list[Row]:
    columns = []
    for key in _KEYS:
        values = _listed(info.get(key, [None] * slots))
        if not isinstance(values, Sequence) or len(values) != slots:
            raise ConfigError(f"info[{key!r}] must have one entry for each of the {slots} slots")
        if (mask := info.get(f"_{key}")) is not None and not np.all(mask):
            values = [value if there else None for value, there in zip(values, mask, strict=True)]
        columns.append(values)
    return list(zip(range(slots), *columns, strict=True))


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _name(value: Any) -> Name | None:
    if value is None or type(value) is int:
        return value
    if isinstance(value, str):
        return as_name(str(value))
    if isinstance(value, numbers.Real) and float(value).is_integer():
        return int(float(value))
    raise ConfigError(f"an id in an info must be a whole number or a string, got {value!r}")


def _numbers(goal: Any) -> tuple[float, ...]:
    if type(goal) is list and goal and type(goal[0]) is float:
        return tuple(goal)
    try:
        return () if goal is None else tuple(np.asarray(goal, float).ravel().tolist())
    except (TypeError, ValueError):
        raise ConfigError(f"info['goal'] must hold numbers, got {goal!r}") from None
