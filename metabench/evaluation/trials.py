"""The three ways in which a learner can adapt to meta-batches and be scored on them.

Each yields, for one meta-batch after another, its measures `(3, tasks)` after 0, 1, ... steps, and
then those of the control, if there is one.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from metabench._util.arrays import Array, Floats, Ints
from metabench.envs.vector import make_vec
from metabench.errors import ConfigError, ProtocolError
from metabench.evaluation.demonstrations import Demonstrator
from metabench.evaluation.players import AgentPlayer
from metabench.runtime.policies import pack
from metabench.runtime.rollouts import Rollouts
from metabench.samplers.sampler import Sampler
from metabench.tasks.keyed import derive, key_of
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.verification.verifier import Verifier

_VISIBLE = ("success", "repeat_success", "step")


class HiddenError(ConfigError, AttributeError, KeyError):
    """`adapt` asked for what is hidden. `hasattr` and `except KeyError` work as usual."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is hidden from adapt by hide_tasks=True. Adapt from the rollouts' "
            "observations, actions, rewards and success."
        )


class HiddenTask:
    """Takes a task's place, so that rollouts keep their length and their rows."""

    def __getattr__(self, name: str) -> NoReturn:
        raise HiddenError(f"a task's {name}")

    def __repr__(self) -> str:
        return "<a task hidden by hide_tasks=True>"


class _VisibleInfo(dict[str, Array]):
    def __missing__(self, name: str) -> NoReturn:
        raise HiddenError(f"env_info[{name!r}]")


class HiddenRollouts(Rollouts):
    """Its parts are of this class too, so each of them explains a missing `env_info` entry."""

    def __init__(self, *, env_info: dict[str, Array], **fields: Any) -> None:
        super().__init__(env_info=_VisibleInfo(env_info), **fields)

    def save(self, path: object) -> NoReturn:
        raise HiddenError("the list of tasks, which a file of rollouts needs,")


def without_tasks(rollouts: Rollouts) -> Rollouts:
    """A copy with only what the policy experienced. No array is a view of the original's."""
    fields = {field.name: getattr(rollouts, field.name) for field in dataclasses.fields(rollouts)}
    fields["env_info"] = {k: v for k, v in rollouts.env_info.items() if k in _VISIBLE}
    fields["tasks"] = [HiddenTask()] * len(rollouts)
    return HiddenRollouts(**copy.deepcopy(fields))


@dataclass
class Plan(contextlib.ExitStack):
    """An evaluation's checked settings. On exit, it closes the Samplers or environments it opened.

    Attributes:
        verified: whatever has a verifier's `report()` on the episodes that were run.
    """

    tasks: TaskSet
    meta_batch_size: int
    adaptation_steps: int
    adaptation_episodes: int
    episodes: int
    seed: int
    hide_tasks: bool
    restore_memory: bool
    control: bool
    options: Mapping[str, Any]
    demonstrations: int = 0

    def __post_init__(self) -> None:
        super().__init__()
        self.verified: list[Sampler | Verifier] = []

    @property
    def order(self) -> Ints:
        """The tasks' positions, in the order in which they run."""
        positions = np.arange(len(self.tasks))
        if self.hide_tasks:
            return derive(key_of("evaluation", "order", self.seed), positions).argsort()
        return positions

    @functools.cached_property
    def others(self) -> Ints:
        """For each task's position, that of the task on which its control is scored.

        It is the next of the same family or, if some family has only one, the next of all.
        """
        order, families = self.order, self.tasks.family_indices[self.order]
        if 1 in np.bincount(families):
            families = np.zeros_like(families)
        others = np.empty_like(order)
        for family in np.unique(families):
            members = order[families == family]
            others[members] = np.roll(members, -1)
        return others

    def other_tasks(self, tasks: Sequence[Task]) -> list[Task]:
        return [self.tasks[int(self.others[self.tasks.position(task)])] for task in tasks]

    def meta_batches(self, policy: Any) -> Iterator[tuple[Any, list[Task]]]:
        """Each meta-batch's initial policy and its tasks. The last is filled up from the first."""
        order, size = self.order, self.meta_batch_size
        for first in range(0, len(order), size):
            positions = order[np.arange(first, first + size) % len(order)].tolist()
            initial = [policy[at] for at in positions] if isinstance(policy, Sequence) else policy
            yield initial, [self.tasks[position] for position in positions]

    def open_sampler(self, purpose: str, envs_per_task: int, **changes: Any) -> Sampler:
        seed, options = key_of("evaluation", purpose, self.seed), {**self.options, **changes}
        sampler = Sampler(self.tasks, self.meta_batch_size, envs_per_task, seed=seed, **options)
        self.verified.append(self.enter_context(sampler))
        return sampler


