"""What a puzzle's scores are read against: its floor and its explorer. A score can prove a leak."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metabench._util.arrays import Floats, Ints
from metabench.evaluation.options import Options
from metabench.samplers.sampler import Sampler
from metabench.tabletop import Puzzle
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet

LEAK_CHANCE = 1e-6
"""The most that the chance may be of finding a leak in an evaluation that has none."""
NOISES = ("action_noise", "observation_noise")
"""A policy could add these by itself, so a floor holds under them."""
_NOISY_TRIALS = 200
"""The least over which an explorer's score is averaged, where its episodes are random."""


def floor(tasks: Sequence[Task]) -> float | None:
    """The share of one puzzle's `tasks` that the best single attempt solves.

    None for another family, and where hidden physics lets a policy tell the tasks apart.
    """
    tasks = tasks if isinstance(tasks, TaskSet) else TaskSet(tasks)
    family = tasks.definitions[0]
    if not isinstance(family, Puzzle) or tasks.kinds[0].physics:
        return None
    return family.floor(tasks.params_at(np.arange(len(tasks))))


def family_floors(tasks: TaskSet, randomize: Mapping[str, Any]) -> Floats | None:
    """The floor of each of `tasks.definitions`. None unless all have one that holds in these episodes.

    Floors are worked out for the standard physics. Under others, one attempt may serve all tasks.
    """
    families = tasks.definitions
    if tasks.goal_visible or not all(isinstance(family, Puzzle) for family in families):
        return None
    if any(name not in NOISES for name in _without_visual(tasks, randomize)):
        return None
    floors = [floor(tasks[members]) for members in tasks.members]
    return None if None in floors else np.array(floors)


def floor_of(tasks: TaskSet, randomize: Mapping[str, Any] | None = None) -> float | None:
    """The mean of `family_floors` over the tasks. It runs no episode."""
    if (floors := family_floors(tasks, randomize or {})) is None:
        return None
    return float(np.average(floors, weights=np.bincount(tasks.family_indices)))


def explorer_points(
    tasks: TaskSet, options: Options, sampling: Mapping[str, Any]
) -> tuple[float, ...]:
    """What the explorers score at each point of an evaluation's curve, under its noise and repeat."""
    adapting = options.adapting_episodes
    episodes = adapting + (options.episodes if options.restore_memory is False else 1)
    stepping = {
        "action_repeat": sampling["action_repeat"],
        "randomize": _without_visual(tasks, sampling["randomize"]),
    }
    curves = [explorer_curve(tasks[rows], episodes, 1, **stepping) for rows in tasks.members]
    curve = np.average(curves, axis=0, weights=np.bincount(tasks.family_indices))
    return (
        *curve[: adapting : options.adaptation_episodes].tolist(),
        float(curve[adapting:].mean()),
    )


def find_leaks(
    scores: Mapping[str, Floats], families: Ints, tasks: TaskSet, floors: Floats
) -> Iterator[dict[str, Any]]:
    """The scores of a policy without memory of the task that chance cannot have put above the floor.

    Hidden tasks are dealt to the trials by a uniform shuffle, and no attempt solves more than the
    floor's share of them. The trials' successes are then negatively associated, whatever the policy
    and however alike its rows act, so Chernoff's bound holds as it does for independent coins.

    Args:
        scores: by their names, each trial's mean final success, `(trials,)`.
        families: each trial's position in `tasks.definitions`.
    """
    from scipy.special import rel_entr

    surprise_needed = -math.log(LEAK_CHANCE / (len(scores) * len(floors)))
    for number, (family, lowest) in enumerate(zip(tasks.definitions, floors.tolist(), strict=True)):
        for name, by_trial in scores.items():
            own = by_trial[families == number]
            rate = float(own.mean())
            surprise = len(own) * (rel_entr(rate, lowest) + rel_entr(1 - rate, 1 - lowest))
            if rate > lowest and surprise > surprise_needed:
                yield {"family": family.name, "score": name, "rate": rate, "floor": lowest}


def by_episode(
    policy: Any, tasks: TaskSet, episodes: int, threads: int | None = None, **stepping: Any
) -> Floats:
    """The share of `tasks` that end solved in each episode of a trial, `(episodes,)`."""
    envs = math.ceil(_NOISY_TRIALS / len(tasks)) if stepping.get("randomize") else 1
    with Sampler(tasks, len(tasks), envs, threads=threads, verify=False, **stepping) as sampler:
        solved = np.asarray(sampler.collect(policy, tasks, episodes=episodes).final_success)
    return np.asarray(solved.reshape(-1, episodes).mean(axis=0))


def explorer_curve(
    tasks: TaskSet, episodes: int, threads: int | None = None, **stepping: Any
) -> Floats:
    """`by_episode` for the explorer of the one family of `tasks`."""
    return by_episode(tasks.definitions[0].explorer(), tasks, episodes, threads, **stepping)


def _without_visual(tasks: TaskSet, randomize: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in randomize.items() if name in tasks.definitions[0].parameters}
