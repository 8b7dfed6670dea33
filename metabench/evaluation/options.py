"""An evaluation's options: their defaults, their checks, and what "wherever it applies" means."""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metabench._util import arguments
from metabench._util.text import counted
from metabench.errors import ConfigError
from metabench.runtime.policies import Expert
from metabench.tasks.task_set import TaskSet

SIZE_LIMIT = 1_000_000
PLACEMENT = ("workers", "threads", "backend", "address", "timeout", "max_restarts")
"""The Sampler's options for where episodes run, which never changes them."""
SAMPLER_OPTIONS = (*PLACEMENT, "wrappers", "randomize", "action_repeat")
TRIAL_STANDS_FOR = ("adaptation_steps", "adaptation_episodes", "episodes")


@dataclass
class Options:
    """The options of `mb.evaluate`, which describes them, with their defaults and their checks.

    Attributes:
        hide_tasks, restore_memory: None turns each on wherever it applies.
    """

    adaptation_steps: int = 1
    adaptation_episodes: int = 10
    episodes: int = 3
    seed: int = 0
    meta_batch_size: int | None = None
    hide_tasks: bool | None = None
    restore_memory: bool | None = None
    control: bool = False
    demonstrations: int = 0

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if name in ("hide_tasks", "restore_memory", "control"):
                setattr(self, name, arguments.flag(name, value))
            else:
                minimum = 0 if name in ("adaptation_steps", "seed", "demonstrations") else 1
                setattr(self, name, arguments.integer(name, value, minimum))
        if self.demonstrations:
            if self.adaptation_episodes not in (Options.adaptation_episodes, self.demonstrations):
                raise ConfigError(
                    f"demonstrations={self.demonstrations} takes the place of "
                    f"adaptation_episodes={self.adaptation_episodes}: leave one out"
                )
            self.adaptation_episodes = self.demonstrations
        if self.control and not self.adaptation_steps:
            raise ConfigError(
                "a control shows what adaptation adds, but adaptation_steps is 0 (or trial is 1)"
            )
        per_task = self.adapting_episodes + self.episodes
        if max(per_task, self.meta_batch_size or 0) > SIZE_LIMIT:
            raise ConfigError(
                f"adaptation_steps × adaptation_episodes + episodes is {per_task:,}, and "
                f"meta_batch_size is {self.meta_batch_size}. The limit is {SIZE_LIMIT:,} for each."
            )

    @property
    def adapting_episodes(self) -> int:
        """The episodes of all adaptation steps together."""
        return self.adaptation_steps * self.adaptation_episodes


def without_trial(given: Mapping[str, Any], adapt: object = None) -> dict[str, Any]:
    """Some of `mb.evaluate`'s arguments, without those that are None, and with `trial` spelled out."""
    options = {name: value for name, value in given.items() if value is not None}
    if (trial := options.pop("trial", None)) is None:
        return options
    trial = arguments.integer("trial", trial, maximum=SIZE_LIMIT)
    others = [name for name in TRIAL_STANDS_FOR if name in options]
    if others := others if adapt is None else ["adapt", *others]:
        raise ConfigError(
            f"trial={trial} runs {counted(trial, 'episode')} in a row on the policy's own memory, "
            f"and scores the last, so it cannot go with {' or '.join(others)}: leave one out"
        )
    return options | dict(zip(TRIAL_STANDS_FOR, (trial - 1, 1, 1), strict=True))


def is_agent(policy: Any) -> bool:
    """Whether it is written for Meta-World's evaluation protocol."""
    return hasattr(policy, "eval_action")


def is_per_task(policy: Any) -> bool:
    """Whether it has a part for each task of the set, which a meta-batch can pick out."""
    return isinstance(policy, Sequence) or (isinstance(policy, Expert) and policy.stacked)


def resolve(options: Options, policy: Any, tasks: TaskSet, adapt: Any) -> Options:
    """The options as they apply to this policy. What cannot be honoured is an error."""
    _check_policy(options, policy, tasks, adapt)
    if options.demonstrations:
        _check_demonstrations(options, tasks, adapt)
    if options.control and len(tasks) == 1 and (adapt is not None or is_agent(policy)):
        raise ConfigError("the control adapts on another task's episodes, but there is one task")
    return dataclasses.replace(
        options,
        hide_tasks=_hides_tasks(options, policy, tasks),
        restore_memory=_restores_memory(options, policy, adapt),
    )


