"""What a puzzle's scores are read against: its floor, and its scripted witnesses by episode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from metabench._util.arrays import Floats
from metabench.runtime.policies import explorer
from metabench.samplers.sampler import Sampler
from metabench.tabletop import Puzzle
from metabench.tasks.task import Task, task_rows
from metabench.tasks.task_set import TaskSet


def floor(tasks: TaskSet | Sequence[Task]) -> float | None:
    """The share of one puzzle's `tasks` that the best single attempt solves.

    None for another family, and where hidden physics lets a policy tell the tasks apart.
    """
    family = tasks[0].definition
    if not isinstance(family, Puzzle) or tasks[0].kind.physics:
        return None
    return family.floor(tasks[0].kind.unpack(task_rows(list(tasks))))


def references(tasks: TaskSet, episodes: int) -> tuple[float, Floats] | None:
    """The floor of a set of puzzles, and its explorers' success by episode `(episodes,)`.

    Each is the mean over the families, weighted by their tasks. None unless all have a floor.
    """
    floors, curves, sizes = [], [], []
    for part in _by_family(tasks):
        if tasks.goal_visible or (lowest := floor(part)) is None:
            return None
        floors.append(lowest)
        # After its trial an explorer only repeats itself.
        played = min(episodes, cast("Puzzle", part.definitions[0]).trial_episodes)
        curves.append(np.pad(explorer_curve(part, played, 1), (0, episodes - played), "edge"))
        sizes.append(len(part))
    return float(np.average(floors, weights=sizes)), np.average(curves, axis=0, weights=sizes)


def _by_family(tasks: TaskSet) -> Iterator[TaskSet]:
    return (tasks[positions] for positions in tasks.members)


def by_episode(policy: Any, tasks: TaskSet, episodes: int, threads: int | None = None) -> Floats:
    """The share of `tasks` that end solved in each episode of a trial, `(episodes,)`."""
    with Sampler(tasks, len(tasks), 1, threads=threads, verify=False) as sampler:
        rollouts = sampler.collect(policy, list(tasks), episodes=episodes)
    return np.asarray(rollouts.env_info["success"][..., -1].mean(axis=0))


def explorer_curve(tasks: TaskSet, episodes: int, threads: int | None = None) -> Floats:
    """`by_episode` for the explorer of the one family of `tasks`."""
    return by_episode(explorer(tasks), tasks, episodes, threads)
