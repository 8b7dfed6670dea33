"""A benchmark: a train task set and a test task set."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from metabench._util import arguments, files, frames
from metabench._util.notebook import HasCard
from metabench._util.resources import require
from metabench.benchmarks import drawing, manifest
from metabench.benchmarks.drawing import Drawn, Member, TaskPhysics
from metabench.envs.single import Env, make
from metabench.errors import ConfigError
from metabench.tasks.compatibility import check_horizon, check_same_spaces, common_horizon
from metabench.tasks.drawing import TASKS_PER_FAMILY, is_shared
from metabench.tasks.registry import find_family
from metabench.tasks.task import Task
from metabench.tasks.task_set import FINGERPRINT_DIGITS, TaskSet, as_tasks, of_benchmark

_NAMED_OVERLAPS = 5


@dataclass(frozen=True, eq=False)
class Benchmark(HasCard):
    """Fixed train and test tasks. Make one with a suite, `mb.load`, `from_families` or `from_tasks`.

    Attributes:
        name: such as "ML1:pick-place". It says so if the benchmark is not the standard one.
        seed: the seed that picked the tasks; None if they were given.
        train_tasks, test_tasks: the two task sets. An MT benchmark's test set is empty.
        shift: how test tasks were drawn apart from training tasks, or None.
        versions: those of the other packages that the tasks depend on.
    """

    name: str
    seed: int | None
    train_tasks: TaskSet
    test_tasks: TaskSet
    shift: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    _members: Sequence[Member] = field(default=(), init=False)

    def __post_init__(self) -> None:
        train, test = self.train_tasks, self.test_tasks
        if (
            not all(isinstance(side, TaskSet) for side in (train, test))
            or train.rules != test.rules
        ):
            raise ConfigError(
                "a benchmark's sides are task sets with the same rules: use Benchmark.from_tasks"
            )
        if both := [task for task in train if task in test and not is_shared(task, train.notes)]:
            named = ", ".join(f"{task!r} (id {task.id})" for task in both[:_NAMED_OVERLAPS])
            more = f" and {len(both) - _NAMED_OVERLAPS} more" if len(both) > _NAMED_OVERLAPS else ""
            raise ConfigError(
                f"train and test overlap in {len(both)} of their tasks: {named}{more}. A test task "
                "must be new to the learner: take these out of one side, or give the sides separate "
                "task spaces."
            )
        fingerprint = self.fingerprint
        for split, tasks in (("train", train), ("test", test)):
            side = tasks if tasks.split == split else tasks.replace(split=split)
            object.__setattr__(self, f"{split}_tasks", of_benchmark(side, fingerprint))

    @staticmethod
    def from_families(
        train: Sequence[drawing.MemberLike],
        test: Sequence[drawing.MemberLike] = (),
        seed: int = 0,
        *,
        name: str = "custom",
        tasks_per_family: int = TASKS_PER_FAMILY,
        shift: str | None = None,
        goal_visible: bool | None = None,
        random_init: bool = False,
        horizon: int | None = None,
        physics: TaskPhysics | None = None,
        vary: str = "all",
    ) -> Benchmark:
        """Draw a benchmark of your own. A family on both sides has other tasks on each.

        Args:
            train, test: lists of family names, of single tasks, or of mappings with the key
                "family" and any of "options", "tasks" (how many), "task_space" (narrower
                distributions for some of the family's task parameters) and "physics" (the entry's
                own, which replaces the benchmark's name by name).
            goal_visible: by default, goals are shown only if there is no test side.

        The other arguments are those of `mb.ML1`.
        """
        seed = arguments.integer("seed", seed, minimum=0)
        count = arguments.integer("tasks_per_family", tasks_per_family)
        members = drawing.as_members("train", train, count, physics, vary)
        drawn = drawing.draw_benchmark(
            members, drawing.as_members("test", test, count, physics, vary), seed, shift
        )
        rules = {"goal_visible": goal_visible, "random_init": random_init, "horizon": horizon}
        benchmark = _custom(name, seed, shift, drawn, rules)
        object.__setattr__(benchmark, "_members", [m for m in members if isinstance(m, Member)])
        return benchmark

    @staticmethod
    def from_tasks(
        train: Iterable[Task],
        test: Iterable[Task] = (),
        *,
        name: str = "custom",
        goal_visible: bool | None = None,
        random_init: bool | None = None,
        horizon: int | None = None,
    ) -> Benchmark:
        """A benchmark of exactly these tasks, none of which may be on both sides.

        A rule that is not given is that of the task sets, if those are passed rather than lists.
        """
        rules = {"goal_visible": goal_visible, "random_init": random_init, "horizon": horizon}
        sets = [side for side in (train, test) if isinstance(side, TaskSet) and side]
        for rule, chosen in rules.items():
            if chosen is None and sets:
                rules[rule], other = sets[0].rules[rule], sets[-1].rules[rule]
                if rules[rule] != other:
                    raise ConfigError(
                        f"{rule} is {rules[rule]} in the train set and {other} in the test set, but "
                        f"a benchmark has one. Choose it with {rule}=."
                    )
        given = Drawn(list(as_tasks(train)), list(as_tasks(test)), [])
        return _custom(name, None, None, given, rules)

    @functools.cached_property
    def validation_tasks(self) -> TaskSet:
        """For tuning: other tasks of the training families, in neither split.

        They are drawn like the training tasks, on first use, and are outside the fingerprint. A
        family with no task to spare is left out, and the set's notes say so.
        """
        train, test = self.train_tasks, self.test_tasks
        try:
            tasks = drawing.validation_tasks(train, test, self.seed, self.shift, self._members)
        except ConfigError as error:
            raise ConfigError(
                f"{self.name} has no validation tasks: {error}. Hold out a slice of train_tasks."
            ) from None
        notes = list(train.notes)
        drawn = {task.family for task in tasks}
        if missing := [name for name in train.families if name not in drawn]:
            notes.append(f"No task is left for validation in {', '.join(missing)}.")
        used = (task.id for task in (*train, *test))
        return train.replace(tasks, split="validation", other_ids=used, notes=notes)

    @property
    def fingerprint(self) -> str:
        """A hash of both task sets. Equal fingerprints mean the same tasks under the same rules."""
        both = f"{self.train_tasks.fingerprint} {self.test_tasks.fingerprint}"
        return hashlib.sha256(both.encode()).hexdigest()[:FINGERPRINT_DIGITS]

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of results should know, such as that train and test share tasks."""
        return tuple(dict.fromkeys(self.train_tasks.notes + self.test_tasks.notes))

    @property
    def train_classes(self) -> dict[str, Callable[..., Env]]:
        """As in Meta-World: for each family, what makes an environment for its training tasks."""
        return _Factories(self.train_tasks)

    @property
    def test_classes(self) -> dict[str, Callable[..., Env]]:
        """Likewise for the test tasks."""
        return _Factories(self.test_tasks)

    def save(self, path: files.PathLike) -> None:
        """Write a JSON manifest, which `mb.load` opens."""
        head = {
            "name": self.name,
            "seed": self.seed,
            "fingerprint": self.fingerprint,
            "rules": self.train_tasks.rules,
            "shift": self.shift,
            "versions": dict(self.versions),
            "notes": list(self.notes),
        }
        manifest.write(path, head, self.train_tasks, self.test_tasks)

    def to_frame(self) -> frames.DataFrame:
        """A pandas row for each training task, then for each test task, as in `TaskSet.to_frame`."""
        sides = [side.to_frame() for side in (self.train_tasks, self.test_tasks) if side]
        return require("pandas", "viz").concat(sides, ignore_index=True)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Benchmark):
            return NotImplemented
        return self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        notes = "".join(f". {note.rstrip('.')}" for note in self.notes)
        return (
            f"<Benchmark {self.name}, seed={self.seed}: {len(self.train_tasks)} train and "
            f"{len(self.test_tasks)} test tasks, fingerprint={self.fingerprint}{notes}>"
        )