def run_adapt(plan: Plan, initial: Any, adapt: Callable[[Any, Rollouts], Any]) -> Iterator[Floats]:
    """A function turns a policy and its rollouts into the next policy."""
    scoring = plan.open_sampler("scoring", plan.episodes)
    if plan.demonstrations:
        demonstrator = Demonstrator(plan.open_sampler, plan.demonstrations, plan.options)
        exploring = plan.open_sampler("adaptation", plan.episodes)
    elif plan.adaptation_steps:
        exploring = plan.open_sampler("adaptation", plan.adaptation_episodes)
    if plan.control:
        control = plan.open_sampler("control", plan.episodes)
    for policy, tasks in plan.meta_batches(initial):
        policy = _copy(policy)
        for _ in range(plan.adaptation_steps):
            rollouts = exploring.collect(policy, tasks, training=False)
            yield _measures(rollouts).mean(axis=2)
            if plan.demonstrations:
                rollouts = demonstrator.collect(tasks)
            policy = adapt(policy, without_tasks(rollouts) if plan.hide_tasks else rollouts)
            if policy is None:
                raise ConfigError(
                    "adapt(policy, rollouts) must return the adapted policy, got None"
                )
        yield _measures(scoring.collect(policy, tasks, training=False)).mean(axis=2)
        if plan.control:
            others = plan.other_tasks(tasks)
            yield _measures(control.collect(policy, others, training=False)).mean(axis=2)


def run_trials(plan: Plan, initial: Any) -> Iterator[Floats]:
    """A task's episodes are one trial in one environment, as recurrent policies need.

    A policy's memory is opaque, and its rows end their episodes at different steps, so no copy of
    it holds every row's adapted memory. To restore that, each scored episode ends its own trial.
    """
    collect = functools.partial(plan.open_sampler("trial", 1).collect, training=False)
    if plan.control:
        control = functools.partial(plan.open_sampler("control", 1).collect, training=False)
    ends = plan.adaptation_episodes * np.arange(plan.adaptation_steps + 1)
    trials, scored = (plan.episodes, 1) if plan.restore_memory else (1, plan.episodes)
    for policy, tasks in plan.meta_batches(initial):
        each = (collect(_copy(policy), tasks, int(ends[-1]) + scored) for _ in range(trials))
        measures = np.mean([_measures(rollouts) for rollouts in each], axis=0)
        # Only a step's first episode has not yet profited from that step.
        yield from (measures[..., first] for first in ends[:-1])
        yield measures[..., ends[-1] :].mean(axis=2)
        if plan.control:
            wiped = (control(_copy(policy), tasks) for _ in range(plan.episodes))
            yield np.mean([_measures(rollouts)[..., 0] for rollouts in wiped], axis=0)


def run_agent(plan: Plan, agent: Any) -> Iterator[Floats]:
    """Calls an agent as Meta-World does, with one environment for each task.

    Unlike there, episodes do not end at success, and a slot that has finished its episodes shows
    the agent only zeros until the others have too.
    """
    options = dict(plan.options)
    if options.pop("backend", "local") != "local" or options.pop("address", None):
        raise ConfigError("an agent for Meta-World's protocol runs here, so it cannot use Ray")
    envs = make_vec(plan.tasks, plan.meta_batch_size, **options)
    plan.enter_context(envs)
    verifier = Verifier(plan.tasks)
    plan.verified.append(verifier)

    def play(episodes: int, seed: int | None, adapting: bool) -> Floats:
        player = AgentPlayer(envs, agent, adapting, verifier)
        envs._play(player, episodes, seed)
        envs.reset()  # Meta-World's autoreset begins one more episode, which uses up a seed.
        if (report := verifier.report()).violations:
            raise ProtocolError(str(report))
        return player.totals / episodes

    for number, (_, tasks) in enumerate(plan.meta_batches(agent)):
        seed: int | None = key_of("evaluation", "agent", plan.seed, number)
        envs.set_task(tasks)
        if hasattr(agent, "init"):
            agent.init()
        for _ in range(plan.adaptation_steps):
            yield play(plan.adaptation_episodes, seed, adapting=True)
            agent.adapt()
            seed = None
        yield play(plan.episodes, seed, adapting=False)
        if plan.control:
            envs.set_task(plan.other_tasks(tasks))
            yield play(plan.episodes, None, adapting=False)


def _measures(rollouts: Rollouts) -> Floats:
    """Success at any step, at the last step, and the return, `(3, tasks, episodes)`."""
    each = (rollouts.success, rollouts.final_success, rollouts.returns)
    return np.array([np.zeros_like(rollouts.returns) if x is None else x for x in each], float)


def _copy(policy: Any) -> Any:
    """So that whatever one meta-batch teaches a policy reaches neither the next nor the caller."""
    if isinstance(policy, Sequence):
        return [_copy(each) for each in policy]
    return pack(policy, "the policy", travels=False).unpack()
