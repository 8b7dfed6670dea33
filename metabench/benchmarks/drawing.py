"""Drawing a benchmark's splits: from families, parts of task spaces, or as Meta-World does."""

from __future__ import annotations

import importlib.metadata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metabench._util import arguments, resources
from metabench.benchmarks.catalog import SUITES, Suite
from metabench.benchmarks.starts import start_parameters
from metabench.errors import ConfigError
from metabench.tasks.compatibility import check_same_spaces
from metabench.tasks.distributions import Constant, Distribution, Numbers, as_distribution
from metabench.tasks.drawing import (
    SHIFTS,
    TASKS_PER_FAMILY as TASKS_PER_FAMILY,
    draw_splits,
    draw_validation,
    shared_note,
)
from metabench.tasks.family import BaseFamily
from metabench.tasks.physics import add_physics, as_physics, copy_family
from metabench.tasks.registry import METAWORLD_PREFIX, find_family, has_option
from metabench.tasks.task import Task, task_rows, tasks_from_rows
from metabench.tasks.task_set import TaskSet, check_size

SHIFT_NOTE = "Training tasks come from the inner part of the task space, test tasks from the outer."

MemberLike: TypeAlias = str | type[BaseFamily] | Mapping[str, Any] | Task
"""A family's name or class, a mapping with `MEMBER_KEYS`, or one task."""

MEMBER_KEYS = ("family", "options", "task_space", "physics", "tasks")

TaskPhysics: TypeAlias = Mapping[str, Distribution | Numbers]
NO_PHYSICS: TaskPhysics = MappingProxyType({})
"""The default of `physics=`. None could be meant for a family's own option of that name."""


class _Default(str):
    """Text that `is` tells from a user's, which may be meant for a family's own option."""

    __slots__ = ()


VARY_ALL = _Default("all")
VARY_NOTE = (
    "Not the standard tasks: those of a family share one start, and differ only in the goal."
)


class Drawn(NamedTuple):
    """A benchmark's tasks, with what its notes must say about them."""

    train: list[Task]
    test: list[Task]
    notes: list[str]


@dataclass(frozen=True)
class Member:
    """Tasks that are yet to be drawn. Equal members of the two sides are drawn apart.

    Attributes:
        fixed: the parameters that `vary="goal"` narrowed to one value.
    """

    family: BaseFamily
    narrowed: Mapping[str, Distribution] = field(hash=False)
    count: int = field(compare=False)
    fixed: tuple[str, ...] = field(default=(), compare=False)

    def narrowed_family(self) -> BaseFamily:
        """A copy of the family with the narrowed task space, to draw from."""
        if not self.narrowed:
            return self.family
        return copy_family(self.family, {**self.family.task_space, **self.narrowed})

    @property
    def physics(self) -> dict[str, Distribution]:
        """The distributions of the physical parameters that `physics=` added."""
        return {name: self.narrowed[name] for name in self.family.added_physics}

    def with_physics(self, given: object) -> Member:
        """This member with more physical parameters. Those that it has keep their distributions."""
        family = self.family.variant_of or self.family
        physics = as_physics(family, NO_PHYSICS if given is None else given) | self.physics
        variant = add_physics(family, tuple(sorted(physics)))
        return replace(self, family=variant, narrowed={**self.narrowed, **physics})

    def varying(self, vary: object) -> Member:
        """This member or, for "goal", one whose start lies at the median of each of its ranges."""
        if not varies_only_goal(vary):
            return self
        space = self.narrowed_family().task_space
        fixed = start_parameters(self.family.variant_of or self.family)
        medians = {
            name: Constant(space[name].quantile(np.full((1, *space[name].shape), 0.5))[0])
            for name in fixed
        }
        return replace(self, narrowed={**self.narrowed, **medians}, fixed=fixed)

    @property
    def is_whole(self) -> bool:
        """Whether it has all the goals of its family."""
        return self.narrowed.keys() == {*self.physics, *self.fixed}

    def adopt(self, tasks: list[Task]) -> list[Task]:
        """Tasks of `narrowed_family` as tasks of the family itself, which must be able to hold them."""
        if not (tasks and self.narrowed):
            return tasks
        family, rows = self.family, task_rows(tasks)
        for name, narrowed in self.narrowed.items():
            values, whole = family.unpack(rows)[name], family.task_space[name]
            if not (inside := whole.contains(values)).all():
                raise ConfigError(
                    f"a task space can only be narrowed, but {narrowed!r} drew {name}="
                    f"{values[~inside][0].tolist()}, and in {family.name} it ranges over {whole!r}"
                )
        return tasks_from_rows(family, rows)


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
    return Member(family, narrowed, count).with_physics(entry.get("physics"))


