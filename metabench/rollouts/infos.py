"""Checking the `info` dicts of single and vector environments."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metabench.errors import ConfigError
from metabench.rollouts.goals import Goal
from metabench.rollouts.ledger import Ledger, Name, Sighting
from metabench.rollouts.steps import changed_task, wrong_task

_KEYS = ("task_id", "goal", "start_id", "step")
Row = tuple[int, Any, Any, Any, Any]
"""A slot's number, and its value or None for each of `_KEYS`."""


class InfoStream:
    """Follows each slot's episode from one `info` to the next.

    Attributes:
        count: the infos seen so far.
        change: the first change of task inside an episode.
        followed: whether any two infos were known to be of one episode.
        mixed: whether a slot's infos turned out to come from several environments, in which
            case `change` proves nothing.
    """

    def __init__(self) -> None:
        self.count = 0
        self.change: str | None = None
        self.followed = False
        self.mixed = False
        self._episodes: dict[int, tuple[int, Sighting, Sighting]] = {}

    def update(self, ledger: Ledger, info: Any, sent: Sequence[int], fixed_start: bool) -> None:
        """Check an info, or a list of one per slot. `sent` has an id per equal group of slots."""
        slots, rows = _rows(info)
        if sent and slots % len(sent):
            raise ConfigError(
                f"{len(sent)} tasks cannot have been sent to {slots} slots: give one task, one "
                "per slot, or one per equal group of slots"
            )
        sightings = [
            (slot, Sighting(_name(task), _goal(goal), _name(start) if fixed_start else None), step)
            for slot, task, goal, start, step in rows
        ]
        for slot, sighting, step in sightings:
            where = f"info {self.count}, slot {slot}" if slots > 1 else f"info {self.count}"
            opening = self._opening(slot, sighting, step)
            if opening is not sighting and sighting.same_task(opening) is False:
                self.change = self.change or changed_task(opening, sighting, where)
                if sighting.start == opening.start:
                    sighting = sighting._replace(start=None)
            if sent and sighting.task is not None:
                ledger.checked.add("assignment")
                wanted = sent[slot * len(sent) // slots]
                if wanted not in (sighting.task, opening.task):
                    ledger.breach("assignment", wrong_task(wanted, sighting.task, where))
            ledger.see(sighting, where)
        self.count += 1

    def _opening(self, slot: int, sighting: Sighting, step: Any) -> Sighting:
        """What the slot's episode began with, if every step since then was seen."""
        if not isinstance(step, int) or (sighting.task is None and sighting.goal is None):
            return sighting
        opening = sighting
        last_step, first, last = self._episodes.pop(slot, (-2, sighting, sighting))
        if step == last_step + 1:
            opening, self.followed = first, True
        elif step == last_step and step > 0:
            if sighting.same_task(last):
                opening = first
            elif first.same_task(last) is False:
                self.mixed = True
        elif step > 1:
            return sighting
        if sighting.goal is None or sighting.goal.finite:
            self._episodes[slot] = step, opening, sighting
        return opening

    def state(self) -> dict[str, Any]:
        """Plain data from which `restore` continues."""
        episodes = [
            [slot, step, first.plain(), last.plain()]
            for slot, (step, first, last) in self._episodes.items()
        ]
        flags = {name: getattr(self, name) for name in ("count", "change", "followed", "mixed")}
        return {**flags, "episodes": episodes}

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> InfoStream:
        """The reverse of `state`."""
        stream = cls()
        stream.count, stream.change = state["count"], state["change"]
        stream.followed, stream.mixed = state["followed"], state["mixed"]
        for slot, step, first, last in state["episodes"]:
            stream._episodes[slot] = step, Sighting.from_plain(first), Sighting.from_plain(last)
        return stream


def randomized_in(info: Any) -> Iterator[str]:
    """The names under `info["parameters"]`."""
    for part in [info] if isinstance(info, Mapping) else info:
        if isinstance(parameters := part.get("parameters"), Mapping):
            yield from (f"{name}" for name in parameters if not f"{name}".startswith("_"))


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
        return int(value) if value.isascii() and value.isdigit() else str(value)
    if isinstance(value, numbers.Real) and float(value).is_integer():
        return int(float(value))
    raise ConfigError(f"an id in an info must be a whole number or a string, got {value!r}")


def _goal(value: Any) -> Goal | None:
    if value is None:
        return None
    if type(value) is not list or not value or type(value[0]) is not float:
        try:
            value = np.asarray(value, float).ravel().tolist()
        except (TypeError, ValueError):
            raise ConfigError(f"info['goal'] must hold numbers, got {value!r}") from None
    return Goal(tuple(value)) if value else None
