"""Drawing a benchmark's tasks from lists of families, parts of task spaces and single tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from metabench import arguments
from metabench.draws.distributions import Distribution
from metabench.errors import ConfigError
from metabench.families.base import BaseFamily
from metabench.tasks.drawing import SHIFTS, draw_splits
from metabench.tasks.notes import shared_note
from metabench.tasks.task import Task, task_rows, tasks_from_rows
from metabench.tasks.task_set import check_same_spaces, check_size

TASKS_PER_FAMILY = 50
SHIFT_NOTE = "Training tasks come from the inner part of the task space, test tasks from the outer."


class Drawn(NamedTuple):
    """A benchmark's tasks, with what its notes must say about them."""

    train: list[Task]
    test: list[Task]
    notes: list[str]


@dataclass(frozen=True)
class Member:
    """Tasks that are yet to be drawn. Equal members of the two sides are drawn apart."""

    family: BaseFamily
    narrowed: Mapping[str, Distribution] = field(hash=False)
    count: int = field(compare=False)

    def narrowed_family(self) -> BaseFamily:
        """A copy of the family with the narrowed task space, to draw from."""
        if not self.narrowed:
            return self.family
        # `copy.copy` would return the registry's one instance, which must keep its whole space.
        part = object.__new__(type(self.family))
        vars(part).update(vars(self.family), task_space={**self.family.task_space, **self.narrowed})
        return part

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
    whole = [split.train for m, split in splits.items() if split.shared and not m.narrowed]
    drawn = Drawn([], [], [*map(shared_note, whole), *([SHIFT_NOTE] if shift else [])])
    for each in train:
        drawn.train.extend([each] if isinstance(each, Task) else each.adopt(splits[each].train))
    for each in test:
        drawn.test.extend([each] if isinstance(each, Task) else each.adopt(splits[each].test))
    return drawn
