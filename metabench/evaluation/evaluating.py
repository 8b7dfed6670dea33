"""The adapt-then-test protocol."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array, Floats
from metabench._util.progress import track
from metabench.errors import ConfigError
from metabench.evaluation import floors, lockboxes
from metabench.evaluation.adapting import Adaptation, ByAgent, ByFunction, ByMemory, adapt_and_score
from metabench.evaluation.options import (
    TRIAL_STANDS_FOR,
    Options,
    check_sampler_options,
    is_agent,
    resolve,
    without_trial,
)
from metabench.evaluation.result import Measured, Result, Trials
from metabench.evaluation.trials import Schedule
from metabench.runtime.randomization import Randomization
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.workers.protocol import versions
from metabench.runtime.wrapping import Wrapper
from metabench.runtime.wrapping.interface import is_built_in
from metabench.tasks.task_set import TaskSet, runnable
from metabench.verification.sources import verify
from metabench.wrappers.names import as_wrappers, short_name
from metabench.wrappers.normalizers import frozen_copy


def evaluate(
    policy: Any,
    tasks: TaskSet,
    adapt: Callable[[Any, Rollouts], Any] | None = None,
    adaptation_steps: int | None = None,
    adaptation_episodes: int | None = None,
    episodes: int | None = None,
    seed: int = Options.seed,
    *,
    trial: int | None = None,
    meta_batch_size: int | None = Options.meta_batch_size,
    progress: bool = False,
    hide_tasks: bool | None = Options.hide_tasks,
    restore_memory: bool | None = Options.restore_memory,
    control: bool = Options.control,
    demonstrations: int = Options.demonstrations,
    **options: Any,
) -> Result:
    """Let a policy adapt to each task, then score it on the same number of whole episodes of each.

    Each task gets one trial. Those of a finite space that `tasks` holds whole get 400 or more together.

    Args:
        policy: one policy, or a list with one for each of `tasks`; every meta-batch starts from a
            copy. Or an agent written for Meta-World's evaluation protocol.
        adapt: `adapt(policy, rollouts)` gets a whole meta-batch's rollouts, and returns either
            policy form. With None, a task's adaptation and scored episodes are one trial in one
            environment, after a single `policy.reset()`.
        adaptation_steps: how often to adapt, by default once; 0 scores the policy as it is, afresh
            in each episode.
        adaptation_episodes: the episodes for each task in each of those steps, by default 10.
        episodes: the scored episodes for each task, by default 3.
        trial: in place of those four, run this many episodes of each task in a row. The last one is
            the score, and the result's `curve` has each. A policy that was trained in an environment
            with `trial=` also needs that environment's `wrappers`.
        meta_batch_size: the trials that run at once. By default it is the number of tasks, up to
            500, and about 100 on a small space that is scored whole. The last meta-batch is filled
            up with trials that are not scored again.
        progress: show a progress bar, if a terminal or a notebook is watching.
        hide_tasks: run the trials in a shuffled order, and give `adapt` rollouts without tasks, ids,
            goals, families or parameters. It is on unless the policy is a list or the tasks'
            expert. False declares that the policy sees the tasks, and the result says so.
        restore_memory: start each scored episode from the memory that adaptation left, so that
            none profits from another. It is on, but an agent must restore its own memory.
        control: also score the policy without what it found out about the task. In a trial, its
            memory is wiped before each episode; otherwise it is adapted on another task's episodes.
        demonstrations: in each adaptation step, give `adapt` this many of the expert's episodes for
            each task, as seen through the wrappers, in place of the policy's `adaptation_episodes`.
        options: the Sampler's `workers`, `threads`, `backend`, `address`, `timeout`,
            `max_restarts`, `wrappers`, `randomize` and `action_repeat`. Normalisers and curricula
            are frozen.
    """
    counts = dict(
        zip(TRIAL_STANDS_FOR, (adaptation_steps, adaptation_episodes, episodes), strict=True)
    )
    given = Options(
        **without_trial({**counts, "trial": trial}, adapt),
        seed=seed,
        meta_batch_size=meta_batch_size,
        hide_tasks=hide_tasks,
        restore_memory=restore_memory,
        control=control,
        demonstrations=demonstrations,
    )
    arguments.flag("progress", progress)
    settings = resolve(given, policy, runnable(tasks), adapt)
    schedule = Schedule(tasks, settings, policy)
    sampling = _sampler_options(options, tasks, schedule.meta_batch_size)
    with _adaptation(policy, adapt, tasks, schedule.meta_batch_size, settings, sampling) as learner:
        scores = _run(learner, schedule, progress)
        report = verify([each.report() for each in learner.verified], tasks)
    return Result(
        **_about_tasks(tasks),
        **_measurements(scores, schedule, tasks),
        **_references(scores, schedule, tasks, learner, sampling),
        protocol=_protocol(learner, tasks, sampling),
        seed=settings.seed,
        versions=_versions(),
        report=report.to_dict(),
        own_wrappers=tuple(type(w).__name__ for w in sampling["wrappers"] if not is_built_in(w)),
        diverged=learner.diverged,
    )


def evaluation_wrappers(trained: Sequence[Wrapper]) -> list[Wrapper]:
    """A training's wrappers without those that end episodes, since evaluation scores whole ones."""
    return [wrapper for wrapper in trained if not wrapper.ends_episodes]


def check_whole_episodes(wrappers: Sequence[Wrapper]) -> None:
    """Refuse wrappers that `evaluation_wrappers` would have left out."""
    if ending := [short_name(wrapper) for wrapper in wrappers if wrapper.ends_episodes]:
        raise ConfigError(
            f"evaluation scores whole episodes, and with {ending[0]}, success at the last "
            "step could be success at any step: leave that wrapper out"
        )


