"""Collecting trials into a data set, one meta-batch at a time."""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Protocol

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from metabench._util import arguments, files
from metabench._util.nodes import as_count
from metabench._util.progress import track
from metabench.datasets.labelling import LabelledPolicy, Noise
from metabench.datasets.totals import Totals
from metabench.datasets.writer import DatasetWriter
from metabench.errors import ConfigError
from metabench.runtime.explorers import TOLD_NO_TASK, explorer
from metabench.runtime.policies import Policy, expert
from metabench.runtime.randomization import Randomization
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.wrapping import Wrapper, WrapperStack
from metabench.runtime.wrapping.interface import can_learn, held_out
from metabench.samplers.options import SamplerOptions
from metabench.samplers.sampler import Sampler
from metabench.tabletop import Puzzle
from metabench.tasks import meta_batches
from metabench.tasks.keyed import key_of
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet, runnable
from metabench.verification.report import Report
from metabench.wrappers.names import as_wrappers, short_name

LABELLERS = ("expert", "explorer")

_BATCH_BYTES = 10**8
_BATCH_STEPS = 60_000
_MAX_BATCH_TRIALS = 1_000
_STEP_BYTES = 200
"""About what a step takes beside its observation."""
_CARRIED = ("collects", "steps", "lessons")
"""What a meta-batch depends on in a Sampler's state. The rest grows with the number of tasks."""

_Count = Annotated[int, Field(ge=1), BeforeValidator(as_count)]


def checked_noise(noise: Any, name: str = "noise") -> float | tuple[float, float]:
    """One probability, or those of a trial's first and last episodes."""
    if not isinstance(noise, list | tuple):
        return arguments.share(name, noise)
    if len(noise) != 2:
        raise ConfigError(f"{name} must be one number, or two for a trial's start and end")
    start, end = (arguments.share(name, each) for each in noise)
    return start if start == end else (start, end)


def _read_none(labels: Any) -> Any:
    return None if labels == "none" else labels


class Collection(BaseModel):
    """Which trials to collect."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    policy: Literal["expert", "explorer", "random", "zero"] = "expert"
    """The policy that acts."""
    labels: Annotated[Literal["expert", "explorer"] | None, BeforeValidator(_read_none)] = None
    """Whose action is stored beside each one taken. By default, an expert or explorer's own."""
    trials: _Count
    """How many trials the data set has."""
    episodes: _Count | None = None
    """The episodes in a trial. By default those of a puzzle or lockbox's trial, and otherwise 1."""
    noise: Annotated[float | tuple[float, float], BeforeValidator(checked_noise)] = 0.0
    """The probability of a uniformly random action. A pair is for a trial's first and last episodes."""

    @model_validator(mode="before")
    @classmethod
    def _default_labels(cls, given: Any) -> Any:
        if isinstance(given, dict) and (policy := given.get("policy", "expert")) in LABELLERS:
            return {"labels": policy} | given
        return given


class Trained(Protocol):
    """A trained run, which acts in place of `Collection.policy`."""

    def describe(self) -> str:
        """Its learner, and what tells its checkpoint from any other."""

    def policy_for(self, tasks: Sequence[Task], seed: int, number: int) -> Policy:
        """The policy of the meta-batch with this `number`, from 0."""


class Collected(NamedTuple):
    """What `collect_dataset` returns.

    Attributes:
        totals: of the whole data set.
        new_steps: those that this call collected.
        seconds: how long that took.
        lessons: the name of the lesson that each curriculum has reached.
        report: the verifier's verdict. None unless this call collected all trials.
    """

    totals: Totals
    new_steps: int
    seconds: float
    lessons: dict[str, str]
    report: Report | None


def collect_dataset(
    path: files.PathLike,
    tasks: TaskSet,
    collection: Collection,
    sampler_options: Mapping[str, Any],
    resume: bool = False,
    trained: Trained | None = None,
) -> Collected:
    """Write `collection.trials` trials, of which no task gets two more than another.

    Args:
        sampler_options: each trial has a task of its own, and `meta_batch_size × envs_per_task` of
            them run at once. If both are missing or the Sampler's defaults, the tasks decide.
        resume: complete the data set at `path`, if there is one.
        trained: its trials are stored without the wrappers, which only it sees.
    """
    plan, began = Plan(tasks, collection, sampler_options, trained), time.perf_counter()
    with _Output(path, plan) as output:
        position = start = output.find_start(resume)
        firsts, report = range(start.totals.trials, collection.trials, plan.batch_trials), None
        if firsts:
            sampler = output.enter_context(plan.open_sampler())
            if start.batches:
                sampler.load_state_dict(sampler.state_dict() | start.sampler)
            for _ in track(firsts, "Collecting"):
                rollouts, position = _advance(plan, sampler, position)
                output.append(rollouts, position)
                del rollouts  # Or two meta-batches would be in memory at once.
            report = None if start.batches else sampler.report()
    new_steps, seconds = position.totals.steps - start.totals.steps, time.perf_counter() - began
    return Collected(position.totals, new_steps, seconds, position.lessons, report)


