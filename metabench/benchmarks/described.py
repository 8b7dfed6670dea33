"""Benchmarks that YAML describes: a custom one in full, or any other by its name."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metabench._util import arguments, files, yaml_files
from metabench._util.yaml_files import Node
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.drawing import MEMBER_KEYS, as_member, split_physics
from metabench.benchmarks.suites import MANY_FAMILIES, ONE_FAMILY, load
from metabench.errors import ConfigError
from metabench.tasks.distributions import Distribution, read_distribution
from metabench.tasks.registry import find_family, has_option
from metabench.tasks.task import Task

FORMAT = 1
KIND = "benchmark file"

_STANDARD_OPTIONS = (
    "seed",
    "random_init",
    "horizon",
    "tasks_per_family",
    "shift",
    "physics",
    "vary",
)
_CUSTOM_OPTIONS = (*_STANDARD_OPTIONS, "goal_visible")


def read_file(path: files.PathLike, options: Mapping[str, Any]) -> Benchmark:
    """The custom benchmark in a file, with `options` in place of the file's own."""
    root = yaml_files.read(path, KIND)
    if root.has("benchmark"):
        raise root.error(
            "this is an experiment file, not a benchmark: open it with mb.parse_config, "
            "`metabench collect` or `metabench config show`"
        )
    for option in options:
        arguments.one_of("an option of a custom benchmark", option, _CUSTOM_OPTIONS)
    return _custom(root, Path(path).stem, options)


def read_reference(node: Node) -> tuple[Benchmark, dict[str, Any]]:
    """An experiment's `benchmark:`, and a mapping that stands for it in a file in any folder."""
    if node.has("train"):
        return _custom(node, "custom", {}), node.plain(unquote=False)
    entries = node.mapping() if isinstance(node.value, dict) else {"name": node}
    if "name" not in entries:
        raise node.error("name is missing, such as ML1:reach or the path of a benchmark file")
    named = entries.pop("name")
    nested = entries.pop("options").mapping() if "options" in entries else {}
    for key, option in nested.items():
        if entries.setdefault(key, option) is not option:
            raise option.error(f"{key} is repeated: it is also at {entries[key].origin}")
    name = named.text()
    kind, _, subject = name.partition(":")
    known: tuple[str, ...] = _CUSTOM_OPTIONS
    if kind in ONE_FAMILY and subject:
        with named.blamed():
            known = (*_STANDARD_OPTIONS, *_family_options(subject, entries))
    elif kind in MANY_FAMILIES:
        known = (*_STANDARD_OPTIONS, "source")
    elif Path(name).suffix or os.path.isfile(named.path()):  # noqa: PTH113
        name = str(named.path())
    dataclasses.replace(node, value=entries).mapping(known)
    options = _settings(entries)
    with node.blamed():
        benchmark = load(name, **options)
    return benchmark, {"name": name, **_options(entries), "seed": benchmark.seed}


def _family_options(name: str, entries: Mapping[str, Node]) -> Mapping[str, Any]:
    try:
        return find_family(name).options
    except ConfigError:  # It may have an option without a default.
        shared = {"physics", "vary"} if has_option(name, "vary") else {"physics"}
        own = {k: n for k, n in entries.items() if k in shared or k not in _STANDARD_OPTIONS}
        return find_family(name, split_physics(name, _options(own))[1]).options


def _custom(node: Node, name: str, options: Mapping[str, Any]) -> Benchmark:
    node.check_format(KIND, FORMAT)
    entries = node.mapping(("format", "name", *_CUSTOM_OPTIONS, "train", "test"))
    entries.pop("format", None)
    if "train" not in entries:
        raise node.error("train is missing: a list of families, such as [reach, push]")
    train, test = (_side(entries.pop(split, None)) for split in ("train", "test"))
    if "name" in entries:
        name = entries.pop("name").text()
    settings = {**_settings(entries), **options}
    with node.blamed():
        return Benchmark.from_families(train, test, name=name, **settings)


def _options(entries: Mapping[str, Node]) -> dict[str, Any]:
    return {key: node.count() for key, node in entries.items()}


def _settings(entries: Mapping[str, Node]) -> dict[str, Any]:
    """Like `_options`, with the distributions of a mapping under "physics"."""
    settings = _options(entries)
    if isinstance(settings.get("physics"), dict):
        settings["physics"] = read_distributions(entries["physics"])
    return settings


def _side(node: Node | None) -> list[Any]:
    return [] if node is None or node.value is None else [_member(n) for n in node.sequence()]


def _member(node: Node) -> Any:
    """A family's name, a mapping like those of `from_families`, or one task with its `params`."""
    if not isinstance(node.value, dict):
        entry: dict[str, Any] = {"family": node.text()}
    else:
        entries = node.mapping(
            ("family", "options", "params") if node.has("params") else MEMBER_KEYS
        )
        entry = _settings(entries)
        if "options" in entries:
            entry["options"] = _options(entries["options"].mapping())
        if "task_space" in entries:
            entry["task_space"] = read_distributions(entries["task_space"])
    with node.blamed():
        if "params" in entry and "family" in entry:
            return Task(**entry)
        return as_member({key: value for key, value in entry.items() if key != "params"})


def read_distributions(node: Node) -> dict[str, Distribution]:
    """The distribution of each task parameter in a mapping."""
    return {name: _distribution(each) for name, each in node.mapping().items()}


def _distribution(node: Node) -> Distribution:
    if node.has("curriculum"):
        raise node.error("a task is drawn once, so only environment_parameters takes a curriculum")
    distribution, seed, _ = read_distribution(node)
    if seed is not None:
        raise node.error("a task space takes no seed of its own: the benchmark's picks the tasks")
    return distribution
