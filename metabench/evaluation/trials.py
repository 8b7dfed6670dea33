"""The three ways in which a learner can adapt to one meta-batch and be scored on it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from metabench._util.arrays import Array, Bools, Floats
from metabench.envs.vector import make_vec
from metabench.errors import ConfigError, ProtocolError
from metabench.runtime.policies import pack
from metabench.runtime.rollouts import Rollouts
from metabench.samplers.sampler import Sampler
from metabench.tasks.keyed import key_of
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.verification.report import Report
from metabench.verification.verifier import Verifier
from metabench.wrappers.normalizers import NormalizeReward

_VISIBLE = ("success", "step")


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

    def _repr_html_(self) -> str:
        return f"{self._title()}, with their tasks hidden"


def without_tasks(rollouts: Rollouts) -> Rollouts:
    """A copy with only what the policy experienced. No array is a view of the original's."""
    fields = {field.name: getattr(rollouts, field.name) for field in dataclasses.fields(rollouts)}
    fields["env_info"] = {k: v for k, v in rollouts.env_info.items() if k in _VISIBLE}
    fields["tasks"] = [HiddenTask()] * len(rollouts)
    return HiddenRollouts(**copy.deepcopy(fields))


@dataclass(frozen=True)
class Plan:
    """An evaluation's checked settings."""

    tasks: TaskSet
    meta_batch_size: int
    adaptation_steps: int
    adaptation_episodes: int
    episodes: int
    seed: int
    hide_tasks: bool
    restore_memory: bool
    options: Mapping[str, Any]


class Trials(ABC):
    """Runs meta-batches. What it opens is closed with `stack`."""

    def __init__(self, plan: Plan, stack: contextlib.ExitStack) -> None:
        self.plan = plan
        self._stack = stack
        self._samplers: list[Sampler] = []

    @abstractmethod
    def run(self, policy: Any, tasks: Sequence[Task]) -> Iterator[Floats]:
        """After each number of adaptation steps, the three measures of each task, `(3, tasks)`."""

    def reports(self) -> list[Report]:
        return [sampler.report() for sampler in self._samplers]

    def _sampler(self, purpose: str, envs_per_task: int) -> Sampler:
        plan = self.plan
        seed = key_of("evaluation", purpose, plan.seed)
        sampler = Sampler(
            plan.tasks, plan.meta_batch_size, envs_per_task, seed=seed, **plan.options
        )
        self._samplers.append(self._stack.enter_context(sampler))
        return sampler


class Adapting(Trials):
    """A function turns a policy and its rollouts into the next policy."""

    def __init__(
        self, plan: Plan, stack: contextlib.ExitStack, adapt: Callable[[Any, Rollouts], Any]
    ) -> None:
        super().__init__(plan, stack)
        self._adapt = adapt
        self._scoring = self._sampler("scoring", plan.episodes)
        if plan.adaptation_steps:
            self._exploring = self._sampler("adaptation", plan.adaptation_episodes)

    def run(self, policy: Any, tasks: Sequence[Task]) -> Iterator[Floats]:
        policy = _copy(policy)
        for _ in range(self.plan.adaptation_steps):
            rollouts = self._exploring.collect(policy, tasks, training=False)
            yield _measures(rollouts).mean(axis=2)
            policy = self._adapt(
                policy, without_tasks(rollouts) if self.plan.hide_tasks else rollouts
            )
            if policy is None:
                raise ConfigError(
                    "adapt(policy, rollouts) must return the adapted policy, got None"
                )
        yield _measures(self._scoring.collect(policy, tasks, training=False)).mean(axis=2)


class Remembering(Trials):
    """A task's episodes are one trial in one environment, as recurrent policies need.

    A policy's memory is opaque, and its rows end their episodes at different steps, so no copy of
    it holds every row's adapted memory. To restore that, each scored episode ends its own trial.
    """

    def __init__(self, plan: Plan, stack: contextlib.ExitStack) -> None:
        super().__init__(plan, stack)
        self._trial = self._sampler("trial", 1)

    def run(self, policy: Any, tasks: Sequence[Task]) -> Iterator[Floats]:
        plan = self.plan
        ends = plan.adaptation_episodes * np.arange(plan.adaptation_steps + 1)
        trials, scored = (plan.episodes, 1) if plan.restore_memory else (1, plan.episodes)
        collect = functools.partial(self._trial.collect, training=False)
        each = (collect(_copy(policy), tasks, int(ends[-1]) + scored) for _ in range(trials))
        measures = np.mean([_measures(rollouts) for rollouts in each], axis=0)
        # Only a step's first episode has not yet profited from that step.
        yield from (measures[..., first] for first in ends[:-1])
        yield measures[..., ends[-1] :].mean(axis=2)


