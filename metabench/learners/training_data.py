"""The data set of a training run: one that its experiment names, or one that it collects."""

from __future__ import annotations

from typing import Any

from metabench.config.experiment import Experiment
from metabench.datasets.collecting import Collection, Plan, collect_dataset
from metabench.errors import ConfigError
from metabench.learners.base import Learner
from metabench.learners.distillation import Distillation
from metabench.runs.folder import RunFolder
from metabench.verification.sources import verify


def training_data(
    experiment: Experiment, learner: Learner[Any], folder: RunFolder
) -> Named | ToCollect | None:
    """The run's data set, if its learner reads one. Its settings are checked, and nothing is written."""
    if not isinstance(learner, Distillation):
        return None
    if isinstance(experiment.to_dict()["dataset"], str):
        return Named(experiment, learner, is_new=not folder.checkpoint.exists())
    return ToCollect(experiment, learner, folder)


def size_warnings(experiment: Experiment, learner: Learner[Any]) -> list[str]:
    """The verifier counts the tasks of a whole data set, of which a short training reads a part."""
    if (
        not isinstance(learner, Distillation)
        or "train_size" not in experiment.to_dict()["benchmark"]
    ):
        return []
    tasks, length = len(experiment.benchmark.train_tasks), learner._sequence_steps
    # A budget that was rounded down by less than one update is near enough.
    if learner.options.total_steps + learner.options.minibatch_size >= tasks * length:
        return []
    return [
        f"the learner will read too few sequences to meet all {tasks:,} training tasks. Set "
        f"learner.total_steps to {tasks * length:,} or more"
    ]


class Named:
    """A data set that exists already."""

    def __init__(self, experiment: Experiment, learner: Distillation, is_new: bool) -> None:
        self._learner, settings = learner, experiment.to_dict()
        self._path = settings["dataset"]
        if settings["environment_parameters"]:
            raise ConfigError(
                f"environment_parameters would have no effect, since {self._path} has been "
                "collected already. To score under them, move them to evaluation.randomize."
            )
        if not is_new:  # A finished run does not need its data.
            return
        data, tasks = learner.dataset, experiment.benchmark.train_tasks
        if "train_size" not in settings["benchmark"]:
            return
        if (found := verify(data).unique_tasks) != len(tasks):
            raise ConfigError(
                f"train_size asks for {len(tasks):,} training tasks, but {self._path} has trials of "
                f"{found:,}. Say in `dataset` how to collect one, and each run will have its own."
            )

    def describe(self) -> str:
        return f"Training on the data set {self._path}"

    def prepare(self) -> None:
        _check_unchanged(self._learner, self._path)


class ToCollect:
    """A data set in the run's folder, with the run's tasks, seed and wrappers."""

    def __init__(self, experiment: Experiment, learner: Distillation, folder: RunFolder) -> None:
        self._learner, self._path = learner, folder.dataset
        settings, self._tasks = experiment.to_dict(), experiment.benchmark.train_tasks
        span = (learner.trial_episodes - 1) * learner.options.stride + 1
        section = settings["dataset"] | {"episodes": settings["dataset"]["episodes"] or span}
        self._collection = collection = Collection(**section)
        # The learner works out what the last wrapper, `rl2`, would add.
        self._options = experiment.sampler_options | {"wrappers": settings["wrappers"][:-1]}
        Plan(self._tasks, collection, self._options)
        if section["episodes"] < span:
            raise ConfigError(
                f"the learner's sequences span {span} episodes, but dataset.episodes is "
                f"{collection.episodes}"
            )
        if learner.options.targets == "labels" and not collection.labels:
            raise ConfigError("set dataset.labels, or learner.targets=actions")
        if "train_size" in settings["benchmark"]:
            check_enough_trials(collection.trials, len(self._tasks))

    def describe(self) -> str:
        return f"Collecting {self._collection.trials:,} trials in {self._path}"

    def prepare(self) -> None:
        """Collect what is missing."""
        collect_dataset(self._path, self._tasks, self._collection, self._options, resume=True)
        _check_unchanged(self._learner, self._path)


def check_enough_trials(trials: int, tasks: int) -> None:
    """Refuse to collect fewer trials than a `train_size` has tasks."""
    if trials < tasks:
        raise ConfigError(
            f"train_size asks for {tasks:,} training tasks, but the learner would meet only "
            f"{trials:,} of them. Raise dataset.trials."
        )


def _check_unchanged(learner: Distillation, path: object) -> None:
    if learner.trained_on not in (None, learner.dataset.fingerprint):
        raise ConfigError(
            f"the data set {path} has changed since this run began: its fingerprint was "
            f"{learner.trained_on}, and is now {learner.dataset.fingerprint}"
        )
