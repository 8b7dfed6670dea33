"""Reading one parameter's distribution or curriculum, in ML-Agents' current and old forms."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from metabench import arguments
from metabench.draws.curricula import MEASURES, CompletionCriteria, Curriculum, Lesson
from metabench.draws.named import read_distribution
from metabench.yaml_nodes import Node

_OLD_KEYS = (
    "measure",
    "thresholds",
    "min_lesson_length",
    "signal_smoothing",
    "parameters",
)
_LESSON_KEYS = ("name", "value", "completion_criteria")
_CRITERIA_KEYS = tuple(field.name for field in dataclasses.fields(CompletionCriteria))
_ML_AGENTS_ONLY = ("behavior", "require_reset")
"""Kept for `config upgrade`. Here there is one learner, and no episode spans two lessons."""


class Entry(NamedTuple):
    """A parameter's curriculum, its text in the current form, and where it was found."""

    curriculum: Curriculum
    form: Any
    node: Node


def read_parameter(name: str, node: Node) -> Entry:
    """A number, a sampler, or `curriculum:` with a list of lessons."""
    if not node.has("curriculum"):
        value, seed, form = read_distribution(node)
        return Entry(Curriculum([Lesson(name, value, seed=seed)]), form, node)
    items = node.mapping(["curriculum"])["curriculum"].sequence()
    if not items:
        raise node.error("the curriculum has no lessons")
    return _entry(
        [_listed(item, number, item is items[-1]) for number, item in enumerate(items)], node
    )


def read_old_curriculum(behavior: str, node: Node) -> dict[str, Entry]:
    """`thresholds`, and for each of the `parameters` a list of values that is one longer."""
    entries = node.mapping(_OLD_KEYS)
    for key in ("thresholds", "parameters"):
        if key not in entries:
            raise node.error(f"a curriculum of the old form needs {key}")
    thresholds, parameters = entries.pop("thresholds").sequence(), entries.pop("parameters")
    shared = {**entries, "behavior": node.holding(behavior)}
    endings = [*({**shared, "threshold": threshold} for threshold in thresholds), None]
    found = {}
    for name, listed in parameters.mapping().items():
        if len(values := listed.sequence()) != len(endings):
            raise listed.error(
                f"{len(thresholds)} thresholds need {len(endings)} values, one for each lesson, "
                f"got {len(values)}"
            )
        lessons = [_lesson(f"Lesson{n}", value, endings[n]) for n, value in enumerate(values)]
        found[name] = _entry(lessons, listed)
    return found


def _entry(lessons: list[tuple[Lesson, dict[str, Any]]], node: Node) -> Entry:
    curriculum = Curriculum([lesson for lesson, _ in lessons])
    return Entry(curriculum, {"curriculum": [form for _, form in lessons]}, node)


def _listed(node: Node, number: int, is_last: bool) -> tuple[Lesson, dict[str, Any]]:
    label, node = _labelled(node)
    entries = node.mapping(_LESSON_KEYS)
    name = entries["name"].text() if "name" in entries else label or f"Lesson{number}"
    if "value" not in entries:
        raise node.error(f"the lesson {name!r} has no value")
    ending = entries.get("completion_criteria")
    if ending is None or ending.value is None:
        if not is_last:
            raise node.error(
                f"the lesson {name!r} has no completion_criteria, so those after it could never begin"
            )
        return _lesson(name, entries["value"], None)
    lesson = _lesson(name, entries["value"], ending.mapping((*_CRITERIA_KEYS, *_ML_AGENTS_ONLY)))
    if is_last:
        warnings.warn(str(ending.error("ignored, as the last lesson never ends")), stacklevel=2)
    return lesson


def _lesson(
    name: str, value: Node, ending: Mapping[str, Node] | None
) -> tuple[Lesson, dict[str, Any]]:
    distribution, seed, value_form = read_distribution(value)
    form: dict[str, Any] = {"name": name}
    criteria = None
    if ending is not None:
        criteria, form["completion_criteria"] = _criteria(ending)
    return Lesson(name, distribution, criteria, seed), {**form, "value": value_form}


def _labelled(node: Node) -> tuple[str | None, Node]:
    """Take the name out of `- Lesson0: {...}`, whose keys may also stand level with the name."""
    entries = node.mapping()
    label = next(iter(entries), None)
    if label is None or label in _LESSON_KEYS:
        return None, node
    body = entries.pop(label)
    if not entries and body.has(*_LESSON_KEYS):
        return label, body
    if body.value is None:
        return label, dataclasses.replace(node, value=entries)
    return None, node


def _criteria(entries: Mapping[str, Node]) -> tuple[CompletionCriteria, dict[str, Any]]:
    """Each key is applied by itself, so that an error has that key's line."""
    criteria = CompletionCriteria()
    for key in filter(entries.__contains__, _CRITERIA_KEYS):
        value = entries[key].count() if key == "min_lesson_length" else entries[key].plain()
        if key == "measure" and f"{value}".strip().lower() in MEASURES:
            value = value.strip().lower()
        with entries[key].blamed():
            criteria = dataclasses.replace(criteria, **{key: value})
    form = dataclasses.asdict(criteria)
    if "behavior" in entries:
        form["behavior"] = entries["behavior"].text()
    if reset := entries.get("require_reset"):
        with reset.blamed():
            form["require_reset"] = arguments.flag("require_reset", reset.plain())
    return criteria, form
