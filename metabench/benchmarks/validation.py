"""Drawing a benchmark's validation tasks: more of what it trains on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from metabench.benchmarks.drawn import TASKS_PER_FAMILY, Member
from metabench.errors import ConfigError
from metabench.families.registry import METAWORLD_PREFIX
from metabench.tasks.drawing import draw_splits, draw_validation
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet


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
    if adapted and len(train) == TASKS_PER_FAMILY * len(train.families):
        from metabench.benchmarks.metaworld import draw_families

        # A seed of two numbers starts a stream that no benchmark of Meta-World's has.
        drawn = draw_families(train.definitions, [seed, 1])
        return [task for task in drawn if task.id not in taken[task.definition.identity]]
    tasks = []
    for member in members or _whole_families(train, seed, shift):
        used = taken[member.family.identity]
        drawn = draw_validation(member.narrowed_family(), seed, member.count, shift, used)
        if not drawn:
            raise ConfigError(f"every task that {member.family.name} could train on is in use")
        tasks += member.adopt(drawn)
    return tasks


def _whole_families(train: TaskSet, seed: int, shift: str | None) -> list[Member]:
    """A manifest records no task spaces, so drawing its tasks again shows that none was narrowed."""
    counts = Counter(task.definition for task in train)
    for family, count in counts.items():
        if not all(task in train for task in draw_splits(family, seed, count, 0, shift).train):
            raise ConfigError(
                f"its {family.name} tasks were given one by one, or come from a narrowed space that "
                "only its YAML file or its call of from_families records"
            )
    return [Member(family, {}, count) for family, count in counts.items()]
