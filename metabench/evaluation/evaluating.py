"""The adapt-then-test protocol."""

from __future__ import annotations

import inspect
import math
import platform
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Floats
from metabench._util.progress import track
from metabench.errors import ConfigError
from metabench.evaluation import floors, trials
from metabench.evaluation.result import Measured, Result
from metabench.runtime.randomization import Randomization
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.workers.protocol import versions
from metabench.runtime.wrapping import Wrapper
from metabench.tasks.task_set import TaskSet, runnable
from metabench.verification.sources import verify
from metabench.wrappers.names import as_wrappers, short_name
from metabench.wrappers.normalizers import frozen_copy

ADAPTATION_EPISODES = 10
LARGEST_META_BATCH = 500
SIZE_LIMIT = 1_000_000
PLACEMENT = ("workers", "threads", "backend", "address", "timeout", "max_restarts")
"""The Sampler's options for where episodes run, which never changes them."""
SAMPLER_OPTIONS = (*PLACEMENT, "wrappers", "randomize", "action_repeat")


def evaluate(
    policy: Any,
    tasks: TaskSet,
    adapt: Callable[[Any, Rollouts], Any] | None = None,
    adaptation_steps: int = 1,
    adaptation_episodes: int = ADAPTATION_EPISODES,
    episodes: int = 3,
    seed: int = 0,
    *,
    meta_batch_size: int | None = None,
    progress: bool = False,
    hide_tasks: bool = False,
    restore_memory: bool = False,
    control: bool = False,
    demonstrations: int = 0,
    **options: Any,
) -> Result:
    """Let a policy adapt to each task, then score it on the same number of whole episodes of each.

    Args:
        policy: one policy, or a list with one for each of `tasks`; every meta-batch starts from a
            copy. Or an agent written for Meta-World's evaluation protocol.
        adapt: `adapt(policy, rollouts)` gets a whole meta-batch's rollouts, and returns either
            policy form. With None, a task's adaptation and scored episodes are one trial in one
            environment, after a single `policy.reset()`.
        adaptation_steps: how often to adapt; 0 scores the policy as it is, afresh in each episode.
        adaptation_episodes: the episodes for each task in each of those steps.
        episodes: the scored episodes for each task.
        meta_batch_size: the tasks that run at once; by default all, up to 500. The last
            meta-batch is filled up with tasks that are not scored again.
        progress: show a progress bar, if a terminal or a notebook is watching.
        hide_tasks: give `adapt` rollouts without tasks, ids, goals, families or parameters, and
            run the tasks in an order that `seed` shuffles, so that no row stands for a known task.
        restore_memory: start each scored episode from the memory that adaptation left, so that
            none profits from another. Without `adapt`, each then ends a trial of its own.
        control: also score the policy without what it found out about the task. In a trial, its
            memory is wiped before each episode; otherwise it is adapted on another task's episodes.
        demonstrations: in each adaptation step, give `adapt` this many of the expert's episodes for
            each task, as seen through the wrappers, in place of the policy's `adaptation_episodes`.
        options: the Sampler's `workers`, `threads`, `backend`, `address`, `timeout`,
            `max_restarts`, `wrappers`, `randomize` and `action_repeat`. Normalisers and curricula
            are frozen.
    """
    count = len(runnable(tasks))
    arguments.flag("progress", progress)
    if meta_batch_size is None:
        meta_batch_size = math.ceil(count / math.ceil(count / LARGEST_META_BATCH))
    restore_memory = arguments.flag("restore_memory", restore_memory)
    is_agent = hasattr(policy, "eval_action")
    if is_agent:
        _check_agent(policy, adaptation_steps, restore_memory)
    elif not (callable(policy) or isinstance(policy, list | tuple)):
        raise ConfigError(
            f"a policy is a function policy(obs, rng), or a list of those, got {policy!r}"
        )
    if demonstrations := arguments.integer("demonstrations", demonstrations, minimum=0):
        _check_demonstrations(tasks, adapt, adaptation_steps, adaptation_episodes, demonstrations)
        adaptation_episodes = demonstrations
    plan = trials.Plan(
        tasks,
        arguments.integer("meta_batch_size", meta_batch_size),
        arguments.integer("adaptation_steps", adaptation_steps, minimum=0),
        arguments.integer("adaptation_episodes", adaptation_episodes),
        arguments.integer("episodes", episodes),
        arguments.integer("seed", seed, minimum=0),
        arguments.flag("hide_tasks", hide_tasks),
        restore_memory or not (adaptation_steps or is_agent),
        arguments.flag("control", control),
        _frozen(options, tasks),
        demonstrations,
    )
    swaps = is_agent or adapt is not None
    if control and not adaptation_steps:
        raise ConfigError("a control shows what adaptation adds, but adaptation_steps is 0")
    if control and swaps and count == 1:
        raise ConfigError("the control adapts on another task's episodes, but there is one task")
    per_task = plan.adaptation_steps * plan.adaptation_episodes + plan.episodes
    if max(per_task, plan.meta_batch_size) > SIZE_LIMIT:
        raise ConfigError(
            f"adaptation_steps × adaptation_episodes + episodes is {per_task:,}, and "
            f"meta_batch_size is {plan.meta_batch_size:,}. The limit of each is {SIZE_LIMIT:,}."
        )
    if isinstance(policy, Sequence) and hide_tasks:
        raise ConfigError(
            "a list with a policy for each task tells the tasks apart, so hide_tasks=True cannot "
            "hide them: start from one policy"
        )
    if isinstance(policy, Sequence) and len(policy) != count:
        raise ConfigError(
            f"a list of policies needs one for each of the {count} tasks, got {len(policy)}"
        )
    if adapt is not None and (is_agent or not callable(adapt)):
        raise ConfigError(
            "adapt must be a function adapt(policy, rollouts), and None for an agent that has its "
            f"own, got {adapt!r}"
        )

    if is_agent:
        adaptation, points = "agent", trials.run_agent(plan, policy)
    elif adapt is None:
        adaptation, points = "trial", trials.run_trials(plan, policy)
    else:
        adaptation, points = "function", trials.run_adapt(plan, policy, adapt)
    per_batch = plan.adaptation_steps + 1 + plan.control
    with plan:
        if progress:
            points = track(
                points, "Evaluating", math.ceil(count / plan.meta_batch_size) * per_batch
            )
        batches = np.reshape(list(points), (-1, per_batch, 3, plan.meta_batch_size))
        report = verify([each.report() for each in plan.verified], tasks)

    by_step = np.concatenate(list(batches), axis=2)[..., plan.order.argsort()]
    curve, controls = np.split(by_step, [plan.adaptation_steps + 1])
    if control and swaps:
        controls = controls[..., plan.others.argsort()]
    return Result(
        task_ids=tuple(tasks.ids.tolist()),
        families=tuple(task.family for task in tasks),
        measured=_measured(curve, tasks),
        fingerprint=tasks.fingerprint,
        benchmark_fingerprint=tasks.benchmark_fingerprint,
        protocol=_protocol(plan, adaptation),
        seed=plan.seed,
        versions={
            **versions(),
            "gymnasium": gymnasium.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        report=report.to_dict(),
        control_measured=_measured(controls, tasks) if control else None,
        **_references(plan),
    )


def _measured(points: Floats, tasks: TaskSet) -> Measured:
    """The three measures of `(points, 3, tasks)`."""
    success, final_success, mean_return = points.swapaxes(0, 1)
    if not tasks.has_success:
        return Measured(None, None, mean_return)
    return Measured(success, final_success, mean_return)


def _references(plan: trials.Plan) -> dict[str, Any]:
    """For puzzles, the floor and what the explorer scores in the episodes that the curve shows."""
    firsts = plan.adaptation_episodes * np.arange(plan.adaptation_steps + 1)
    scored = 1 if plan.restore_memory else plan.episodes
    if (found := floors.references(plan.tasks, int(firsts[-1]) + scored)) is None:
        return {}
    floor, curve = found
    points = [*curve[firsts[:-1]], curve[firsts[-1] :].mean()]
    return {"floor": floor, "explorer": tuple(map(float, points))}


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


def _check_agent(agent: Any, adaptation_steps: int, restore_memory: bool) -> None:
    if restore_memory:
        raise ConfigError("restore_memory is not for agents: restore it in `reset(env_mask)`")
    needed = ["reset", *(["init", "adapt_action", "step", "adapt"] if adaptation_steps else [])]
    if missing := [name for name in needed if not hasattr(agent, name)]:
        raise ConfigError(
            f"this agent lacks {arguments.quoted(missing)} of Meta-World's protocol. With "
            "adaptation_steps=0, it needs only 'eval_action' and 'reset'."
        )


def _check_demonstrations(tasks: TaskSet, adapt: Any, steps: int, own: int, count: int) -> None:
    if adapt is None or not steps:
        raise ConfigError(
            "demonstrations are given to a function adapt(policy, rollouts), so they need one, and "
            "adaptation_steps of 1 or more"
        )
    if own not in (ADAPTATION_EPISODES, count):
        raise ConfigError(
            f"demonstrations={count} takes the place of adaptation_episodes={own}: leave one out"
        )
    for family in tasks.definitions:
        if not family.has_expert:
            raise ConfigError(f"{family.name} has no expert to give demonstrations")


def _frozen(options: dict[str, Any], tasks: TaskSet) -> dict[str, Any]:
    """The Sampler's options, with frozen copies of the normalisers and only the current lessons."""
    for name in options:
        if name not in SAMPLER_OPTIONS:
            known = (*list(inspect.signature(evaluate).parameters)[2:-1], *SAMPLER_OPTIONS)
            raise ConfigError(
                f"evaluate has no option {name!r}.{arguments.did_you_mean(name, known)}"
            )
    if arguments.integer("workers", options.get("workers", 0), minimum=0) > len(tasks):
        options = {**options, "workers": len(tasks)}  # A task's environments stay on one worker.
    wrappers = [frozen_copy(wrapper) for wrapper in as_wrappers(options.get("wrappers"))]
    check_whole_episodes(wrappers)
    lessons = Randomization(options.get("randomize"), tasks).lessons
    repeat = arguments.integer("action_repeat", options.get("action_repeat", 1))
    return {**options, "wrappers": wrappers, "randomize": lessons, "action_repeat": repeat}


def _protocol(plan: trials.Plan, adaptation: str) -> dict[str, Any]:
    lessons = plan.options["randomize"]
    return {
        "adaptation": adaptation if plan.adaptation_steps else None,
        "adaptation_steps": plan.adaptation_steps,
        "adaptation_episodes": plan.adaptation_episodes if plan.adaptation_steps else 0,
        "episodes": plan.episodes,
        "demonstrations": plan.demonstrations,
        "hide_tasks": plan.hide_tasks,
        "restore_memory": plan.restore_memory,
        **plan.tasks.rules,
        "action_repeat": plan.options["action_repeat"],
        "wrappers": [repr(wrapper) for wrapper in plan.options["wrappers"]],
        "randomize": {name: repr(lesson.value) for name, lesson in lessons.items()},
    }