def paired(
    train: Sequence[Task], test: Sequence[Task], notes: Iterable[str], **rules: Any
) -> tuple[TaskSet, TaskSet]:
    """A train and a test set that run under the same rules, and know each other's ids."""
    families = list({t.definition.identity: t.definition for t in (*train, *test)}.values())
    check_same_spaces(families)
    if rules.get("horizon") is None:
        rules["horizon"] = common_horizon(families)
    check_horizon(families, arguments.integer("horizon", rules["horizon"]))
    rules["notes"] = tuple(notes)
    return (
        TaskSet(train, split="train", other_ids=(task.id for task in test), **rules),
        TaskSet(test, split="test", other_ids=(task.id for task in train), **rules),
    )


def _custom(
    name: str, seed: int | None, shift: str | None, drawn: Drawn, rules: Mapping[str, Any]
) -> Benchmark:
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"a benchmark's name must be some text, got {name!r}")
    if not drawn.train:
        raise ConfigError("train is empty, but a benchmark needs at least one training task")
    given = {rule: value for rule, value in rules.items() if value is not None}
    sets = paired(*drawn, **{"goal_visible": not drawn.test, **given})
    return Benchmark(name, seed, *sets, shift, drawing.versions_of(sets))


class _Factories(dict[str, Callable[..., Env]]):
    """Keyed by versioned names. A bare name is understood, and a wrong one is explained."""

    def __init__(self, tasks: TaskSet) -> None:
        for name in tasks.families:
            own = tasks.replace(task for task in tasks if task.family == name)
            self[name] = functools.partial(make, own)

    def __missing__(self, name: str) -> Callable[..., Env]:
        if (full := find_family(name).name) in self:
            return self[full]
        raise KeyError(f"this side of the benchmark has no {full}. It has {', '.join(self)}.")
