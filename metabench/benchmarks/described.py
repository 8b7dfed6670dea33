"""Custom benchmarks, which a YAML file describes in full."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from metabench._util import arguments, files, yaml_files
from metabench._util.nodes import Node
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.members import MEMBER_KEYS
from metabench.tasks.distributions import Distribution, read_distribution
from metabench.tasks.registry import find_family
from metabench.tasks.task import Task

FORMAT = 1
KIND = "benchmark file"

STANDARD_OPTIONS = (
    "seed",
    "random_init",
    "horizon",
    "tasks_per_family",
    "shift",
    "physics",
    "vary",
)
CUSTOM_OPTIONS = (*STANDARD_OPTIONS, "goal_visible")


def read_file(path: files.PathLike, options: Mapping[str, Any]) -> Benchmark:
    """The custom benchmark in a file, with `options` in place of the file's own."""
    root = yaml_files.read(path, KIND)
    if root.has("benchmark"):
        raise root.error(
            "this is an experiment file, not a benchmark: open it with mb.parse_config, "
            "`metabench collect` or `metabench config show`"
        )
    for option in options:
        arguments.one_of("an option of a custom benchmark", option, CUSTOM_OPTIONS)
    return read_custom(root, Path(path).stem, options)


def read_custom(node: Node, name: str, options: Mapping[str, Any]) -> Benchmark:
    node.check_format(KIND, FORMAT)
    entries = node.mapping(("format", "name", *CUSTOM_OPTIONS, "train", "test"))
    entries.pop("format", None)
    if "train" not in entries:
        raise node.error("train is missing: a list of families, such as [reach, push]")
    settings: dict[str, Any] = {side: _side(entries.pop(side, None)) for side in ("train", "test")}
    settings |= read_settings({key: each for key, each in entries.items() if key not in options})
    if "name" in entries:
        settings["name"] = entries["name"].text()
    defaults = {"train": [], "name": name}
    # The caller's options come last and have no line, so the file is not blamed for them.
    own = replace(node, value={k: each for k, each in node.value.items() if k not in options})
    return own.checked(
        lambda given: Benchmark.from_families(**defaults | given), {**settings, **options}
    )


def read_options(entries: Mapping[str, Node]) -> dict[str, Any]:
    return {key: node.count() for key, node in entries.items()}


def read_settings(entries: Mapping[str, Node]) -> dict[str, Any]:
    """Like `read_options`, with the distributions of a mapping under "physics"."""
    settings = read_options(entries)
    if isinstance(settings.get("physics"), dict):
        settings["physics"] = read_distributions(entries["physics"])
    return settings


def _side(node: Node | None) -> list[Any]:
    return [] if node is None or node.value is None else [_member(n) for n in node.sequence()]


def _member(node: Node) -> Any:
    """A family's name, a mapping like those of `from_families`, or one task with its `params`."""
    if not isinstance(node.value, dict):
        return node.text()
    entries = node.mapping(("family", "options", "params") if node.has("params") else MEMBER_KEYS)
    if "family" not in entries:
        raise node.error("this entry needs `family`, the name of one")
    # Errors are traced in this order, so each key follows those that it depends on.
    entry = read_settings({key: entries[key] for key in MEMBER_KEYS if key in entries})
    if "options" in entries:
        entry["options"] = read_options(entries["options"].mapping())
    if "task_space" in entries:
        entry["task_space"] = read_distributions(entries["task_space"])
    if "params" not in entries:
        return entry
    family = node.checked(lambda e: find_family(e.get("family"), e.get("options")), entry)
    given = read_options(entries["params"].mapping())
    params = {name: given[name] for name in family.task_space if name in given} | given
    return entries["params"].checked(lambda each: Task(params=each, **entry), params)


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
