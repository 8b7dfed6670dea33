"""From an experiment file or a run's folder to a learner, and scoring it as that says."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metabench._util import arguments, files
from metabench._util.trees import map_tree
from metabench.config.experiment import Experiment
from metabench.config.reading import Resolved, resolve
from metabench.errors import ConfigError
from metabench.evaluation.adapting import ByFunction
from metabench.evaluation.options import Options
from metabench.evaluation.result import Result
from metabench.evaluation.trials import MetaBatch
from metabench.learners.base import Learner
from metabench.learners.distillation import Distillation
from metabench.learners.maml import MAML
from metabench.learners.networks import Array
from metabench.learners.pearl import PEARL
from metabench.learners.ppo import PPO
from metabench.learners.rl2 import RL2
from metabench.learners.sac import SAC
from metabench.learners.varibad import VariBAD
from metabench.runs.folder import RunFolder, check_checkpoint
from metabench.runtime.policies import Policy
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.wrappers.normalizers import NormalizeReward, frozen_copy

LEARNERS: dict[str, type[Learner[Any]]] = {
    kind.__name__.lower(): kind for kind in (MAML, PEARL, PPO, RL2, SAC, VariBAD, Distillation)
}
_LOCAL = ("sampler.workers=0", "sampler.backend=local", "sampler.address=null")
"""A trained learner does not need the workers or the cluster that it was trained on."""


def load(path: files.PathLike) -> Learner[Any]:
    """The learner in a folder that `metabench train` wrote, as of its last checkpoint.

    Its `sampler` runs in this process on the run's training tasks, with the trained wrappers. It can
    be scored or trained further, and the folder is only read.
    """
    return open_run(path)[1]


def open_run(
    path: files.PathLike, overrides: Sequence[str] = ()
) -> tuple[Experiment, Learner[Any]]:
    """A run's experiment, which the caller closes, and its trained learner."""
    folder = RunFolder(path)
    experiment = Experiment(read_run(folder, [*_LOCAL, *overrides]))
    try:
        learner = new_learner(experiment, folder)
        check_checkpoint(folder, experiment.benchmark)
        learner.load(folder.checkpoint)
    except BaseException:
        experiment.close()
        raise
    return experiment, learner


def read_experiment(path: files.PathLike, overrides: Sequence[str]) -> Resolved:
    """An experiment file whose `learner` has been checked, and filled with its defaults."""
    # The learner finds typing errors itself, so its options need no + to be added.
    adding = [f"+{each}" if each.startswith("learner.") else each for each in overrides]
    resolved = resolve(path, adding, _checked_learner)
    settings = resolved.settings
    if settings["sampler"]["total_steps"] not in (None, settings["learner"]["total_steps"]):
        raise ConfigError(f"{path}: set the step budget as learner.total_steps, not in sampler")
    name = settings["learner"]["name"]
    if name == "distillation" and "dataset" not in settings:
        raise ConfigError(
            f"{path}: distillation needs a `dataset`. Give the folder of one, or say how to collect "
            "it, as in `dataset: {policy: explorer, trials: 10000}`."
        )
    if name != "distillation" and "dataset" in settings:
        raise ConfigError(
            f"{path}: only distillation reads a `dataset`, and {name} collects its own"
        )
    return resolved


def _checked_learner(section: dict[str, Any]) -> dict[str, Any]:
    given = dict(section)
    name = arguments.one_of("learner.name", given.pop("name", None), LEARNERS)
    return {"name": name, **LEARNERS[name].options_class.checked(given).model_dump(mode="json")}


def read_run(folder: RunFolder, overrides: Sequence[str] = ()) -> Resolved:
    """A run's experiment, on the tasks of its own manifest, so that the folder can be moved."""
    folder.check_exists()
    quoted = json.dumps(str(folder.manifest.resolve()), ensure_ascii=False)
    resolved = read_experiment(folder.config, [f"benchmark={quoted}", *overrides])
    as_written = {"benchmark": folder.read_settings()["benchmark"]}
    return dataclasses.replace(resolved, settings=resolved.settings | as_written)


