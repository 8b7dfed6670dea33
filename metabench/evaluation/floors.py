"""What scores on puzzles and lockboxes are read against: floors and explorers. One can prove a leak."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from metabench._util.arrays import Floats, Ints
from metabench._util.progress import track
from metabench.evaluation import lockboxes
from metabench.evaluation.options import Options
from metabench.families.lockbox.generator import Wired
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
_BATCH = 4096
"""The tasks on which an explorer runs at a time."""


def floor(tasks: Sequence[Task]) -> float | None:
    """The share of one puzzle's or lockbox's `tasks` that the best policy solves in one episode.

    None for another family, and where hidden physics lets a policy tell the tasks apart.
    """
    tasks = tasks if isinstance(tasks, TaskSet) else TaskSet(tasks)
    family = tasks.definitions[0]
    if not isinstance(family, Puzzle | Wired) or tasks.kinds[0].physics:
        return None
    return family.floor(tasks.params_at(np.arange(len(tasks))))


def family_floors(tasks: TaskSet, randomize: Mapping[str, Any]) -> Floats | None:
    """The floor of each of `tasks.definitions`. None unless all have one that holds in these episodes.

    A puzzle's is worked out for the standard physics. Under others, one attempt may serve all tasks.
    A lockbox's holds under any, since only counted tries read the wiring.
    """
    families = tasks.definitions
    if tasks.goal_visible or not all(isinstance(family, Puzzle | Wired) for family in families):
        return None
    if _without_visual(tasks, randomize).keys() - NOISES and not lockboxes.are_lockboxes(tasks):
        return None
    floors = [floor(tasks[members]) for members in tasks.members]
    return None if None in floors else np.array(floors)


def floor_of(tasks: TaskSet, randomize: Mapping[str, Any] | None = None) -> float | None:
    """The mean of `family_floors` over the tasks. It runs no episode."""
    if (floors := family_floors(tasks, randomize or {})) is None:
        return None
    return float(np.average(floors, weights=np.bincount(tasks.family_indices)))


def expected_scores(
    tasks: TaskSet, options: Options, sampling: Mapping[str, Any]
) -> dict[str, Any]:
    """A result's `explorer`, `naive_explorer` and `optimum`, for tasks that have a floor.

    The explorers are scored at each point of the evaluation's curve, under its noise and repeat.
    """
    adapting = options.adapting_episodes
    episodes = adapting + (options.episodes if options.restore_memory is False else 1)
    stepping = {
        "action_repeat": sampling["action_repeat"],
        "randomize": _without_visual(tasks, sampling["randomize"]),
    }
    is_game = lockboxes.is_plain_game(tasks, stepping)
    found: dict[str, Any] = {}
    for name in ("explorer", "naive_explorer") if lockboxes.are_lockboxes(tasks) else ("explorer",):
        if is_game:
            curves = [_game_curve(name, lockboxes.as_game(tasks), episodes)]
        else:
            parts = (tasks[rows] for rows in tasks.members)
            curves = [explorer_curve(part, episodes, 1, name, **stepping) for part in parts]
        curve = np.average(curves, axis=0, weights=np.bincount(tasks.family_indices))
        before = curve[: adapting : options.adaptation_episodes].tolist()
        found[name] = (*before, float(curve[adapting:].mean()))
    is_trial = options.episodes == 1 and adapting == options.adaptation_steps
    if is_game and is_trial and not options.demonstrations:
        found["optimum"] = lockboxes.optimum(tasks, episodes)
    return found


@functools.lru_cache(maxsize=32)
def _game_curve(name: str, tasks: TaskSet, episodes: int) -> Floats:
    return explorer_curve(tasks, episodes, 1, name)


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
    size, starts = min(len(tasks), _BATCH), range(0, len(tasks), _BATCH)
    with Sampler(tasks, size, envs, threads=threads, verify=False, **stepping) as sampler:
        solved = [
            np.asarray(sampler.collect(policy, tasks[at : at + size], episodes).final_success)
            for at in (track(starts, "Scoring an explorer") if len(starts) > 1 else starts)
        ]
    return np.asarray(np.concatenate(solved).reshape(-1, episodes).mean(axis=0))


def explorer_curve(
    tasks: TaskSet,
    episodes: int,
    threads: int | None = None,
    name: str = "explorer",
    **stepping: Any,
) -> Floats:
    """`by_episode` for the "explorer" or "naive_explorer" of the one family of `tasks`."""
    return by_episode(getattr(tasks.definitions[0], name)(), tasks, episodes, threads, **stepping)


def _without_visual(tasks: TaskSet, randomize: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in randomize.items() if name in tasks.definitions[0].parameters}
