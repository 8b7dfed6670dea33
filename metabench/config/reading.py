"""Overriding and checking an experiment file, so that every mistake shows before a worker starts."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from metabench._util import arguments, files, yaml_files
from metabench._util.yaml_files import Node
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.loading import read_reference
from metabench.config import parameters
from metabench.config.parameters import CURRENT, Entry
from metabench.config.schema import FORMAT, Document, Learner, validated
from metabench.errors import ConfigError
from metabench.evaluation.evaluating import check_whole_episodes
from metabench.runtime.randomization import Randomization
from metabench.runtime.slots import count_decisions
from metabench.runtime.wrapping import WrapperStack
from metabench.tasks.curricula import Curriculum, Lesson
from metabench.tasks.task_set import TaskSet
from metabench.wrappers.names import as_wrappers

KIND = "experiment file"


@dataclass(frozen=True)
class Resolved:
    """What an experiment file says.

    Attributes:
        settings: every key with its value, as plain data that reads back the same from any folder.
        seed_was_drawn: whether the file has `seed: null`.
    """

    source: str
    settings: dict[str, Any]
    benchmark: Benchmark
    randomize: dict[str, Curriculum]
    evaluation_randomize: dict[str, Curriculum]
    seed_was_drawn: bool


def resolve(
    path: files.PathLike,
    overrides: Sequence[str],
    check_learner: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Resolved:
    """Read a file, apply the overrides, and check the result.

    Args:
        check_learner: checks the `learner` section, and returns it with its defaults.
    """
    root = yaml_files.read(path, KIND)
    root.check_format(KIND, FORMAT)
    root = _override(root, overrides, f"{path}")
    root.check_format(KIND, FORMAT)
    document, nodes = validated(root), _given(root)
    benchmark, reference = read_reference(root.mapping()["benchmark"])
    train, test = benchmark.train_tasks, benchmark.test_tasks or benchmark.train_tasks
    found = _parameters(nodes.get(CURRENT), train)
    _check_sampling(document, _given(nodes.get("sampler")), found)

    evaluation_nodes = _given(nodes.get("evaluation"))
    _check_action_repeat(_given(nodes.get("sampler")), document.sampler.action_repeat, train)
    _check_action_repeat(evaluation_nodes, document.evaluation.action_repeat, test)
    evaluation_found = _parameters(evaluation_nodes.get("randomize"), test)
    evaluation = document.evaluation.model_dump(
        exclude={"wrappers", "randomize"}, exclude_none=True
    )
    wrappers = _wrappers(nodes.get("wrappers"), train)
    if own := evaluation_nodes.get("wrappers"):
        evaluation["wrappers"] = _wrappers(own, test)
        _check_evaluation_wrappers(own, evaluation["wrappers"], wrappers)
    if evaluation_found:
        evaluation["randomize"] = parameters.forms_of(evaluation_found)

    sampler = document.sampler.model_dump()
    if sampler["action_repeat"] == 1:  # A file that does without it keeps the settings it had.
        del sampler["action_repeat"]

    learner = document.learner.model_dump(exclude_unset=True)
    name_first = {key: learner[key] for key in sorted(learner, key="name".__ne__)}
    settings = {
        "format": FORMAT,
        "benchmark": reference,
        "seed": arguments.seed_or_entropy(document.seed),
        "sampler": sampler,
        "wrappers": wrappers,
        CURRENT: parameters.forms_of(found),
        "learner": nodes.get("learner", root).checked(check_learner, name_first),
        "evaluation": evaluation,
    }
    if document.validation.model_fields_set:
        settings["validation"] = document.validation.model_dump()
    randomized = parameters.curricula_of(found), parameters.curricula_of(evaluation_found)
    return Resolved(f"{path}", settings, benchmark, *randomized, document.seed is None)


def _check_evaluation_wrappers(node: Node, chosen: list[Any], trained: list[Any]) -> None:
    learned = {type(wrapper) for wrapper in as_wrappers(trained)}
    for item, wrapper in zip(node.sequence(), as_wrappers(chosen), strict=True):
        with item.blamed():
            check_whole_episodes([wrapper])
        if wrapper.state_dict() and type(wrapper) not in learned:
            raise item.error(f"{wrapper!r} would have no statistics: add it to `wrappers` too")


def _check_action_repeat(nodes: Mapping[str, Node], repeat: int | None, tasks: TaskSet) -> None:
    if repeat and "action_repeat" in nodes:
        with nodes["action_repeat"].blamed():
            count_decisions(tasks, repeat)


def _given(section: Node | None) -> dict[str, Node]:
    """A section's entries, without those that were left empty."""
    entries = section.mapping() if section else {}
    return {key: node for key, node in entries.items() if node.value is not None}


def _parameters(section: Node | None, tasks: TaskSet) -> dict[str, Entry]:
    found = parameters.read_section(section) if section else {}
    for name, entry in found.items():

        def check(lessons: list[Lesson], name: str = name) -> None:
            Randomization({name: Curriculum(lessons) if lessons else 1.0}, tasks)

        lessons = replace(entry.node, value=entry.values) if entry.values else entry.node
        lessons.checked(check, list(entry.curriculum.lessons))
    return found


