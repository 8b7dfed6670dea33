"""A task set: ordered tasks and the rules that they run under."""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from metabench._util import arguments, frames
from metabench._util.arrays import Array, Bools, Floats, Ints, group_by
from metabench._util.frozen import Frozen
from metabench._util.notebook import HasCard
from metabench._util.pickling import reduced
from metabench._util.text import counted
from metabench.errors import ConfigError, ForeignTaskError
from metabench.tasks import indexing, meta_batches
from metabench.tasks.compatibility import check_random_init, check_same_spaces, common_horizon
from metabench.tasks.keyed import key_of
from metabench.tasks.splits import count_tasks
from metabench.tasks.table import CHUNK, SPLIT_CODES, TaskTable, among, repeats
from metabench.tasks.task import SPLITS as SPLITS, Task

MAX_TASKS = 1_000_000
FINGERPRINT_DIGITS = 16
RULES = ("goal_visible", "random_init", "horizon")
_OTHER_SPLIT: dict[str | None, str] = {"train": "test", "test": "train"}


class TaskSet(Frozen, HasCard, Sequence[Task]):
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
        shared_families: the families whose tasks that benchmark has on both sides.

    Attributes:
        goal_visible: whether the observations show the goal.
        random_init: whether each episode draws a new start state.
        horizon: the number of steps in an episode.
        split: "train", "test" or "validation", or None for a set that belongs to no split.
        notes: what reports should say about the set, such as that its horizon is not the standard
            one.
        benchmark_fingerprint: the fingerprint of the benchmark that the tasks come from, or None.
        other_ids: as given, in an array.
        given_notes: `notes` without those that the set adds.
        shared_families: those of the given ones that the set holds.
        table: the tasks as arrays. A `Task` is made only when one is asked for.
        kinds: the distinct kinds of task, in order of first appearance.
        definitions: the family of each of `kinds`.
        family_indices: each task's position in `kinds` and `definitions`, `(len(self),)`.
    """

    _instead = "`replace` makes one that differs"

    def __init__(
        self,
        tasks: Iterable[Task] | TaskTable,
        *,
        goal_visible: bool | None = None,
        random_init: bool | None = None,
        horizon: int | None = None,
        split: str | None = None,
        other_ids: Iterable[int] = (),
        notes: Iterable[str] = (),
        benchmark_fingerprint: str | None = None,
        shared_families: Iterable[str] = (),
    ) -> None:
        table = as_table(tasks)
        check_size(len(table))
        table.check_distinct()
        self.kinds, self.family_indices = table.kinds, table.kind_indices
        self.definitions = tuple(kind.family for kind in table.kinds)
        check_same_spaces(self.definitions)

        usual = tasks.rules if isinstance(tasks, TaskSet) else {}
        goal_visible = usual.get("goal_visible", False) if goal_visible is None else goal_visible
        random_init = usual.get("random_init", False) if random_init is None else random_init
        if horizon is None:
            horizon = usual.get("horizon") or common_horizon(self.definitions)
        self.goal_visible = arguments.flag("goal_visible", goal_visible)
        self.random_init = arguments.flag("random_init", random_init)
        self.horizon = arguments.integer("horizon", horizon)
        if self.random_init:
            check_random_init(self.definitions)

        self.split = None if split is None else arguments.one_of("split", split, SPLITS)
        self.other_ids = _as_ids(other_ids)
        self.benchmark_fingerprint = benchmark_fingerprint
        shared = set(shared_families)
        self.shared_families = tuple(name for name in self.families if name in shared)
        self.table: TaskTable = self._give_splits(table)
        self._own_notes = tuple(self._derive_notes())
        self.given_notes = tuple(note for note in notes if note not in self._own_notes)
        self.notes = self.given_notes + self._own_notes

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
    def trial_episodes(self) -> int | None:
        """The episodes in the longest trial of its puzzles or lockboxes; None for other families."""
        lengths = [getattr(family, "trial_episodes", 0) for family in self.definitions]
        return max(lengths) if lengths and all(lengths) else None

    @property
    def same_as_train(self) -> bool:
        """Whether this is a test set, and every task of it is also a training task."""
        return self.split == "test" and bool(self and among(self.ids, self.other_ids).all())

    @property
    def whole_families(self) -> Bools:
        """For each of `definitions`, whether the set holds every task of its finite space."""
        sizes = []
        for kind, rows in zip(self.kinds, self.members, strict=True):
            size = count_tasks(kind, kind.space)
            if kind.added_physics and kind.family.name in self.shared_families:  # Listed physics.
                params = self.params_at(rows)
                physics = np.column_stack([params[name] for name in kind.added_physics])
                size = count_tasks(kind, kind.family.task_space) * len(np.unique(physics, axis=0))
            sizes.append(size)
        return np.bincount(self.family_indices) >= np.array(sizes)

    @property
    def family_ranks(self) -> Ints:
        """For each task, how many tasks of its family come before it, `(len(self),)`."""
        ranks = np.empty(len(self), np.int64)
        numbers = np.array([self.families.index(each.name) for each in self.definitions], int)
        for _, positions in group_by(numbers[self.family_indices]):
            ranks[positions] = np.arange(len(positions))
        return ranks

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the rules and of the tasks in their order."""
        return self.table.sha256(json.dumps(self.rules, sort_keys=True))[:FINGERPRINT_DIGITS]

    @property
    def ids(self) -> Ints:
        """The tasks' ids, `(len(self),)`."""
        return self.table.ids

    @functools.cached_property
    def goals(self) -> Floats:
        """The tasks' goals `(len(self), goal_size)`. Shorter goals are padded with zeros."""
        goals = self.table.goals(np.arange(len(self)))
        goals.flags.writeable = False
        return goals

    def params_at(self, positions: Ints) -> dict[str, Floats]:
        """The parameters `(n, ...)` of the tasks at `positions`, which are of one kind."""
        return self.kinds[int(self.family_indices[positions[0]])].unpack(self.table.rows[positions])

    def sample(self, count: int, seed: int | None = None) -> list[Task]:
        """Draw `count` tasks, spread evenly over the families.

        No task repeats until the set is used up. Without a seed, every call draws afresh.
        """
        count = arguments.integer("the number of tasks to sample", count)
        check_size(count)
        if not self:
            raise ConfigError(f"cannot sample from {self.describe()}: it is empty")
        key = key_of("sample", self.fingerprint, arguments.seed_or_entropy(seed))
        return self.table.tasks(meta_batches.sample(self.members, key, count))

    def position(self, task: Task) -> int:
        """Where `task` stands in the set. Any other task is a `ForeignTaskError`."""
        if not isinstance(task, Task):
            kind = f"{type(task).__module__}.{type(task).__name__}".removeprefix("builtins.")
            raise ConfigError(
                f"expected a Task, such as benchmark.train_tasks[0], got the {kind} {task!r:.80}"
            )
        if (position := int(self.table.find(np.array(task.id)))) >= 0:
            return position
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

    def positions(self, tasks: Sequence[Task]) -> Ints:
        """`position` for each of `tasks`, `(len(tasks),)`."""
        found = self.table.find(np.array([task.id for task in tasks], np.int64))
        if (found < 0).any():
            self.position(tasks[int(found.argmin())])
        return found

    def describe(self) -> str:
        """A phrase that names the set in a message."""
        kind = f"{self.split} set" if self.split else "task set"
        return f"the {kind} of {len(self)} tasks ({self.fingerprint})"

    def replace(self, tasks: Iterable[Task] | TaskTable | None = None, **changes: Any) -> TaskSet:
        """A set like this one, with other tasks or with some of the constructor's arguments changed."""
        if any(changes.get(rule, value) != value for rule, value in self.rules.items()):
            changes.setdefault("benchmark_fingerprint", None)
        if "notes" in changes:  # Those about this set may not hold for the new one.
            changes["notes"] = [note for note in changes["notes"] if note not in self._own_notes]
        return TaskSet(self.table if tasks is None else tasks, **{**self._settings(), **changes})

    def to_frame(self) -> frames.DataFrame:
        """A pandas row for each task: `task_id`, `family`, `split`, `goal_0`, ... and `params/...`.

        A parameter of several numbers takes several columns. What a family lacks is NaN.
        """
        columns: dict[str, Array] = {}
        for kind, rows in zip(self.kinds, self.members, strict=True):
            parts = frames.spread("goal", self.goals[rows, : kind.goal_size])
            for name, values in self.params_at(rows).items():
                parts |= frames.spread(f"params/{name}", values)
            for name, values in parts.items():
                columns.setdefault(name, np.full(len(self), np.nan))[rows] = values
        families = [self.definitions[number].name for number in self.family_indices.tolist()]
        splits = [self.split or SPLIT_CODES[code] for code in self.table.splits.tolist()]
        return frames.frame({"task_id": self.ids, "family": families, "split": splits, **columns})

    @functools.cached_property
    def members(self) -> list[Ints]:
        """For each of `kinds`, the positions of its tasks."""
        return [positions for _, positions in group_by(self.family_indices)]

    def _give_splits(self, table: TaskTable) -> TaskTable:
        """A task that has no split takes the set's, unless it belongs to the other side or to both."""
        unknown = table.splits == 0
        if self.split is None or not unknown.any():
            return table
        shared = np.array([family.name in self.shared_families for family in self.definitions])
        other = np.where(shared, 0, SPLIT_CODES.index(_OTHER_SPLIT.get(self.split))).astype(np.int8)
        own = np.int8(SPLIT_CODES.index(self.split))
        given = np.where(among(table.ids, self.other_ids), other[table.kind_indices], own)
        splits = np.where(unknown, given, table.splits)
        return table if np.array_equal(splits, table.splits) else table.with_splits(splits)

    def _derive_notes(self) -> Iterator[str]:
        if self and (changed := changed_rules(self)):
            yield f"Not the standard rules: {', '.join(changed)}."
        if added := sorted({name for kind in self.kinds for name in kind.added_physics}):
            yield f"Not the standard physics: tasks have their own hidden {', '.join(added)}."
        for origin, word in (("train", "training"), ("validation", "validation"), ("test", "test")):
            count = np.count_nonzero(self.table.splits == SPLIT_CODES.index(origin))
            if count and origin != (self.split or "train"):
                yield (
                    f"The {self.split or 'task'} set of {counted(len(self), 'task')} includes "
                    f"{counted(int(count), f'{word} task')}, by the split that they came from."
                )

    def _settings(self) -> dict[str, Any]:
        origin = ("split", "other_ids", "benchmark_fingerprint", "shared_families")
        settings = {name: getattr(self, name) for name in origin}
        return {**self.rules, **settings, "notes": self.given_notes}

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Task]:
        for start in range(0, len(self), CHUNK):
            yield from self.table.tasks(slice(start, start + CHUNK))

    def __contains__(self, task: object) -> bool:
        return isinstance(task, Task) and bool(self.table.find(np.array(task.id)) >= 0)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Task: ...
    @overload
    def __getitem__(self, index: slice | str | Sequence[int] | Array) -> TaskSet: ...
    def __getitem__(self, index: Any) -> Task | TaskSet:
        """One task, or the set of a slice, of positions, of a mask or of a family's name."""
        try:
            return self.table.task(indexing.check_position(operator.index(index), len(self)))
        except TypeError:
            pass
        if isinstance(index, slice):
            return self.replace(self.table.take(index))
        if isinstance(index, str):
            index = indexing.select_family(index, self.definitions, self.family_indices)
        return self.replace(self.table.take(indexing.select_positions(index, len(self))))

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
        both = TaskTable.join([self.table, other.table])
        return self.replace(
            both.take(np.delete(np.arange(len(both)), repeats(both.ids))),
            split=self.split if same_split else None,
            other_ids=np.concatenate([self.other_ids, other.other_ids]) if same_split else (),
            notes=dict.fromkeys(self.given_notes + other.given_notes),
            shared_families=self.shared_families + other.shared_families,
            benchmark_fingerprint=self.benchmark_fingerprint if same_benchmark else None,
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TaskSet):
            return NotImplemented
        return self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("TaskSet", self.table, self._settings())

    def __repr__(self) -> str:
        families = self.families[0] if len(self.families) == 1 else f"{len(self.families)} families"
        rules = ", ".join(f"{rule}={value}" for rule, value in self.rules.items())
        return (
            f"<TaskSet of {len(self)} tasks from {families}, split={self.split!r}, {rules}, "
            f"fingerprint={self.fingerprint}>"
        )


