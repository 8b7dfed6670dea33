"""Putting a user's own benchmark together, from families, parts of task spaces and single tasks."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from metabench import arguments
from metabench.benchmarks.drawn import Member
from metabench.draws.distributions import Distribution, as_distribution
from metabench.errors import ConfigError
from metabench.families.base import BaseFamily
from metabench.families.registry import METAWORLD_PREFIX, find_family
from metabench.tasks.notes import is_shared
from metabench.tasks.task import Task
from metabench.tasks.task_set import RULES, TaskSet

MemberLike: TypeAlias = str | type[BaseFamily] | Mapping[str, Any] | Task
"""A family's name or class, a mapping with `MEMBER_KEYS`, or one task."""

MEMBER_KEYS = ("family", "options", "task_space", "tasks")
_NAMED_OVERLAPS = 5


def as_member(given: object) -> Member | Task:
    """One entry of a `train` or `test` list, checked. Without "tasks", its count is 0."""
    if isinstance(given, Member | Task):
        return given
    entry: Mapping[str, Any] = given if isinstance(given, Mapping) else {"family": given}
    for key in entry:
        arguments.one_of("a key of a family's entry", key, MEMBER_KEYS)
    if "family" not in entry:
        raise ConfigError(f"the entry {given!r} needs `family`, the name of one")
    for key in ("options", "task_space"):
        if not isinstance(entry.get(key, {}), Mapping):
            raise ConfigError(f"{key} must map names to values, got {entry[key]!r}")
    family = find_family(getattr(entry["family"], "name", entry["family"]), entry.get("options"))
    if family.name.startswith(METAWORLD_PREFIX):
        raise ConfigError(
            f"only Meta-World can draw the tasks of {family.name}: take them from "
            f"mb.ML1({family.name!r}), and pass them to mb.Benchmark.from_tasks"
        )
    space = entry.get("task_space", {})
    narrowed = {name: _narrower(family, name, values) for name, values in space.items()}
    count = arguments.integer("tasks", entry["tasks"]) if "tasks" in entry else 0
    return Member(family, narrowed, count)


def as_members(split: str, given: object, count: int) -> list[Member | Task]:
    """A `train` or `test` list, checked. `count` tasks are drawn where an entry does not say."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise ConfigError(f"{split} must be a list, such as ['reach', 'push'], got {given!r}")
    members = [as_member(each) for each in given]
    drawn = [member for member in members if isinstance(member, Member)]
    for number, member in enumerate(drawn):
        if member in drawn[:number]:
            raise ConfigError(f"{split} lists {member.family.name} twice, with the same task space")
    return [replace(m, count=m.count or count) if isinstance(m, Member) else m for m in members]


def versions_of(sides: Iterable[TaskSet]) -> dict[str, str]:
    """The versions of the other packages that simulate these tasks."""
    if any(name.startswith(METAWORLD_PREFIX) for side in sides for name in side.families):
        return {"metaworld": importlib.metadata.version("metaworld")}
    return {}


def check_apart(train: TaskSet, test: TaskSet) -> None:
    """Refuse tasks that are on both sides, unless the notes declare them."""
    if both := [task for task in train if task in test and not is_shared(task, train.notes)]:
        named = ", ".join(f"{task!r} (id {task.id})" for task in both[:_NAMED_OVERLAPS])
        more = f" and {len(both) - _NAMED_OVERLAPS} more" if len(both) > _NAMED_OVERLAPS else ""
        raise ConfigError(
            f"train and test overlap in {len(both)} of their tasks: {named}{more}. A test task must be "
            "new to the learner: take these out of one side, or give the sides separate task spaces."
        )


def common_rules(sides: Iterable[object], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The `chosen` rules that are not None, and otherwise those of the task sets among `sides`."""
    sets = [side for side in sides if isinstance(side, TaskSet) and side]
    rules = {}
    for rule in RULES:
        values = [getattr(each, rule) for each in sets] if chosen[rule] is None else [chosen[rule]]
        if values and values[0] != values[-1]:
            raise ConfigError(
                f"{rule} is {values[0]} in the train set and {values[-1]} in the test set, but a "
                f"benchmark has one. Choose it with {rule}=."
            )
        if values:
            rules[rule] = values[0]
    return rules


def _narrower(family: BaseFamily, name: str, given: object) -> Distribution:
    if name not in family.task_space:
        raise ConfigError(
            f"{family.name} has no task parameter {name!r}."
            f"{arguments.did_you_mean(name, family.task_space)} "
            f"It has {arguments.quoted(family.task_space)}."
        )
    values, whole = as_distribution(f"task_space[{name!r}]", given), family.task_space[name]
    if values.shape != whole.shape:
        raise ConfigError(
            f"{name!r} of {family.name} has the shape {whole.shape}, as in {whole!r}, but "
            f"{values!r} has the shape {values.shape}"
        )
    return values
