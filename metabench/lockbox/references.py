"""What a lockbox's tasks hide, and what a score on them is read against."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from metabench._util import arguments
from metabench._util.arrays import Ints
from metabench.errors import ConfigError
from metabench.families.lockbox.generator import Wired, wirings_of
from metabench.families.lockbox.optimum import best_return
from metabench.runtime.explorers import FamilyExplorer
from metabench.tasks.table import TaskTable
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet, as_table


def wiring(tasks: Task | Iterable[Task]) -> Ints:
    """The wirings as int8 `(tasks, parts + 1, parts)`; for one task, without the first axis.

    `wiring[k, i, j]` is +1 if part `i` moves only while part `j` is thrown, -1 if only while `j` is at
    rest, and 0 otherwise. The last row is the lid's.
    """
    wirings = wirings_of(_lockboxes(tasks)[0])
    return wirings[0] if isinstance(tasks, Task) else wirings


def optimal_return(tasks: Task | Iterable[Task], episodes: int) -> float:
    """The most solved episodes that any policy can expect in a trial on one of `tasks`.

    It is exact, and for one episode it is the floor. The best policy knows which tasks the set holds,
    so a sample's optimum lies above that of all the wirings that it was drawn from.
    """
    episodes = arguments.integer("episodes", episodes)
    table, family = _lockboxes(tasks)
    if physics := [name for kind in table.kinds for name in kind.physics]:
        raise ConfigError(
            f"no optimum is known where tasks have their own {physics[0]}: leave physics= out"
        )
    if isinstance(tasks, TaskSet) and tasks.horizon < family.horizon:
        raise ConfigError(f"no optimum is known where horizon={tasks.horizon} cuts the tries short")
    if isinstance(tasks, TaskSet) and tasks.goal_visible:
        return float(episodes)
    return best_return(family.size, wirings_of(table), episodes)


def naive_explorer(tasks: Task | Iterable[Task]) -> Any:
    """A scripted policy like `mb.explorer(tasks)`, but one that knows nothing of wirings.

    It remembers what moved in which position, replays that, and tries something new as deep in the box
    as it can. Only a learner that does better shows that it uses the structure.
    """
    table, family = _lockboxes(tasks)
    if len({kind.family.name for kind in table.kinds}) > 1:
        raise ConfigError("an explorer plays one level, but these tasks are of both")
    return FamilyExplorer(family, family.naive_explorer())


def _lockboxes(tasks: object) -> tuple[TaskTable, Wired]:
    """The tasks, if they are lockboxes of one size, and the first one's family."""
    table = as_table([tasks] if isinstance(tasks, Task) else tasks)
    if not len(table):
        raise ConfigError("expected a lockbox's tasks, but there are none")
    families = [kind.family for kind in table.kinds]
    if others := [family.name for family in families if not isinstance(family, Wired)]:
        raise ConfigError(f"expected a lockbox's tasks, as mb.Lockbox has them, got {others[0]}'s")
    boxes = [family for family in families if isinstance(family, Wired)]
    if len(sizes := dict.fromkeys(family.size.name for family in boxes)) > 1:
        raise ConfigError(f"expected lockboxes of one size, got {arguments.quoted(sizes)}")
    return table, boxes[0]
