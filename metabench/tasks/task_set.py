"""A task set: ordered tasks and the rules that they run under."""

from __future__ import annotations

import functools
import hashlib
import json
import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn, overload

import numpy as np

from metabench._util import arguments, frames
from metabench._util.arrays import Array, Bools, Floats, Ints, group_by
from metabench._util.notebook import HasCard
from metabench._util.pickling import reduced
from metabench._util.text import counted
from metabench.errors import ConfigError, ForeignTaskError
from metabench.tasks import indexing
from metabench.tasks.compatibility import check_random_init, check_same_spaces, common_horizon
from metabench.tasks.drawing import count_tasks, is_shared
from metabench.tasks.family import BaseFamily
from metabench.tasks.keyed import key_of
from metabench.tasks.meta_batches import Deck
from metabench.tasks.task import Task, task_rows, with_split

MAX_TASKS = 1_000_000
FINGERPRINT_DIGITS = 16
RULES = ("goal_visible", "random_init", "horizon")
SPLITS = ("train", "test", "validation")
_OTHER_SPLIT: dict[str | None, str] = {"train": "test", "test": "train"}
_DERIVED_NOTE = re.compile(
    r"The \w+ set of [\d,]+ tasks? includes |Not the standard (rules|physics): "
)


class TaskSet(HasCard, Sequence[Task]):
    """An ordered, immutable set of tasks. `tasks[3]` is a task.

    A slice, `a + b`, `tasks[[3, 7]]`, `tasks[mask]` and `tasks["push"]` are task sets.

    Args:
        tasks: distinct tasks, whose families have the same observation and action spaces. A task
            set lends its rules where none are given.
        goal_visible: whether observations show the goal.
        random_init: whether each episode draws a new start state.
        horizon: the steps in an episode; by default, what the families agree on.
        split: "train", "test", "validation" or None. A task that has no split yet takes this one.
        other_ids: the ids of the benchmark's other split, so that errors can recognise them.
        notes: what reports should say about the set, such as that it is not the standard one. The
            set adds a changed horizon or `random_init`, and how many tasks came from another split.
        benchmark_fingerprint: that of the benchmark which the tasks come from, for results to record.

    Attributes:
        goal_visible, random_init, horizon, split, other_ids, notes, benchmark_fingerprint: as given.
        definitions: the distinct families, in order of first appearance.
        family_indices: each task's position in `definitions`, `(len(self),)`.
    """

    goal_visible: bool
    random_init: bool
    horizon: int
    split: str | None
    other_ids: frozenset[int]
    notes: tuple[str, ...]
    benchmark_fingerprint: str | None
    definitions: tuple[BaseFamily, ...]
    family_indices: Ints
    _tasks: tuple[Task, ...]
    _positions: dict[int, int]

    def __init__(
        self,
        tasks: Iterable[Task],
        *,
        goal_visible: bool | None = None,
        random_init: bool | None = None,
        horizon: int | None = None,
        split: str | None = None,
        other_ids: Iterable[int] = (),
        notes: Iterable[str] = (),
        benchmark_fingerprint: str | None = None,
    ) -> None:
        members = as_tasks(tasks)
        usual = tasks.rules if isinstance(tasks, TaskSet) else {}
        goal_visible = usual.get("goal_visible", False) if goal_visible is None else goal_visible
        random_init = usual.get("random_init", False) if random_init is None else random_init
        check_size(len(members))
        other_ids, notes = frozenset(other_ids), tuple(notes)
        if split is not None:
            arguments.one_of("split", split, SPLITS)
            members = tuple(_adopted(task, split, other_ids, notes) for task in members)
        definitions = tuple({t.definition.identity: t.definition for t in members}.values())
        check_same_spaces(definitions)
        random_init = arguments.flag("random_init", random_init)
        if random_init:
            check_random_init(definitions)
        numbers = {family.identity: number for number, family in enumerate(definitions)}
        indices = np.array([numbers[task.definition.identity] for task in members], np.int32)
        if horizon is None:
            horizon = usual.get("horizon") or common_horizon(definitions)
        vars(self).update(
            goal_visible=arguments.flag("goal_visible", goal_visible),
            random_init=random_init,
            horizon=arguments.integer("horizon", horizon),
            split=split,
            other_ids=other_ids,
            benchmark_fingerprint=benchmark_fingerprint,
            definitions=definitions,
            family_indices=_frozen(indices),
            _tasks=members,
            _positions=_positions(members),
        )
        given = [note for note in notes if not _DERIVED_NOTE.match(note)]
        vars(self)["notes"] = (*given, *self._derive_notes())

    @property
    def families(self) -> tuple[str, ...]:
        """The versioned names of the set's families, in order of first appearance."""
        return tuple(dict.fromkeys(family.name for family in self.definitions))

    @property
    def rules(self) -> dict[str, Any]:
        """`goal_visible`, `random_init` and `horizon`."""
        return {rule: getattr(self, rule) for rule in RULES}

    @property
    def has_success(self) -> bool:
        """Whether every family of the set has a notion of success."""
        return all(family.has_success for family in self.definitions)

    @property
    def shared_families(self) -> tuple[str, ...]:
        """The families of which the set holds tasks that its benchmark has on both sides."""
        both = (task for task in self if task.split is None and task.id in self.other_ids)
        return tuple(dict.fromkeys(task.family for task in both))

    @property
    def same_as_train(self) -> bool:
        """Whether this is a test set, and every task of it is also a training task."""
        return self.split == "test" and bool(self) and set(self.ids.tolist()) <= self.other_ids

    @property
    def whole_families(self) -> Bools:
        """For each of `definitions`, whether the set holds every task of its finite space."""
        sizes = [count_tasks(family) for family in self.definitions]
        return np.bincount(self.family_indices) >= np.array(sizes)

    @property
    def whole_space(self) -> bool:
        """Whether the set holds every task of each of its families."""
        return bool(self and self.whole_families.all())

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the rules and of the tasks in their order."""
        digest = hashlib.sha256(json.dumps(self.rules, sort_keys=True).encode())
        for task in self:
            digest.update(task.definition.identity + task.packed)
        return digest.hexdigest()[:FINGERPRINT_DIGITS]

    @functools.cached_property
    def ids(self) -> Ints:
        """The tasks' ids, `(len(self),)`."""
        return _frozen(np.fromiter(self._positions, np.int64, len(self)))

    @functools.cached_property
    def goals(self) -> Floats:
        """The tasks' goals `(len(self), goal_size)`. Shorter goals are padded with zeros."""
        size = max((family.full_goal_size for family in self.definitions), default=0)
        goals = np.zeros((len(self), size))
        for number, positions in group_by(self.family_indices):
            family = self.definitions[number]
            goals[positions, : family.full_goal_size] = family.full_goal(self.params_at(positions))
        return _frozen(goals)

    def params_at(self, positions: Ints) -> dict[str, Floats]:
        """The parameters `(n, ...)` of the tasks at `positions`, which are of one family."""
        tasks: list[Task] = [self._tasks[position] for position in positions.tolist()]
        return tasks[0].definition.unpack(task_rows(tasks))

    def sample(self, count: int, seed: int | None = None) -> list[Task]:
        """Draw `count` tasks, spread evenly over the families.

        No task repeats until the set is used up. Without a seed, every call draws afresh.
        """
        count = arguments.integer("the number of tasks to sample", count)
        check_size(count)
        if not self:
            raise ConfigError(f"cannot sample from {self.describe()}: it is empty")
        key = key_of("sample", self.fingerprint, arguments.seed_or_entropy(seed))
        return [self._tasks[position] for position in self._deck.sample(key, count).tolist()]

    def position(self, task: Task) -> int:
        """Where `task` stands in the set. Any other task is a `ForeignTaskError`."""
        if not isinstance(task, Task):
            kind = f"{type(task).__module__}.{type(task).__name__}".removeprefix("builtins.")
            raise ConfigError(
                f"expected a Task, such as benchmark.train_tasks[0], got the {kind} {task!r:.80}"
            )
        if task in self:
            return self._positions[task.id]
        if task.id in self.other_ids and self.split:
            other = _OTHER_SPLIT.get(self.split) or task.split or "train or test"
            cause = f"it is a {other} task of the same benchmark"
        elif self.split and task.split not in (None, self.split):
            cause = f"it is a {task.split} task"
        elif task.family not in self.families:
            cause = f"the set has no {task.family} tasks"
        else:
            cause = "it is outside this slice, or from a benchmark with another seed or options"
        raise ForeignTaskError(
            f"{task!r} is not in {self.describe()}: {cause}. Take tasks from the set that the "
            "environment was made with, or make one with the set that holds this task."
        )

    def describe(self) -> str:
        """A phrase that names the set in a message."""
        kind = f"{self.split} set" if self.split else "task set"
        return f"the {kind} of {len(self)} tasks ({self.fingerprint})"

    def replace(self, tasks: Iterable[Task] | None = None, **changes: Any) -> TaskSet:
        """A set like this one, with other tasks or with some of the constructor's arguments changed."""
        if any(changes.get(rule, value) != value for rule, value in self.rules.items()):
            changes.setdefault("benchmark_fingerprint", None)
        return TaskSet(self._tasks if tasks is None else tasks, **{**self._settings(), **changes})

    def to_frame(self) -> frames.DataFrame:
        """A pandas row for each task: `task_id`, `family`, `split`, `goal_0`, ... and `params/...`.

        A parameter of several numbers takes several columns. What a family lacks is NaN.
        """
        columns: dict[str, Array] = {}
        groups = [(self.definitions[n], rows) for n, rows in group_by(self.family_indices)]
        for family, rows in groups:
            parts = frames.spread("goal", self.goals[rows, : family.full_goal_size])
            for name, values in self.params_at(rows).items():
                parts |= frames.spread(f"params/{name}", values)
            for name, values in parts.items():
                columns.setdefault(name, np.full(len(self), np.nan))[rows] = values
        splits = [self.split or task.split for task in self]
        names = {"family": [task.family for task in self], "split": splits}
        return frames.frame({"task_id": self.ids, **names, **columns})

    @functools.cached_property
    def _deck(self) -> Deck:
        return Deck(self.family_indices)

    def _derive_notes(self) -> Iterator[str]:
        if self and (changed := changed_rules(self)):
            yield f"Not the standard rules: {', '.join(changed)}."
        if added := sorted({name for each in self.definitions for name in each.added_physics}):
            yield f"Not the standard physics: tasks have their own hidden {', '.join(added)}."
        origins = Counter(task.split for task in self)
        for origin, word in (("train", "training"), ("validation", "validation"), ("test", "test")):
            if origins[origin] and origin != (self.split or "train"):
                foreign = counted(origins[origin], f"{word} task")
                yield (
                    f"The {self.split or 'task'} set of {counted(len(self), 'task')} "
                    f"includes {foreign}, by the split that they came from."
                )

    def _settings(self) -> dict[str, Any]:
        provenance = ("split", "other_ids", "notes", "benchmark_fingerprint")
        return {**self.rules, **{name: getattr(self, name) for name in provenance}}

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[Task]:
        return iter(self._tasks)

    def __contains__(self, task: object) -> bool:
        position = self._positions.get(task.id) if isinstance(task, Task) else None
        return position is not None and self._tasks[position] == task

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Task: ...
    @overload
    def __getitem__(self, index: slice | str | Sequence[int] | Array) -> TaskSet: ...
    def __getitem__(self, index: Any) -> Task | TaskSet:
        """One task, or the set of a slice, of positions, of a mask or of a family's name."""
        try:
            return self._tasks[indexing.check_position(operator.index(index), len(self._tasks))]
        except TypeError:
            pass
        if isinstance(index, slice):
            return self.replace(self._tasks[index])
        if isinstance(index, str):
            index = indexing.select_family(index, self.definitions, self.family_indices)
        return self.replace(self._tasks[at] for at in indexing.select_positions(index, len(self)))

    def __add__(self, other: TaskSet) -> TaskSet:
        """The tasks of both sets, each once."""
        if not isinstance(other, TaskSet):
            return NotImplemented
        differences = [
            f"{rule} is {mine} in one and {theirs} in the other"
            for rule in RULES
            if (mine := getattr(self, rule)) != (theirs := getattr(other, rule))
        ]
        if differences:
            raise ConfigError(f"cannot join task sets whose rules differ: {'; '.join(differences)}")
        same_split = self.split == other.split
        same_benchmark = self.benchmark_fingerprint == other.benchmark_fingerprint
        return self.replace(
            dict.fromkeys(self._tasks + other._tasks),
            split=self.split if same_split else None,
            other_ids=self.other_ids | other.other_ids if same_split else (),
            notes=dict.fromkeys(self.notes + other.notes),
            benchmark_fingerprint=self.benchmark_fingerprint if same_benchmark else None,
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TaskSet):
            return NotImplemented
        return self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a TaskSet is immutable: `replace` makes one with another {name!r}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a TaskSet is immutable: {name!r} cannot be deleted")

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("TaskSet", self._tasks, self._settings())

    def __repr__(self) -> str:
        families = self.families[0] if len(self.families) == 1 else f"{len(self.families)} families"
        rules = ", ".join(f"{rule}={value}" for rule, value in self.rules.items())
        return (
            f"<TaskSet of {len(self)} tasks from {families}, split={self.split!r}, {rules}, "
            f"fingerprint={self.fingerprint}>"
        )


