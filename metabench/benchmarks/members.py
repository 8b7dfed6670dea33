"""The members of a benchmark: families, or parts of their task spaces, to draw tasks from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from metabench._util import arguments
from metabench.benchmarks.starts import start_parameters
from metabench.errors import ConfigError
from metabench.tasks.distributions import Constant, Distribution, Numbers, as_distribution
from metabench.tasks.family import BaseFamily
from metabench.tasks.kind import TaskKind, kind_of
from metabench.tasks.physics import as_physics
from metabench.tasks.registry import METAWORLD_PREFIX, find_family
from metabench.tasks.splits import Space
from metabench.tasks.table import TaskTable
from metabench.tasks.task import Task

MemberLike: TypeAlias = str | type[BaseFamily] | Mapping[str, Any] | Task
"""A family's name or class, a mapping with `MEMBER_KEYS`, or one task."""

MEMBER_KEYS = ("family", "options", "task_space", "physics", "tasks")

TaskPhysics: TypeAlias = Mapping[str, Distribution | Numbers]


@dataclass(frozen=True)
class Member:
    """Tasks that are yet to be drawn. Equal members of the two sides are drawn apart.

    Attributes:
        narrowed: the distributions that take the place of the kind's own.
        fixed: the parameters that `vary="goal"` narrowed to one value.
    """

    kind: TaskKind
    narrowed: Space = field(default_factory=dict, hash=False)
    count: int = field(default=0, compare=False)
    fixed: tuple[str, ...] = field(default=(), compare=False)

    @property
    def family(self) -> BaseFamily:
        return self.kind.family

    @property
    def space(self) -> Space:
        """The distribution of each parameter."""
        return {**self.kind.space, **self.narrowed}

    @property
    def physics(self) -> dict[str, Distribution]:
        """The distributions of the physical parameters that `physics=` added."""
        return {name: self.narrowed[name] for name in self.kind.added_physics}

    def with_physics(self, given: object) -> Member:
        """This member with more physical parameters. Those that it has keep their distributions."""
        family = self.family
        physics = as_physics(family, {} if given is None else given) | self.physics
        kind = kind_of(family, tuple(sorted(physics)))
        return replace(self, kind=kind, narrowed={**self.narrowed, **physics})

    def varying(self, vary: object) -> Member:
        """This member or, for "goal", one whose start lies at the median of each of its ranges."""
        if not varies_only_goal(vary):
            return self
        space, fixed = self.space, start_parameters(self.family)
        medians = {
            name: Constant(space[name].quantile(np.full((1, *space[name].shape), 0.5))[0])
            for name in fixed
        }
        return replace(self, narrowed={**self.narrowed, **medians}, fixed=fixed)

    @property
    def is_whole(self) -> bool:
        """Whether it has all the goals of its family."""
        return self.narrowed.keys() == {*self.physics, *self.fixed}

    def checked(self, drawn: TaskTable) -> TaskTable:
        """Tasks that were drawn from `space`, if the family's own space holds them."""
        for name, narrowed in self.narrowed.items() if len(drawn) else ():
            values, whole = self.kind.unpack(drawn.rows)[name], self.kind.space[name]
            if not (inside := whole.contains(values)).all():
                raise ConfigError(
                    f"a task space can only be narrowed, but {narrowed!r} drew {name}="
                    f"{values[~inside][0].tolist()}, and in {self.family.name} it ranges over "
                    f"{whole!r}"
                )
        return drawn

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (family := state.pop("family", None)) is not None:  # From release 0.2.0.
            state["kind"] = family if isinstance(family, TaskKind) else kind_of(family)
        vars(self).update(state)


def varies_only_goal(vary: object) -> bool:
    """A `vary=` argument, checked."""
    return arguments.one_of("vary", vary, ("all", "goal")) == "goal"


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
    return Member(kind_of(family), narrowed, count).with_physics(entry.get("physics"))


def as_members(
    split: str, given: object, count: int, physics: object, vary: object
) -> list[Member | Task]:
    """A `train` or `test` list, checked. `count` tasks are drawn where an entry does not say."""
    if not isinstance(given, Sequence) or isinstance(given, str):
        raise ConfigError(f"{split} must be a list, such as ['reach', 'push'], got {given!r}")
    members = [_varying(_with_physics(as_member(each), physics), vary) for each in given]
    drawn = [member for member in members if isinstance(member, Member)]
    for number, member in enumerate(drawn):
        if member in drawn[:number]:
            raise ConfigError(f"{split} lists {member.family.name} twice, with the same task space")
    return [replace(m, count=m.count or count) if isinstance(m, Member) else m for m in members]


def _varying(member: Member | Task, vary: object) -> Member | Task:
    if isinstance(member, Member):
        return member.varying(vary)
    if varies_only_goal(vary):
        raise ConfigError(
            f"vary='goal' cannot move the start of a task that is given whole: {member!r}"
        )
    return member


def _with_physics(member: Member | Task, physics: object) -> Member | Task:
    if isinstance(member, Member):
        return member.with_physics(physics)
    for name in as_physics(member.definition, {} if physics is None else physics):
        if name not in member.kind.added_physics:
            raise ConfigError(
                f"physics= cannot draw {name!r} for a task that is given whole: add it to the "
                f"params of {member!r}"
            )
    return member


def describe_physics(physics: Mapping[str, Distribution]) -> str:
    """Such as "mass=LogUniform(0.2, 5.0)". It is the same in every process, as a repr may not be."""

    def describe(values: Distribution) -> str:
        if isinstance(values, Constant):
            return f"{values.value}"
        given = vars(values).values()
        numbers = ", ".join(f"{each}" for each in given if isinstance(each, float | tuple))
        return f"{type(values).__name__}({numbers if len(numbers) < 60 else '...'})"

    return ", ".join(f"{name}={describe(values)}" for name, values in physics.items())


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
