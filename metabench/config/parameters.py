"""Finding the parameters in a file of Unity ML-Agents, wherever its releases have put them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from metabench import arguments, files, yaml_files
from metabench.config.lessons import Entry, read_old_curriculum, read_parameter
from metabench.config.schema import Document
from metabench.draws.curricula import Curriculum
from metabench.draws.named import SAMPLER_KEYS
from metabench.yaml_nodes import Node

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


def read_section(node: Node) -> dict[str, Entry]:
    """A mapping of names to parameters, or the name of a file that holds some."""
    if names_a_file(node):
        with node.blamed():
            return _read_file(node.path(), follow=False)[0]
    return dict(_listed(node))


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
        found = read_old_curriculum(Path(path).stem, root)
    else:
        found = _each_once(_top_level(root, rest, unknown, follow))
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
                yield from read_old_curriculum(behavior, curriculum).items()
        elif key in _SECTIONS:
            yield from read_section(node).items() if follow else _listed(node)
        elif key in _OTHER_KEYS:
            rest[key] = node.plain(unquote=False)
            if key == "behaviors" and node.value is not None:
                for behavior, settings in node.mapping().items():
                    if settings.has("curriculum") and rest[key][behavior].pop("curriculum"):
                        old = settings.mapping()["curriculum"]
                        yield from read_old_curriculum(behavior, old).items()
        elif node.has(*_SIGNS_OF_AN_OLD_CURRICULUM):
            yield from read_old_curriculum(key, node).items()
        elif node.has(*_SIGNS_OF_A_PARAMETER) or lists_parameters:
            yield key, read_parameter(key, node)
        else:
            unknown[key] = node


def _listed(section: Node) -> Iterator[tuple[str, Entry]]:
    for name, node in _without_interval(section).items():
        yield name, read_parameter(name, node)


def _without_interval(section: Node) -> dict[str, Node]:
    entries = section.mapping()
    for key in _INTERVALS:
        if node := entries.pop(key, None):
            reason = "ignored, because values are drawn at every episode start"
            warnings.warn(str(node.error(reason)), stacklevel=2)
    return entries


def _each_once(entries: Iterable[tuple[str, Entry]]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for name, entry in entries:
        if (first := found.setdefault(name, entry)) is not entry:
            raise entry.node.error(f"{name!r} is defined twice: it is also at {first.node.origin}")
    return found