def as_table(tasks: object) -> TaskTable:
    """`tasks` as a table, if it is a collection of tasks."""
    if isinstance(tasks, TaskSet):
        return tasks.table
    return tasks if isinstance(tasks, TaskTable) else TaskTable.from_tasks(as_tasks(tasks))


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


def first_of_each_family(tasks: TaskSet, count: int) -> TaskSet:
    """At most `count` tasks in all, which the families give in turn from their first."""
    return tasks[np.sort(np.argsort(tasks.family_ranks, kind="stable")[:count])]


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


def _as_ids(given: Iterable[int]) -> Ints:
    """Distinct ids in an array that cannot change. One that cannot already is taken as it is."""
    if isinstance(given, np.ndarray) and not given.flags.writeable:
        return given
    ascending = np.sort(given if isinstance(given, np.ndarray) else np.fromiter(given, np.int64))
    ids: Ints = ascending[np.diff(ascending, prepend=-1) > 0]
    ids.flags.writeable = False
    return ids


def _unpickled(tasks: TaskTable | tuple[Task, ...], settings: dict[str, Any]) -> TaskSet:
    if isinstance(tasks, tuple):  # Release 0.2.0 marked shared tasks only by giving them no split.
        others = settings["other_ids"]
        shared = {task.family for task in tasks if task.split is None and task.id in others}
        settings = {**settings, "shared_families": shared}
    return TaskSet(tasks, **settings)