class Plan:
    """A `Collection` on some tasks, checked and with its defaults. Making one writes nothing.

    Attributes:
        batch_trials: how many trials run at once.
        is_training: whether curricula advance, which they do not on held-out tasks.
        metadata: all that the data depends on, apart from the tasks and the number of trials.
    """

    def __init__(
        self,
        tasks: TaskSet,
        collection: Collection,
        sampler_options: Mapping[str, Any],
        trained: Trained | None = None,
    ) -> None:
        self.tasks, self.collection, self.trained = runnable(tasks), collection, trained
        self.episodes = collection.episodes or tasks.trial_episodes or 1
        self.noise = _schedule(collection.noise, self.episodes)
        self._options = options = {"seed": 0, "action_repeat": 1, **sampler_options}
        self._seed = arguments.integer("seed", options["seed"], minimum=0)
        self._order = meta_batches.sample(tasks.members, key_of("data set", self._seed), len(tasks))
        self.is_training = not held_out(tasks).any()
        _check_policies(tasks, None if trained else collection.policy, collection.labels)
        wrappers = as_wrappers(options.get("wrappers"))
        stack = WrapperStack(wrappers, tasks)
        stored = () if trained else _checked_wrappers(wrappers)
        self.batch_trials = self._choose_batch(stack.obs_dtype.itemsize)
        curricula = Randomization(options.get("randomize"), tasks).curricula
        by_progress = any("progress" in each.measures for each in curricula.values())
        self.metadata = {
            "policy": trained.describe() if trained else collection.policy,
            "labels": collection.labels,
            "episodes": self.episodes,
            "noise": collection.model_dump(mode="json")["noise"],
            "split": tasks.split,
            "sampler_seed": self._seed,
            "meta_batch_size": self.batch_trials,
            "action_repeat": options["action_repeat"],
            "wrappers": [repr(wrapper) for wrapper in stored],
            "randomize": {name: repr(each) for name, each in curricula.items()},
            **({"total_steps": options.get("total_steps")} if by_progress else {}),
        }

    def open_sampler(self) -> Sampler:
        size = min(self.batch_trials, self.collection.trials)
        workers = min(self._options.get("workers", 0), size)
        layout: dict[str, Any] = {"meta_batch_size": size, "envs_per_task": 1, "workers": workers}
        return Sampler(self.tasks, **self._options | layout)

    def tasks_from(self, first: int) -> list[Task]:
        """Those of the meta-batch that begins with this trial. The trials go round all tasks."""
        trials = np.arange(first, min(first + self.batch_trials, self.collection.trials))
        return self.tasks.table.tasks(self._order[trials % len(self._order)])

    def policy_for(self, batch: Sequence[Task], number: int) -> Policy:
        def scripted(name: str) -> Policy:
            return expert(batch) if name == "expert" else TOLD_NO_TASK[name](self.tasks)

        acts, labels, trained = self.collection.policy, self.collection.labels, self.trained
        actor = trained.policy_for(batch, self._seed, number) if trained else scripted(acts)
        is_own = labels == acts and not trained
        labeller = actor if is_own else scripted(labels) if labels else None
        return LabelledPolicy(actor, labeller, self.noise, is_trained=bool(trained))

    def _choose_batch(self, obs_bytes: int) -> int:
        options, usual = (
            self._options,
            (SamplerOptions.meta_batch_size, SamplerOptions.envs_per_task),
        )
        given = options.get("meta_batch_size", usual[0]), options.get("envs_per_task", usual[1])
        if given != usual:
            SamplerOptions(*given)
            return int(math.prod(given))
        repeat = arguments.integer("action_repeat", options["action_repeat"])
        steps = self.episodes * math.ceil(self.tasks.horizon / repeat)
        # Short trials need many environments to be fast. Long ones gain nothing from more.
        fast = np.clip(_BATCH_STEPS // steps, math.prod(usual), _MAX_BATCH_TRIALS)
        return max(min(int(fast), _BATCH_BYTES // (steps * (obs_bytes + _STEP_BYTES))), 1)


class _Position(BaseModel):
    """How far a data set has come. It is stored with each meta-batch."""

    batches: int = 0
    totals: Totals = Totals()
    lessons: dict[str, str] = {}
    sampler: dict[str, Any] = {}
    last_full: _Position | None = None
    """After a last meta-batch that is smaller than the others, the position before it."""


class _Output(contextlib.ExitStack):
    """A data set's folder. Only an append changes it, so settings that cannot run leave no trace."""

    def __init__(self, path: files.PathLike, plan: Plan) -> None:
        super().__init__()
        self._path, self._plan = path, plan
        self._open = functools.partial(DatasetWriter, path, plan.tasks, metadata=plan.metadata)
        self._writer: DatasetWriter | None = None
        self._kept = 0

    def find_start(self, resume: bool) -> _Position:
        """Where to go on from. An existing data set must have been begun with the same settings."""
        place, wanted = files.location(self._path), self._plan.collection.trials
        if not (place.is_file() or any(place.glob("*"))):
            return _Position()
        self._writer = writer = self.enter_context(self._open(resume=resume))
        if writer.trials > wanted:
            raise ConfigError(
                f"{self._path} has {writer.trials:,} trials already, more than the {wanted:,} that "
                "were asked for"
            )
        self._kept = writer.trials // self._plan.batch_trials
        position = files.validated(_Position, writer.state or {}, f"the state of {self._path}")
        if position.last_full is None or writer.trials == wanted:
            return position
        # A longer run would have filled the last meta-batch, so that is collected again.
        writer.close()
        self._writer, self._open = None, functools.partial(self._open, resume=True, keep=self._kept)
        return position.last_full

    def append(self, rollouts: Rollouts, position: _Position) -> None:
        # Dropping a meta-batch drops the state. After a kill just then, all are run again to find it.
        if position.batches > self._kept:
            self._writer = self._writer or self.enter_context(self._open())
            self._writer.append(rollouts, state=position.model_dump(mode="json"))


def _advance(plan: Plan, sampler: Sampler, position: _Position) -> tuple[Rollouts, _Position]:
    """The meta-batch that follows `position`, and the position after it."""
    batch = plan.tasks_from(position.totals.trials)
    policy = plan.policy_for(batch, position.batches)
    if plan.trained:
        with sampler.record_unwrapped() as recorded:
            sampler.collect(policy, batch, plan.episodes, training=False)
        (rollouts,) = recorded
    else:
        rollouts = sampler.collect(policy, batch, plan.episodes, training=plan.is_training)
    state = sampler.state_dict()
    return rollouts, _Position(
        batches=position.batches + 1,
        totals=position.totals.plus(rollouts),
        lessons={name: lesson.name for name, lesson in sampler.lessons.items()},
        sampler={name: state[name] for name in _CARRIED},
        last_full=position if len(batch) < plan.batch_trials else None,
    )


def _schedule(noise: float | tuple[float, float], episodes: int) -> Noise:
    if not isinstance(noise, tuple):
        return Noise(noise, 0.0)
    first, last = noise
    if episodes == 1:
        raise ConfigError(
            f"the noise cannot go from {first:g} to {last:g} in a trial of one episode. Ask for "
            "more episodes, or for one level of noise."
        )
    return Noise(first, (last - first) / (episodes - 1))


def _check_policies(tasks: TaskSet, acts: str | None, labels: str | None) -> None:
    if "explorer" in (acts, labels):
        explorer(tasks)
    for family in tasks.definitions:
        if "expert" in (acts, labels) and not family.has_expert:
            raise ConfigError(
                f"{family.name} has no expert. Collect from the policy random or from a trained "
                "run, without labels."
            )
        # The lockbox shows each try, so its explorer can learn from anyone's.
        if labels == "explorer" != acts and isinstance(family, Puzzle):
            raise ConfigError(
                f"the explorer of {family.name} takes each outcome for that of its own attempt, so "
                "it cannot label another policy's trials. Let it act too, or use the expert's labels."
            )


def _checked_wrappers(wrappers: Sequence[Wrapper]) -> Sequence[Wrapper]:
    for wrapper in wrappers:
        if can_learn(wrapper):
            raise ConfigError(
                f"the wrapper {short_name(wrapper)} learns as it goes, so it would scale each part "
                "of a data set differently. Leave it out, as with the override wrappers=[]."
            )
    return wrappers