def _wrappers(section: Node | None, tasks: TaskSet) -> list[Any]:
    if section is None:
        return []
    chosen = [node.plain() for node in section.sequence()]
    section.checked(lambda given: WrapperStack(as_wrappers(given), tasks, 0, online=False), chosen)
    return chosen


def _check_sampling(
    document: Document, nodes: Mapping[str, Node], found: Mapping[str, Entry]
) -> None:
    sampler, budget = document.sampler, document.learner.total_steps
    if sampler.backend == "ray" and not sampler.workers:
        raise nodes["backend"].error("ray needs sampler.workers of 1 or more")
    if sampler.backend != "ray" and sampler.address is not None:
        raise nodes["address"].error("this names a Ray cluster, so it needs `backend: ray`")
    if sampler.workers > max(sampler.meta_batch_size, sampler.num_envs or 0):
        raise nodes["workers"].error(
            f"{sampler.workers} workers are more than the {sampler.meta_batch_size} tasks of a "
            "meta-batch, whose environments stay together"
        )
    if budget and sampler.total_steps not in (None, budget):
        raise nodes["total_steps"].error(
            f"learner.total_steps is {budget}, and a run has one step budget. Keep only that one."
        )
    for entry in found.values():
        if "progress" in entry.curriculum.measures and not (budget or sampler.total_steps):
            raise entry.node.error(
                "this curriculum advances by progress, so it needs the run's step budget: set "
                "learner.total_steps or, without a learner, sampler.total_steps"
            )


def _override(root: Node, overrides: Sequence[str], source: str) -> Node:
    """`root` with the overrides applied in order. Validation then finds the keys that don't exist."""
    if not isinstance(overrides, list | tuple) or not all(isinstance(o, str) for o in overrides):
        raise ConfigError(
            f"overrides must be a list such as ['sampler.workers=2'], got {overrides!r:.200}"
        )
    seen: set[str] = set()
    for override in overrides:
        origin = f"{source}, override {override!r:.200}"
        name, equals, text = (part.strip() for part in override.partition("="))
        path = _steps(name.removeprefix("+"))
        if not equals or not all(path):
            fault = "the name is incomplete" if equals else "the = is missing"
            raise ConfigError(f"{origin}: {fault}. Write NAME=VALUE, as in sampler.workers=2.")
        if len(path) > yaml_files.MAX_DEPTH:
            raise ConfigError(f"{origin}: the name has more than {yaml_files.MAX_DEPTH} parts")
        if (dotted := ".".join(path)) in seen:
            raise ConfigError(f"{origin}: {dotted} is repeated: an earlier override sets it too")
        seen.add(dotted)
        # No schema would catch a typing error among the learner's options.
        must_exist = path[0] == "learner" and not name.startswith("+")
        root = _assign(root, path, yaml_files.parse(text, origin), must_exist)
    return root


def _steps(name: str) -> list[str]:
    """The keys of a dotted name, among which a wrapper's `package.module:Class` is one."""
    if found := re.fullmatch(r"((?:evaluation\.)?wrappers\.\d+)\.([\w.]+:\w+)(\..*)?", name):
        return [*found[1].split("."), found[2], *(found[3] or "").split(".")[1:]]
    return name.split(".")


def _assign(node: Node, path: list[str], value: Node, must_exist: bool) -> Node:
    """A copy of `node` that holds `value` at `path`. Aliases of what it replaces stay as they were."""
    if not path:
        return value
    node, key = _expand_shorthand(node), path[0]
    here = replace(value, name=f"{node.name}.{key}" if node.name else key)
    if isinstance(node.value, list):
        items = dict(zip(map(str, range(len(node.value))), node.sequence(), strict=True))
        if key not in items:
            raise here.error(f"{node.name} is a list of {len(items)} items, numbered from 0")
        items[key] = _assign(items[key], path[1:], value, must_exist)
        return replace(node, value=list(items.values()))
    if not isinstance(node.value, dict | None):
        raise here.error(f"{node.name} is {node.shown()}, which has no keys. Override it whole.")
    entries = {} if node.value is None else node.mapping()
    known = [*entries, *(Learner.model_fields if node.name == "learner" else ())]
    if must_exist and node.name and key not in known:
        raise here.error(
            f"the file has no such key.{arguments.did_you_mean(key, known)} To give the learner a new "
            "option, put + before the name."
        )
    inner = entries.get(key) or here.holding(None)
    return replace(node, value={**entries, key: _assign(inner, path[1:], value, must_exist)})


def _expand_shorthand(node: Node) -> Node:
    """The mapping that a shorthand stands for, so that an override can reach into it."""
    if not isinstance(node.value, str):
        return node
    if node.name == "benchmark":
        return replace(node, value={"name": node})
    if node.name.rpartition(".")[0] in ("wrappers", "evaluation.wrappers"):
        return node.holding({node.value: None})
    if node.name == CURRENT and parameters.names_a_file(node):
        return node.holding(parameters.forms_of(parameters.read_section(node)))
    return node