class _Fields(NamedTuple):
    observation: Array
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    aux_policy_outputs: dict[str, Array]


class Timestep(_Fields):
    """What an agent written for Meta-World's protocol is given to learn from.

    Attributes:
        valid: false for slots that have finished their episodes, whose observation, reward and
            flags are zeros. It is not one of the six fields, which unpack as Meta-World's do.
    """

    valid: Bools | None = None


class MetaWorldAgent(Trials):
    """Calls an agent as Meta-World does, with one environment for each task.

    Unlike there, episodes do not end at success, and a slot that has finished its episodes shows
    the agent only zeros until the others have too.
    """

    def __init__(self, plan: Plan, stack: contextlib.ExitStack) -> None:
        super().__init__(plan, stack)
        options = dict(plan.options)
        if options.pop("backend", "local") != "local" or options.pop("address", None):
            raise ConfigError("an agent for Meta-World's protocol runs here, so it cannot use Ray")
        self._envs = stack.enter_context(
            make_vec(plan.tasks, plan.meta_batch_size, autoreset_mode="same_step", **options)
        )
        if any(isinstance(wrapper, NormalizeReward) for wrapper in self._envs.wrappers):
            raise ConfigError(
                "with an agent for Meta-World's protocol, returns would be normalised too: leave "
                "out normalize_reward, and rescale rewards in the agent's `step`"
            )
        self._verifier = Verifier(plan.tasks)
        self._batches = 0

    def run(self, policy: Any, tasks: Sequence[Task]) -> Iterator[Floats]:
        agent, plan = policy, self.plan
        seed: int | None = key_of("evaluation", "agent", plan.seed, self._batches)
        self._batches += 1
        self._envs.set_task(tasks)
        if hasattr(agent, "init"):
            agent.init()
        for _ in range(plan.adaptation_steps):
            yield self._play(agent, tasks, plan.adaptation_episodes, seed, adapting=True)
            agent.adapt()
            seed = None
        yield self._play(agent, tasks, plan.episodes, seed, adapting=False)

    def reports(self) -> list[Report]:
        return [self._verifier.report()]

    def _play(
        self, agent: Any, tasks: Sequence[Task], episodes: int, seed: int | None, adapting: bool
    ) -> Floats:
        count = len(tasks)
        totals, current = np.zeros((2, 3, count))
        finished = np.zeros(count, int)
        obs, info = self._envs.reset(seed=seed)
        self._verifier.update(info, tasks)
        if not adapting:
            agent.reset(np.ones(count, bool))
        while finished.min() < episodes:
            valid = finished < episodes
            obs = _padded(obs, valid)
            actions, extras = agent.adapt_action(obs) if adapting else (agent.eval_action(obs), {})
            after, rewards, terminated, truncated, info = self._envs.step(actions)
            self._verifier.update(info, tasks)
            ended = (terminated | truncated) & valid
            if adapting:
                outcome = _padded(rewards, valid), terminated & valid, truncated & valid
                timestep = Timestep(obs, actions, *outcome, extras)
                timestep.valid = valid
                agent.step(timestep)
            else:
                agent.reset(ended)
            obs = after
            if "success" in info:
                current[1] = np.where(
                    ended, info.get("final_info", info)["success"], info["success"]
                )
            current[0] = np.maximum(current[0], current[1])
            current[2] += rewards
            totals += current * ended
            current[:, ended] = 0
            finished += ended
        # Wrappers would carry a surplus episode's last step into the next observation.
        self._envs.reset(options={"task": tasks, "reset_mask": ~valid})
        if (report := self._verifier.report()).violations:
            raise ProtocolError(str(report))
        return np.asarray(totals / episodes)


def _padded(values: Any, valid: Bools) -> Any:
    """An array `(slots, ...)`, or a dict of those, with zeros in the rows that are not valid."""
    if isinstance(values, Mapping):
        return {name: _padded(part, valid) for name, part in values.items()}
    return np.where(valid, values.T, np.zeros_like(values.T)).T


def _measures(rollouts: Rollouts) -> Floats:
    """Success at any step, at the last step, and the return, `(3, tasks, episodes)`."""
    each = (rollouts.success, rollouts.final_success, rollouts.returns)
    return np.array([np.zeros_like(rollouts.returns) if x is None else x for x in each], float)


def _copy(policy: Any) -> Any:
    """So that whatever one meta-batch teaches a policy reaches neither the next nor the caller."""
    if isinstance(policy, Sequence):
        return [_copy(each) for each in policy]
    return pack(policy, "the policy", travels=False).unpack()
