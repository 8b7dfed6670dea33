"""A benchmark: a train task set and a test task set."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from metabench import files
from metabench.benchmarks import manifest
from metabench.envs.single import Env, make
from metabench.tasks.task import Task
from metabench.tasks.task_set import FINGERPRINT_DIGITS, TaskSet, check_same_spaces


@dataclass(frozen=True, eq=False)
class Benchmark:
    """Fixed train and test tasks. Make one with `mb.ML1`, another suite, or `mb.load`.

    Attributes:
        seed: the seed that picked the tasks; None if they were given.
        shift: how test tasks were drawn apart from training tasks, or None.
        versions: those of the other packages that the tasks depend on.
    """

    name: str
    seed: int | None
    train_tasks: TaskSet
    test_tasks: TaskSet
    shift: str | None = None
    versions: Mapping[str, str] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        """A hash of both task sets. Equal fingerprints mean the same tasks under the same rules."""
        both = f"{self.train_tasks.fingerprint} {self.test_tasks.fingerprint}"
        return hashlib.sha256(both.encode()).hexdigest()[:FINGERPRINT_DIGITS]

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader of results should know, such as that train and test share tasks."""
        return self.train_tasks.notes

    @property
    def train_classes(self) -> dict[str, Callable[..., Env]]:
        """As in Meta-World: for each family, what makes an environment for its training tasks."""
        return _factories(self.train_tasks)

    @property
    def test_classes(self) -> dict[str, Callable[..., Env]]:
        """Likewise for the test tasks."""
        return _factories(self.test_tasks)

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
    families = list(
        {task.definition.identity: task.definition for task in (*train, *test)}.values()
    )
    check_same_spaces(families)
    if rules.get("horizon") is None:
        rules["horizon"] = max((family.horizon for family in families), default=1)
    rules["notes"] = tuple(notes)
    return (
        TaskSet(train, split="train", other_ids=(task.id for task in test), **rules),
        TaskSet(test, split="test", other_ids=(task.id for task in train), **rules),
    )


def _factories(tasks: TaskSet) -> dict[str, Callable[..., Env]]:
    by_family: dict[str, list[Task]] = {}
    for task in tasks:
        by_family.setdefault(task.family, []).append(task)
    return {name: functools.partial(make, tasks.replace(own)) for name, own in by_family.items()}
