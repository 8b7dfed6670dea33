"""Checking an experiment file, so that every mistake shows before a worker starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metabench import arguments, files, yaml_files
from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.described import read_reference
from metabench.config.lessons import Entry
from metabench.config.overrides import overridden
from metabench.config.parameters import CURRENT, curricula_of, forms_of, read_section
from metabench.config.schema import FORMAT, Document, validated
from metabench.draws.curricula import Curriculum
from metabench.episodes.randomization import Randomization
from metabench.episodes.wrapper import WrapperStack
from metabench.tasks.task_set import TaskSet
from metabench.wrappers import EndOnSuccess
from metabench.wrappers.names import as_wrappers
from metabench.yaml_nodes import Node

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


def resolve(path: files.PathLike, overrides: Sequence[str]) -> Resolved:
    """Read a file, apply the overrides, and check the result."""
    root = yaml_files.read(path, KIND)
    root.check_format(KIND, FORMAT)
    root = overridden(root, overrides, f"{path}")
    root.check_format(KIND, FORMAT)
    document, nodes = validated(root), _given(root)
    benchmark, reference = read_reference(root.mapping()["benchmark"])
    train, test = benchmark.train_tasks, benchmark.test_tasks or benchmark.train_tasks
    found = _parameters(nodes.get(CURRENT), train)
    _check_sampling(document, _given(nodes.get("sampler")), found)

    evaluation_nodes = _given(nodes.get("evaluation"))
    evaluation_found = _parameters(evaluation_nodes.get("randomize"), test)
    evaluation = document.evaluation.model_dump(
        exclude={"wrappers", "randomize"}, exclude_none=True
    )
    wrappers = _wrappers(nodes.get("wrappers"), train)
    if own := evaluation_nodes.get("wrappers"):
        evaluation["wrappers"] = _wrappers(own, test)
        _check_evaluation_wrappers(own, evaluation["wrappers"], wrappers)
    if evaluation_found:
        evaluation["randomize"] = forms_of(evaluation_found)

    settings = {
        "format": FORMAT,
        "benchmark": reference,
        "seed": arguments.seed_or_entropy(document.seed),
        "sampler": document.sampler.model_dump(),
        "wrappers": wrappers,
        CURRENT: forms_of(found),
        "learner": document.learner.model_dump(exclude_unset=True),
        "evaluation": evaluation,
    }
    randomized = curricula_of(found), curricula_of(evaluation_found)
    return Resolved(f"{path}", settings, benchmark, *randomized, document.seed is None)


def _check_evaluation_wrappers(node: Node, chosen: list[Any], trained: list[Any]) -> None:
    learned = {type(wrapper) for wrapper in as_wrappers(trained)}
    for wrapper in as_wrappers(chosen):
        if isinstance(wrapper, EndOnSuccess):
            raise node.error("evaluation scores whole episodes, so it cannot end them on success")
        if wrapper.state_dict() and type(wrapper) not in learned:
            raise node.error(f"{wrapper!r} would have no statistics: add it to `wrappers` too")


def _given(section: Node | None) -> dict[str, Node]:
    """A section's entries, without those that were left empty."""
    entries = section.mapping() if section else {}
    return {key: node for key, node in entries.items() if node.value is not None}


def _parameters(section: Node | None, tasks: TaskSet) -> dict[str, Entry]:
    found = read_section(section) if section else {}
    for name, entry in found.items():
        with entry.node.blamed():
            Randomization({name: entry.curriculum}, tasks)
    return found


def _wrappers(section: Node | None, tasks: TaskSet) -> list[Any]:
    chosen = []
    for node in section.sequence() if section else ():
        chosen.append(node.plain())
        with node.blamed():
            WrapperStack(as_wrappers(chosen), tasks, 0, online=False)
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