def _sampler_options(given: Mapping[str, Any], tasks: TaskSet, rows: int) -> dict[str, Any]:
    """With frozen copies of the normalisers, and only the current lessons."""
    check_sampler_options(given)
    wrappers = [frozen_copy(wrapper) for wrapper in as_wrappers(given.get("wrappers"))]
    check_whole_episodes(wrappers)
    workers = arguments.integer("workers", given.get("workers", 0), minimum=0)
    return {
        **given,
        "workers": min(workers, rows),  # A row's environments stay on one worker.
        "wrappers": wrappers,
        "randomize": Randomization(given.get("randomize"), tasks).lessons,
        "action_repeat": arguments.integer("action_repeat", given.get("action_repeat", 1)),
    }


def _adaptation(policy: Any, adapt: Any, *settings: Any) -> Adaptation:
    if is_agent(policy):
        return ByAgent(*settings)
    return ByMemory(*settings) if adapt is None else ByFunction(adapt, *settings)


class _TrialScores(NamedTuple):
    """Each trial's means `(points, 3, trials)`, and whether its very first episode ended solved."""

    curve: Floats
    control: Floats | None
    first_episode: Floats


def _run(learner: Adaptation, schedule: Schedule, progress: bool) -> _TrialScores:
    points = learner.options.adaptation_steps + 1
    per_batch = points + learner.options.control
    stages = adapt_and_score(learner, schedule)
    episodes = list(track(stages, "Evaluating", len(schedule) * per_batch) if progress else stages)
    means = [each.mean(axis=2) for each in episodes]
    by_stage = np.array([schedule.by_trial(means[at::per_batch]) for at in range(per_batch)])
    control = by_stage[points:] if learner.options.control else None
    if control is not None and not isinstance(learner, ByMemory):
        control = control[..., schedule.others.argsort()]  # It counts for the task that it ran on.
    first_episode = schedule.by_trial([each[1, :, 0] for each in episodes[::per_batch]])
    return _TrialScores(by_stage[:points], control, first_episode)


def _family_names(tasks: TaskSet) -> Array:
    return np.array([family.name for family in tasks.definitions])


def _about_tasks(tasks: TaskSet) -> dict[str, Any]:
    shared = tasks.families if tasks.same_as_train else tasks.shared_families
    tested = {family: tasks[family] for family in shared if tasks.split == "test"}
    partly = {family: own for family, own in tested.items() if not own.same_as_train}
    return {
        "task_ids": tuple(tasks.ids.tolist()),
        "families": tuple(_family_names(tasks)[tasks.family_indices].tolist()),
        "fingerprint": tasks.fingerprint,
        "benchmark_fingerprint": tasks.benchmark_fingerprint,
        "split": tasks.split,
        "shared_families": tuple(family for family in shared if family not in partly),
        "trained_on": sum(int(np.isin(own.ids, own.other_ids).sum()) for own in partly.values()),
        "structures": lockboxes.structures(tasks),
    }


def _measurements(scores: _TrialScores, schedule: Schedule, tasks: TaskSet) -> dict[str, Any]:
    def measured(points: Floats) -> Measured:
        success, final_success, mean_return = points.swapaxes(0, 1)
        if not tasks.has_success:
            return Measured(None, None, mean_return)
        return Measured(success, final_success, mean_return)

    counts = tuple(schedule.counts.tolist())
    control = None if scores.control is None else measured(scores.control)
    trials = Trials(counts, measured(scores.curve), control)
    return {
        "measured": trials.measured.task_means(counts),
        "control_measured": control and control.task_means(counts),
        "trials": trials if max(counts) > 1 else None,
    }


def _references(
    scores: _TrialScores,
    schedule: Schedule,
    tasks: TaskSet,
    learner: Adaptation,
    sampling: Mapping[str, Any],
) -> dict[str, Any]:
    """For puzzles and lockboxes: the floor, the scores to expect, and any leak that the floor proves."""
    if (lowest := floors.family_floors(tasks, sampling["randomize"])) is None:
        return {}
    blind = {"the first episode": scores.first_episode}
    if scores.control is not None and isinstance(learner, ByMemory):
        blind["the control with its memory wiped"] = scores.control[0, 1]
    leaks = floors.find_leaks(blind, tasks.family_indices[schedule.positions], tasks, lowest)
    names, sizes = _family_names(tasks), np.bincount(tasks.family_indices)
    return {
        "floor": float(np.average(lowest, weights=sizes)),
        "floors": {
            n: float(np.average(lowest, weights=sizes * (names == n))) for n in tasks.families
        },
        **floors.expected_scores(tasks, learner.options, sampling),
        "leaks": tuple(leaks) if learner.options.hide_tasks else (),
    }


def _protocol(learner: Adaptation, tasks: TaskSet, sampling: Mapping[str, Any]) -> dict[str, Any]:
    options = learner.options
    return {
        "adaptation": learner.name if options.adaptation_steps else None,
        "adaptation_steps": options.adaptation_steps,
        "adaptation_episodes": options.adaptation_episodes if options.adaptation_steps else 0,
        "episodes": options.episodes,
        "demonstrations": options.demonstrations,
        "hide_tasks": options.hide_tasks,
        "restore_memory": options.restore_memory,
        **tasks.rules,
        "action_repeat": sampling["action_repeat"],
        "wrappers": [repr(wrapper) for wrapper in sampling["wrappers"]],
        "randomize": {name: repr(lesson.value) for name, lesson in sampling["randomize"].items()},
    }


def _versions() -> dict[str, str]:
    packages = {"gymnasium": gymnasium.__version__, "numpy": np.__version__}
    return {**versions(), **packages, "python": platform.python_version()}