def new_learner(experiment: Experiment, folder: RunFolder | None = None) -> Learner[Any]:
    """The untrained learner. A data set that the experiment collects lies in its run's `folder`."""
    options = experiment.learner
    if source := experiment.to_dict().get("dataset"):
        options["dataset"] = (
            source if isinstance(source, str) else (folder or RunFolder("")).dataset
        )
    return LEARNERS[options.pop("name")](experiment.sampler, **options)


def evaluate_run(path: files.PathLike, overrides: Sequence[str], split: str | None) -> Result:
    """Score a run's checkpoint on `split`, or as its training did. The folder is only read."""
    for override in overrides:
        name = override.partition("=")[0].strip().removeprefix("+")
        if not name.startswith("evaluation.") and name != "sampler.threads":
            raise ConfigError(
                f"cannot set {override!r}: a saved run takes only settings of its evaluation, such "
                "as evaluation.episodes=10 or evaluation.workers=2, and sampler.threads"
            )
    experiment, learner = open_run(path, overrides)
    with experiment:
        return evaluate(experiment, learner, scored_tasks(experiment, split))


def stepping_options(plan: Mapping[str, Any]) -> dict[str, Any]:
    """An experiment's evaluation, as the options of a Sampler or an environment."""
    stepping = {name: plan[name] for name in ("action_repeat", "randomize") if name in plan}
    return stepping | {"wrappers": [frozen_copy(wrapper) for wrapper in plan.get("wrappers", [])]}


def adapted_policy(
    learner: Learner[Any],
    plan: Mapping[str, Any],
    tasks: TaskSet,
    batch: Sequence[Task],
    **placement: Any,
) -> Any:
    """The policy for a meta-batch of `tasks`, after any adaptation that `plan` does between episodes."""
    if (adapt := getattr(learner, "adapt", None)) is None:
        return learner.policy
    names = [field.name for field in dataclasses.fields(Options)]
    options = Options(**{name: plan[name] for name in names if name in plan})
    sampling = stepping_options(plan) | placement
    with ByFunction(adapt, tasks, len(batch), options, sampling) as adaptation:
        list(adaptation.adapt_to(MetaBatch(learner.policy, list(batch), other_tasks=[])))
        return adaptation.policy


def policy_for_one_task(
    experiment: Experiment, learner: Learner[Any], tasks: TaskSet
) -> tuple[Policy, dict[str, Any]]:
    """The policy for a set of one task, and the options that its environment needs.

    A learner that adapts between episodes has done so, as in the experiment's evaluation.
    """
    plan = experiment.evaluation or {}
    stepping = stepping_options(plan)
    policy = adapted_policy(learner, plan, tasks, tasks, threads=1)
    wrappers = stepping["wrappers"]
    # Rewards are left as they are, so that the film's caption has the true return.
    if wrappers and isinstance(wrappers[-1], NormalizeReward):
        wrappers.pop()
    return _OneTask(policy), stepping


class _OneTask:
    """A meta-batch's policy for observations without the axis of tasks."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy

    def reset(self) -> None:
        getattr(self._policy, "reset", lambda: None)()

    def on_episode_start(self, mask: Array) -> None:
        getattr(self._policy, "on_episode_start", lambda mask: None)(mask[None])

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        answer = self._policy(map_tree(lambda part: part[None], obs), rng)
        return np.asarray(answer[0] if isinstance(answer, tuple) else answer)[0]


def scored_tasks(experiment: Experiment, split: str | None = None) -> TaskSet:
    """By default the test tasks, or the training tasks of an MT benchmark, which has no others."""
    benchmark = experiment.benchmark
    tasks: TaskSet = getattr(benchmark, f"{split or 'test'}_tasks")
    return tasks if tasks or split else benchmark.train_tasks


def evaluate(experiment: Experiment, learner: Learner[Any], tasks: TaskSet) -> Result:
    """Score `tasks` as the experiment's `evaluation` says."""
    options = {"threads": experiment.sampler_options["threads"], "progress": True}
    return learner.evaluate(tasks, **options | (experiment.evaluation or {}))