def check_sampler_options(given: Mapping[str, Any]) -> None:
    """Refuse a keyword that is neither an evaluation's nor one that it passes to its Samplers."""
    known = [field.name for field in dataclasses.fields(Options)]
    for name in given:
        if name not in SAMPLER_OPTIONS:
            hint = arguments.did_you_mean(
                name, [*known, "adapt", "trial", "progress", *SAMPLER_OPTIONS]
            )
            raise ConfigError(f"evaluate has no option {name!r}.{hint}")


def _check_policy(options: Options, policy: Any, tasks: TaskSet, adapt: Any) -> None:
    if is_agent(policy):
        adapting = ["init", "adapt_action", "step", "adapt"] if options.adaptation_steps else []
        if missing := [name for name in ["reset", *adapting] if not hasattr(policy, name)]:
            raise ConfigError(
                f"this agent lacks {arguments.quoted(missing)} of Meta-World's protocol. With "
                "adaptation_steps=0, it needs only 'eval_action' and 'reset'."
            )
    elif isinstance(policy, list | tuple):
        if len(policy) != len(tasks):
            raise ConfigError(
                f"a list of policies needs one for each of the {len(tasks)} tasks, got {len(policy)}"
            )
    elif not callable(policy):
        raise ConfigError(
            f"a policy is a function policy(obs, rng), or a list of those, got {policy!r}"
        )
    elif isinstance(policy, Expert) and policy.stacked and not policy.is_for(tasks):
        raise ConfigError(
            f"this expert was made for other tasks than {tasks.describe()}, or for another order or "
            "other options: pass mb.expert(tasks)"
        )
    if adapt is not None and (is_agent(policy) or not callable(adapt)):
        raise ConfigError(
            "adapt must be a function adapt(policy, rollouts), and None for an agent that has its "
            f"own, got {adapt!r}"
        )


def _check_demonstrations(options: Options, tasks: TaskSet, adapt: Any) -> None:
    if adapt is None or not options.adaptation_steps:
        raise ConfigError(
            "demonstrations are given to a function adapt(policy, rollouts), so they need one, and "
            "adaptation_steps of 1 or more"
        )
    for family in tasks.definitions:
        if not family.has_expert:
            raise ConfigError(f"{family.name} has no expert to give demonstrations")


def _hides_tasks(options: Options, policy: Any, tasks: TaskSet) -> bool:
    if options.hide_tasks is False:
        return False
    matched = is_per_task(policy) or _holds_experts_of(policy, tasks)
    if matched and options.hide_tasks:
        raise ConfigError(
            "a list with a policy for each task, or the tasks' expert, tells the tasks apart, so "
            "hide_tasks=True cannot hide them: leave it out, or start from one policy"
        )
    return not matched


def _holds_experts_of(policy: Any, tasks: TaskSet) -> bool:
    experts = _experts_in(policy)
    single = [each for each in experts if not each.stacked]
    if len(single) == len(tasks) > 1 and all(e.is_for(tasks[[i]]) for i, e in enumerate(single)):
        return True
    return any(each.stacked and each.is_for(tasks) for each in experts)


def _experts_in(policy: Any) -> list[Expert]:
    """The experts of lists of tasks that a policy holds, as far as pickling it shows."""
    import cloudpickle

    found: list[Expert] = []

    class Search(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> None:
            if isinstance(value, Expert) and not any(value is each for each in found):
                found.append(value)

    with contextlib.suppress(Exception):  # An agent need not be picklable.
        Search(io.BytesIO()).dump(policy)
    return found


def _restores_memory(options: Options, policy: Any, adapt: Any) -> bool | None:
    """None for an agent whose wrappers' memory is restored, and which restores its own."""
    if is_agent(policy) and options.restore_memory:
        raise ConfigError("restore_memory=True is not for agents: restore it in `reset(env_mask)`")
    if adapt is not None or options.episodes == 1:  # No scored episode follows another.
        return True
    if options.restore_memory is False and options.adaptation_steps:
        return False
    return None if is_agent(policy) else True
