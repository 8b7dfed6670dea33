"""Overriding and checking an experiment file, so that every mistake shows before a worker starts."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pydantic

from metabench._util import arguments, files, references, yaml_files
from metabench._util.nodes import Node
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.loading import read_reference
from metabench.config import parameters
from metabench.config.parameters import CURRENT, Entry
from metabench.config.schema import FORMAT, Document, Learner, validated
from metabench.datasets.collecting import Collection
from metabench.envs.common import check_resample
from metabench.errors import ConfigError
from metabench.evaluation.evaluating import check_whole_episodes
from metabench.evaluation.options import (
    SAMPLER_OPTIONS,
    TRIAL_STANDS_FOR,
    Options as EvaluationOptions,
    without_trial,
)
from metabench.runtime.randomization import Randomization
from metabench.runtime.slots import count_decisions
from metabench.runtime.wrapping import WrapperStack
from metabench.samplers.options import SamplerOptions
from metabench.tasks.curricula import Curriculum, Lesson
from metabench.tasks.task_set import MAX_TASKS, TaskSet
from metabench.wrappers.names import as_wrappers

T = TypeVar("T")
KIND = "experiment file"
_DOTTED_NAME = rf"[^.\[\]\\]+(\.[^.\[\]\\]+){{0,{yaml_files.MAX_DEPTH - 1}}}"
_SHORTHANDS = re.compile(rf"(benchmark|{CURRENT}|(?:evaluation\.)?wrappers\.\d+)\.")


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
    root = yaml_files.read_as_written(path, KIND)
    root.check_format(KIND, FORMAT)
    root = references.resolved(_override(root, overrides, f"{path}"))
    root.check_format(KIND, FORMAT)
    document, nodes = validated(root), _given(root)
    benchmark, reference = read_reference(root.mapping()["benchmark"], nodes.get("train_size"))
    train, test = benchmark.train_tasks, benchmark.test_tasks or benchmark.train_tasks
    found = _parameters(nodes.get(CURRENT), train)
    wrappers = _wrappers(nodes.get("wrappers"), train)

    def checked(section: str, check: Callable[[dict[str, Any]], T]) -> T:
        given = getattr(document, section).model_dump(exclude_unset=True)
        # A learner's name says which options it has, so it goes first.
        ordered = sorted(given.items(), key=lambda entry: entry[0] != "name")
        return nodes.get(section, root).checked(check, dict(ordered))

    checked("sampler", functools.partial(_check_sampler, train))
    _check_budget(document, root, found)
    evaluation = checked("evaluation", functools.partial(_checked_evaluation, test))
    own = _given(nodes.get("evaluation"))
    if "wrappers" in own:
        evaluation["wrappers"] = _evaluation_wrappers(own["wrappers"], test, wrappers)
    if evaluation_found := _parameters(own.get("randomize"), test):
        evaluation["randomize"] = parameters.forms_of(evaluation_found)
    settings = {
        "format": FORMAT,
        "benchmark": reference,
        "seed": arguments.seed_or_entropy(document.seed),
        "sampler": dict(document.sampler),
        "wrappers": wrappers,
        CURRENT: parameters.forms_of(found),
        "learner": checked("learner", check_learner),
        "evaluation": evaluation,
    }
    if "dataset" in nodes:
        settings["dataset"] = _dataset(nodes["dataset"])
    if document.validation.model_fields_set:
        settings["validation"] = document.validation.model_dump()
    if document.record_history:
        settings["record_history"] = True
    randomized = parameters.curricula_of(found), parameters.curricula_of(evaluation_found)
    return Resolved(f"{path}", settings, benchmark, *randomized, document.seed is None)


def _check_sampler(tasks: TaskSet, section: Mapping[str, Any]) -> None:
    given = dict(section)
    check_resample(given.pop("resample", False))
    if (num_envs := given.pop("num_envs", None)) is not None:
        # The environment may have more workers than the Sampler, which then takes fewer.
        size = given.get("meta_batch_size", SamplerOptions.meta_batch_size)
        sizes = SamplerOptions(size).meta_batch_size, arguments.integer("num_envs", num_envs)
        given["meta_batch_size"] = max(sizes)
    count_decisions(tasks, SamplerOptions(**given).action_repeat)


def _dataset(section: Node) -> str | dict[str, Any]:
    """The folder of a data set, or how to collect one."""
    if not isinstance(section.value, dict):
        return f"{section.path()}"
    entries = section.mapping(Collection.model_fields)
    try:
        collection = Collection.model_validate({k: node.plain() for k, node in entries.items()})
    except pydantic.ValidationError as failure:
        error = failure.errors()[0]
        key = f"{error['loc'][0]}"
        if key not in entries:
            raise section.error(f"{key} is missing") from None
        cause = error.get("ctx", {}).get("error")
        wanted = (
            f"{error['msg'].replace('Input should be', 'expected')}, got {entries[key].shown()}"
        )
        raise entries[key].error(f"{cause or wanted}") from None
    return collection.model_dump(mode="json")


def _checked_evaluation(tasks: TaskSet, section: Mapping[str, Any]) -> dict[str, Any]:
    """The section with its defaults, but for those that are left to its caller, such as a learner."""
    given = {key: value for key, value in section.items() if value is not None}
    EvaluationOptions(**without_trial({k: v for k, v in given.items() if k not in SAMPLER_OPTIONS}))
    passed_on = {key: given[key] for key in ("workers", "action_repeat") if key in given}
    sampler = SamplerOptions(MAX_TASKS, **passed_on)
    count_decisions(tasks, sampler.action_repeat)
    names = ("seed",) if "trial" in given else (*TRIAL_STANDS_FOR, "seed")
    always = {name: getattr(EvaluationOptions, name) for name in names}
    others = {key: value for key, value in given.items() if key not in ("wrappers", "randomize")}
    return {**always, "workers": sampler.workers, **others}


def _evaluation_wrappers(section: Node, tasks: TaskSet, trained: list[Any]) -> list[Any]:
    chosen, learned = _wrappers(section, tasks), {type(each) for each in as_wrappers(trained)}
    for item, wrapper in zip(section.sequence(), as_wrappers(chosen), strict=True):
        with item.blamed():
            check_whole_episodes([wrapper])
        if wrapper.state_dict() and type(wrapper) not in learned:
            raise item.error(f"{wrapper!r} would have no statistics: add it to `wrappers` too")
    return chosen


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


def _check_budget(document: Document, root: Node, found: Mapping[str, Entry]) -> None:
    budget, own = document.learner.total_steps, document.model_dump()["sampler"]["total_steps"]
    if budget and own not in (None, budget):
        raise (root.find("sampler.total_steps") or root).error(
            f"learner.total_steps is {budget}, and a run has one step budget. Keep only that one."
        )
    for entry in found.values():
        if "progress" in entry.curriculum.measures and not (budget or own):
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
        given, equals, text = (part.strip() for part in override.partition("="))
        name = given.removeprefix("+")
        value = yaml_files.parse(text, f"{source}, override {override!r:.200}")
        if not (equals and re.fullmatch(_DOTTED_NAME, name)):
            fault = "the name is incomplete" if equals else "the = is missing"
            raise value.error(f"{fault}. Write NAME=VALUE, as in sampler.workers=2.")
        if name in seen:
            raise value.error(f"{name} is repeated: an earlier override sets it too")
        seen.add(name)
        if name == "evaluation.trial":  # It takes the place of the file's keys that it stands for.
            for key in {f"evaluation.{each}" for each in TRIAL_STANDS_FOR} - seen:
                root = references.overridden(root, key, replace(value, value=None))
        if given.startswith("learner.") and not root.find(name):
            _check_learner_key(name, root, value)
        if (inside := _SHORTHANDS.match(name)) and (node := root.find(inside[1])):
            root = references.overridden(root, inside[1], _expand_shorthand(node))
        # A wrapper's `package.module:Class` is one key.
        name = re.sub(r"(?<=\d\.)[\w.]+:", lambda key: key[0].replace(".", r"\."), name)
        root = references.overridden(root, name, value)
    return root


def _check_learner_key(name: str, root: Node, value: Node) -> None:
    """No schema would catch a typing error among the learner's options."""
    if (key := name.removeprefix("learner.")) not in Learner.model_fields:
        known = [*_given(_given(root).get("learner")), *Learner.model_fields]
        raise value.error(
            f"the file has no {name}.{arguments.did_you_mean(key, known)} To give the learner a "
            "new option, put + before the name."
        )


def _expand_shorthand(node: Node) -> Node:
    """The mapping that a shorthand stands for, so that an override can reach into it."""
    if not isinstance(node.value, str):
        return node
    if node.name == "benchmark":
        return replace(node, value={"name": node})
    if node.name == CURRENT:
        return node.holding(parameters.forms_of(parameters.read_section(node)))
    return node.holding({node.value: None})
