"""Putting a user's own benchmark together, from families, parts of task spaces and single tasks."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from metabench import arguments
from metabench.benchmarks.drawn import SHIFT_NOTE, Drawn
from metabench.draws.distributions import Distribution, as_distribution
from metabench.errors import ConfigError
from metabench.families.base import BaseFamily
from metabench.families.registry import METAWORLD_PREFIX, find_family
from metabench.tasks.drawing import SHIFTS, Splits, draw_splits
from metabench.tasks.notes import shared_note
from metabench.tasks.task import Task, task_rows, tasks_from_rows
from metabench.tasks.task_set import RULES, TaskSet, check_same_spaces, check_size

MemberLike: TypeAlias = str | type[BaseFamily] | Mapping[str, Any] | Task
"""A family's name or class, a mapping with `MEMBER_KEYS`, or one task."""

MEMBER_KEYS = ("family", "options", "task_space", "tasks")
_NAMED_OVERLAPS = 5


@dataclass(frozen=True)
class Member:
    """Tasks that are yet to be drawn. Equal members of the two sides are drawn apart."""

    family: BaseFamily
    narrowed: Mapping[str, Distribution] = field(hash=False)
    count: int = field(compare=False)
    """0 stands for the benchmark's `tasks_per_family`."""


def as_member(given: object) -> Member | Task:
    """One entry of a `train` or `test` list, checked."""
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


def draw_custom(
    train: Sequence[MemberLike],
    test: Sequence[MemberLike],
    seed: int,
    tasks_per_family: int,
    shift: str | None,
) -> Drawn:
    """Draw both sides. A family that is not narrowed gets the tasks that it has in ML1."""
    default = arguments.integer("tasks_per_family", tasks_per_family)
    if shift is not None:
        arguments.one_of("shift", shift, SHIFTS)
    train_members, test_members = _members("train", train, default), _members("test", test, default)
    counts = [
        {member: member.count for member in side if isinstance(member, Member)}
        for side in (train_members, test_members)
    ]
    members = list(counts[0] | counts[1])
    check_same_spaces([member.family for member in members])
    check_size(max(sum(side.values()) for side in counts))
    splits = {
        member: _draw(member, seed, counts[0].get(member, 0), counts[1].get(member, 0), shift)
        for member in members
    }
    drawn = Drawn([], [], [], {})
    for each in train_members:
        drawn.train.extend([each] if isinstance(each, Task) else splits[each].train)
    for each in test_members:
        drawn.test.extend([each] if isinstance(each, Task) else splits[each].test)

    # A whole task space that is too small to split is shared, as in ML1. Any other overlap is a mistake.
    whole = [
        split.train for member, split in splits.items() if split.shared and not member.narrowed
    ]
    check_apart(drawn.train, set(drawn.test).difference(*whole))
    drawn.notes.extend(map(shared_note, whole))
    if shift:
        drawn.notes.append(SHIFT_NOTE)
    return drawn


def versions_of(tasks: Iterable[Task]) -> dict[str, str]:
    """The versions of the other packages that simulate these tasks."""
    if any(task.family.startswith(METAWORLD_PREFIX) for task in tasks):
        return {"metaworld": importlib.metadata.version("metaworld")}
    return {}


def check_apart(train: Iterable[Task], test: Iterable[Task]) -> None:
    """Refuse tasks that are on both sides."""
    tested = set(test)
    if both := [task for task in train if task in tested]:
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


def _members(split: str, given: object, count: int) -> list[Member | Task]:
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise ConfigError(f"{split} must be a list, such as ['reach', 'push'], got {given!r}")
    members = [as_member(each) for each in given]
    drawn = [member for member in members if isinstance(member, Member)]
    for number, member in enumerate(drawn):
        if member in drawn[:number]:
            raise ConfigError(f"{split} lists {member.family.name} twice, with the same task space")
    return [replace(m, count=m.count or count) if isinstance(m, Member) else m for m in members]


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


def _draw(member: Member, seed: int, train: int, test: int, shift: str | None) -> Splits:
    # `copy.copy` would return the registry's one instance, which must keep its whole space.
    family, part = member.family, object.__new__(type(member.family))
    vars(part).update(vars(family), task_space={**family.task_space, **member.narrowed})
    splits = draw_splits(part, seed, train, test, shift)
    return Splits(_rebound(member, splits.train), _rebound(member, splits.test), splits.shared)


def _rebound(member: Member, tasks: list[Task]) -> list[Task]:
    """Tasks from a narrowed space as tasks of the family itself, which must be able to hold them."""
    if not tasks:
        return []
    family, rows = member.family, task_rows(tasks)
    for name, narrowed in member.narrowed.items():
        values, whole = family.unpack(rows)[name], family.task_space[name]
        if not (inside := whole.contains(values)).all():
            raise ConfigError(
                f"a task space can only be narrowed, but {narrowed!r} drew {name}="
                f"{values[~inside][0].tolist()}, and in {family.name} it ranges over {whole!r}"
            )
    return tasks_from_rows(family, rows)