def split_physics(family: str, keywords: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """`physics=`, and the family's options. An option may have that name, but is never a mapping."""
    options = dict(keywords)
    if isinstance(options.get("physics"), Mapping) or not has_option(family, "physics"):
        return options.pop("physics", None), options
    return None, options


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
    family = member.definition
    for name in Member(family.variant_of or family, {}, 0).with_physics(physics).physics:
        if name not in family.added_physics:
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


def _physics_notes(train: Iterable[Member], test: Iterable[Member]) -> list[str]:
    sides = [
        "; ".join(dict.fromkeys(describe_physics(m.physics) for m in side if m.physics))
        for side in (train, test)
    ]
    kinds = ["Each task's"] if sides[0] == sides[1] else ["A training task's", "A test task's"]
    return [f"{k} physics is drawn once: {s}." for k, s in zip(kinds, sides, strict=False) if s]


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


def draw_benchmark(
    train: Sequence[Member | Task], test: Sequence[Member | Task], seed: int, shift: str | None
) -> Drawn:
    """Draw the tasks of both sides. A family may be on both, and then has other tasks on each."""
    if shift is not None:
        arguments.one_of("shift", shift, SHIFTS)
    counts = [{m: m.count for m in side if isinstance(m, Member)} for side in (train, test)]
    members = list(counts[0] | counts[1])
    check_same_spaces([member.family for member in members])
    check_size(max(sum(side.values()) for side in counts))
    splits = {
        m: draw_splits(m.narrowed_family(), seed, counts[0].get(m, 0), counts[1].get(m, 0), shift)
        for m in members
    }
    # A whole task space that is too small to split is shared. Any other overlap is a mistake.
    whole = [split.train for m, split in splits.items() if split.shared and m.is_whole]
    notes = [*map(shared_note, whole), *([SHIFT_NOTE] if shift else []), *_physics_notes(*counts)]
    if any(member.fixed for member in members):
        notes.append(VARY_NOTE)
    drawn = Drawn([], [], notes)
    for each in train:
        drawn.train.extend([each] if isinstance(each, Task) else each.adopt(splits[each].train))
    for each in test:
        drawn.test.extend([each] if isinstance(each, Task) else each.adopt(splits[each].test))
    return drawn


def validation_tasks(
    train: TaskSet, test: TaskSet, seed: int | None, shift: str | None, members: Sequence[Member]
) -> list[Task]:
    """Tasks in neither set, from the spaces of `members`, or else from the families' whole spaces."""
    if seed is None:
        raise ConfigError("its tasks were given one by one, so it has no space to draw more from")
    taken: dict[bytes, set[int]] = defaultdict(set)
    for task in (*train, *test):
        taken[task.definition.identity].add(task.id)
    adapted = all(name.startswith(METAWORLD_PREFIX) for name in train.families)
    adapted &= not any(family.added_physics for family in train.definitions)
    if adapted and len(train) == TASKS_PER_FAMILY * len(train.families):
        # A seed of two numbers starts a stream that no benchmark of Meta-World's has.
        drawn = draw_families(train.definitions, [seed, 1])
        return [task for task in drawn if task.id not in taken[task.definition.identity]]
    tasks = []
    for member in members or _whole_families(train, seed, shift):
        used = taken[member.family.identity]
        tasks += member.adopt(
            draw_validation(member.narrowed_family(), seed, member.count, shift, used)
        )
    if not tasks:
        raise ConfigError(f"every task that {', '.join(train.families)} could train on is in use")
    return tasks


def _whole_families(train: TaskSet, seed: int, shift: str | None) -> list[Member]:
    """A manifest records no task spaces, so drawing its tasks again shows that none was narrowed."""
    members = []
    for family, count in Counter(task.definition for task in train).items():
        if family.added_physics:
            raise ConfigError(
                "a manifest or a list of tasks does not record the distributions of physics=: "
                "make the benchmark again from its name or its YAML file"
            )
        member = Member(family, {}, count).varying("goal" if VARY_NOTE in train.notes else "all")
        drawn = draw_splits(member.narrowed_family(), seed, count, 0, shift).train
        if not all(task in train for task in drawn):
            raise ConfigError(
                f"its {family.name} tasks were given one by one, or come from a narrowed space that "
                "only its YAML file or its call of from_families records"
            )
        members.append(member)
    return members


def versions_of(sides: Iterable[TaskSet]) -> dict[str, str]:
    """The versions of the other packages that simulate these tasks."""
    if any(name.startswith(METAWORLD_PREFIX) for side in sides for name in side.families):
        return {"metaworld": importlib.metadata.version("metaworld")}
    return {}


_MAX_SEED = 2**32 - 2
"""NumPy's global generator takes 32 bits, and ML1 also uses the next seed."""


def draw_metaworld(
    kind: str, suite: Suite, options: Mapping[str, Any], seed: int, count: int, shift: str | None
) -> Drawn:
    """The tasks of Meta-World's class `kind`, such as "ML10", in its order."""
    if count != TASKS_PER_FAMILY or shift is not None:
        asked = f"shift={shift!r}" if shift is not None else f"tasks_per_family={count}"
        raise ConfigError(
            f"Meta-World cannot honour {asked}: it draws {TASKS_PER_FAMILY} tasks for each family, "
            "from its whole range. Slice its task sets, or use metabench's own families."
        )
    if seed > _MAX_SEED:
        raise ConfigError(f"Meta-World's seeds go up to {_MAX_SEED}, got {seed}")
    if kind in SUITES:  # Meta-World's own lists, whose members and order differ from ours.
        env_dict = resources.require("metaworld.env_dict", "metaworld")
        members = getattr(env_dict, f"{kind}_V3")
        sides = (members["train"], members["test"]) if suite.test else (members, ())
        suite = Suite(*(tuple(METAWORLD_PREFIX + name for name in side) for side in sides))
    train = draw_families([find_family(name, options) for name in suite.train], seed)
    test_seed = seed + 1 if kind == "ML1" else seed
    test = draw_families([find_family(name, options) for name in suite.test], test_seed)
    notes = _overlaps(train, test)
    if kind == "ML1":
        notes.append(f"As in Meta-World, the test tasks are the training tasks of seed {seed + 1}.")
    return Drawn(train, test, notes)


def draw_families(families: Iterable[BaseFamily], seed: int | list[int]) -> list[Task]:
    """Each family's tasks, as Meta-World draws them."""
    from metabench.families.adapters import sawyer

    # The stream that Meta-World gets by seeding NumPy's global generator. NumPy has frozen it.
    stream = np.random.RandomState(seed)
    tasks = []
    for family in families:
        name = family.name.removeprefix(METAWORLD_PREFIX)
        # Meta-World keeps one task for each reset, and a reset draws twice.
        drawn = [sawyer.draw(name, stream.uniform) for _ in range(2 * TASKS_PER_FAMILY)]
        tasks += tasks_from_rows(family, family.pack({"rand_vec": np.array(drawn[1::2])}))
        sawyer.layout(name)  # Needed later, and cheapest while the model is still loaded.
    return tasks


def _overlaps(train: list[Task], test: list[Task]) -> list[str]:
    """What Meta-World's two sides have in common, although one would expect them not to."""
    notes = []
    if shared := set(train) & set(test):
        notes.append(f"As in Meta-World, train and test share {len(shared)} tasks.")
    trained = {task.family for task in train}
    for family in dict.fromkeys(task.family for task in test if task.family in trained):
        if len(trained) > 1:
            notes.append(f"As in Meta-World, {family} is both a training and a test family.")
        goals = np.array([task.goal for task in train + test if task.family == family])
        if not np.ptp(goals, axis=0).any():
            notes.append(
                f"All train and test tasks of {family} have one goal: they differ only in where "
                "the objects start."
            )
    return notes