def of_benchmark(tasks: TaskSet, fingerprint: str) -> TaskSet:
    """`tasks.replace(benchmark_fingerprint=fingerprint)`, without indexing and hashing them again."""
    marked = object.__new__(TaskSet)
    vars(marked).update(vars(tasks), benchmark_fingerprint=fingerprint)
    return marked


def as_tasks(tasks: object) -> tuple[Task, ...]:
    """`tasks` as a tuple, if it is a collection of tasks."""
    if not isinstance(tasks, Iterable) or isinstance(tasks, str):
        raise ConfigError(f"expected a list of tasks, got {tasks!r}")
    members = tuple(tasks)
    for task in members:
        if not isinstance(task, Task):
            raise ConfigError(f"expected tasks, such as those of a benchmark, but found {task!r}")
    return members


def runnable(tasks: object) -> TaskSet:
    """`tasks`, if it is a task set that an environment can be bound to."""
    if not isinstance(tasks, TaskSet):
        raise ConfigError(
            "expected a TaskSet, such as benchmark.train_tasks, "
            f"got a {type(tasks).__name__}. For some tasks under the same rules, use "
            "benchmark.train_tasks.replace(your_list); for a task of your own, mb.TaskSet([task])."
        )
    if not tasks:
        hint = " MT benchmarks have no test tasks." if tasks.split == "test" else ""
        raise ConfigError(f"the task set is empty, so there is nothing to run.{hint}")
    return tasks


