"""Randomized parameters and their curricula, wherever ML-Agents' releases have put them in a file."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metabench._util import arguments, files, yaml_files
from metabench._util.nodes import Node
from metabench.config.schema import Document
from metabench.tasks.curricula import MEASURES, CompletionCriteria, Curriculum, Lesson
from metabench.tasks.distributions import SAMPLER_KEYS, read_distribution

UPGRADE_FORMAT = 1
KIND = "parameter file"
CURRENT = "environment_parameters"

_SECTIONS = (CURRENT, "parameter_randomization", "curriculum")
_OTHER_KEYS = (
    *("behaviors", "default_settings", "env_settings", "engine_settings", "checkpoint_settings"),
    *("torch_settings", "debug", *Document.model_fields),
)
"""The rest of an ML-Agents file, and of an experiment file."""
_INTERVALS = ("resampling-interval", "resampling_interval")
_SIGNS_OF_A_PARAMETER = (
    *SAMPLER_KEYS,
    *("curriculum", "min_value", "max_value", "mean", "st_dev", "intervals"),
)
_SIGNS_OF_AN_OLD_CURRICULUM = ("thresholds", "parameters", "measure")
_OLD_KEYS = ("measure", "thresholds", "min_lesson_length", "signal_smoothing", "parameters")
_LESSON_KEYS = ("name", "value", "completion_criteria")
_CRITERIA_KEYS = tuple(field.name for field in dataclasses.fields(CompletionCriteria))
_ML_AGENTS_ONLY = ("behavior", "require_reset")
"""Kept for `config upgrade`. Here there is one learner, and no episode spans two lessons."""


class Entry(NamedTuple):
    """A parameter's curriculum, its text in the current form, and where it was found.

    Attributes:
        values: where each lesson's value stands, if it has lessons.
    """

    curriculum: Curriculum
    form: Any
    node: Node
    values: Sequence[Node] = ()


def load_parameters(path: files.PathLike) -> dict[str, Curriculum]:
    """The randomized parameters of a YAML or JSON file, ready for `randomize=`.

    It reads every form that Unity ML-Agents has used, and experiment files. A parameter that has no
    curriculum becomes a curriculum of one lesson.
    """
    return curricula_of(_read_file(path)[0])


def upgrade(path: files.PathLike) -> str:
    """The text of a file with its parameters in the current form, and all other settings kept."""
    found, rest = _read_file(path)
    # ML-Agents refuses any key that it does not know, so the version is a comment.
    return f"# metabench config upgrade, format {UPGRADE_FORMAT}\n" + yaml_files.dump(
        {**rest, CURRENT: forms_of(found)}
    )


def read_section(node: Node, follow: bool = True) -> dict[str, Entry]:
    """A mapping of names to parameters or, if it may `follow` one, the name of a file of them."""
    if follow and names_a_file(node):
        with node.blamed():
            return _read_file(node.path(), follow=False)[0]
    return {name: _read_parameter(name, each) for name, each in _without_interval(node).items()}


def names_a_file(node: Node) -> bool:
    """Whether a section is given as the name of a file."""
    return isinstance(node.value, str) and node.value.lower().endswith((".yaml", ".yml", ".json"))


def curricula_of(found: Mapping[str, Entry]) -> dict[str, Curriculum]:
    return {name: entry.curriculum for name, entry in found.items()}


def forms_of(found: Mapping[str, Entry]) -> dict[str, Any]:
    return {name: entry.form for name, entry in found.items()}


def _read_file(
    path: files.PathLike, follow: bool = True
) -> tuple[dict[str, Entry], dict[str, Any]]:
    """A file's parameters, and its other settings. Only the first file may `follow` to a second."""
    root = yaml_files.read(path, KIND)
    rest: dict[str, Any] = {}
    unknown: dict[str, Node] = {}
    if root.has(*_SIGNS_OF_AN_OLD_CURRICULUM):  # Such a file was named after its behavior.
        found = _read_old_curriculum(Path(path).stem, root)
    else:
        found = {}
        for name, entry in _top_level(root, rest, unknown, follow):
            if name in found:
                first = found[name].node.origin
                raise entry.node.error(f"{name!r} is defined twice: it is also at {first}")
            found[name] = entry
    for key, node in unknown.items():
        raise node.error(
            f"{'' if found else 'no parameter was found, and '}{key!r} is neither a known section "
            f"nor a sampler with a sampler_type.{arguments.did_you_mean(key, _SECTIONS + _OTHER_KEYS)}"
        )
    if not found:
        raise root.error(
            f"no parameter was found. They belong under {CURRENT} or, in older files, under "
            "parameter_randomization or curriculum."
        )
    return found, rest


def _top_level(
    root: Node, rest: dict[str, Any], unknown: dict[str, Node], follow: bool
) -> Iterator[tuple[str, Entry]]:
    entries = _without_interval(root)
    lists_parameters = any(node.has(*SAMPLER_KEYS) for node in entries.values())
    for key, node in entries.items():
        if key in _SECTIONS and node.value is None:
            continue
        if key == "curriculum":
            for behavior, curriculum in node.mapping().items():
                yield from _read_old_curriculum(behavior, curriculum).items()
        elif key in _SECTIONS:
            yield from read_section(node, follow).items()
        elif key in _OTHER_KEYS:
            rest[key] = node.plain(unquote=False)
            if key == "behaviors" and node.value is not None:
                for behavior, settings in node.mapping().items():
                    if settings.has("curriculum") and rest[key][behavior].pop("curriculum"):
                        old = settings.mapping()["curriculum"]
                        yield from _read_old_curriculum(behavior, old).items()
        elif node.has(*_SIGNS_OF_AN_OLD_CURRICULUM):
            yield from _read_old_curriculum(key, node).items()
        elif node.has(*_SIGNS_OF_A_PARAMETER) or lists_parameters:
            yield key, _read_parameter(key, node)
        else:
            unknown[key] = node


def _without_interval(section: Node) -> dict[str, Node]:
    entries = section.mapping()
    for key in _INTERVALS:
        if node := entries.pop(key, None):
            reason = "ignored, because values are drawn at every episode start"
            warnings.warn(str(node.error(reason)), stacklevel=2)
    return entries


def _read_parameter(name: str, node: Node) -> Entry:
    """A number, a sampler, or `curriculum:` with a list of lessons."""
    if not node.has("curriculum"):
        value, seed, form = read_distribution(node)
        return Entry(Curriculum([Lesson(name, value, seed=seed)]), form, node)
    items = node.mapping(["curriculum"])["curriculum"].sequence()
    if not items:
        raise node.error("the curriculum has no lessons")
    return _entry(
        [_listed_lesson(item, number, item is items[-1]) for number, item in enumerate(items)], node
    )


def _read_old_curriculum(behavior: str, node: Node) -> dict[str, Entry]:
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


def _entry(lessons: list[tuple[Lesson, dict[str, Any], Node]], node: Node) -> Entry:
    read, forms, values = map(list, zip(*lessons, strict=True))
    return Entry(Curriculum(read), {"curriculum": forms}, node, values)


def _listed_lesson(node: Node, number: int, is_last: bool) -> tuple[Lesson, dict[str, Any], Node]:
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
) -> tuple[Lesson, dict[str, Any], Node]:
    distribution, seed, value_form = read_distribution(value)
    form: dict[str, Any] = {"name": name}
    criteria = None
    if ending is not None:
        criteria, form["completion_criteria"] = _criteria(ending)
    return Lesson(name, distribution, criteria, seed), {**form, "value": value_form}, value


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