def check_size(count: int) -> None:
    """Refuse more tasks than a set may hold."""
    if count > MAX_TASKS:
        raise ConfigError(f"{count:,} tasks are too many: the limit is {MAX_TASKS:,}")


def changed_rules(*sets: TaskSet) -> list[str]:
    """Which of the sets' common rules depart from their families' own, such as "horizon=500"."""
    rules = sets[0].rules
    families = [family for each in sets for family in each.definitions]
    if all(family.horizon_is_minimum for family in families):
        families = sorted(families, key=lambda family: family.horizon)[-1:]
    stretched = any(family.horizon != rules["horizon"] for family in families)
    changed = {"horizon": stretched, "random_init": rules["random_init"]}
    return [f"{rule}={rules[rule]}" for rule in changed if changed[rule]]


def _unpickled(tasks: tuple[Task, ...], settings: dict[str, Any]) -> TaskSet:
    return TaskSet(tasks, **settings)


def _adopted(task: Task, split: str, other_ids: frozenset[int], notes: Sequence[str]) -> Task:
    """`task` as a member of a set of `split`. One that knows where it came from stays as it is."""
    if task.split is not None:
        return task
    if task.id not in other_ids:
        return with_split(task, split)
    return task if is_shared(task, notes) else with_split(task, _OTHER_SPLIT.get(split))


def _positions(tasks: tuple[Task, ...]) -> dict[int, int]:
    positions: dict[int, int] = {}
    for position, task in enumerate(tasks):
        if (first := positions.setdefault(task.id, position)) != position:
            raise ConfigError(
                f"a task set holds each task once, but tasks {first} and {position} are both {task!r}"
            )
    return positions


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array
