"""From an experiment file to a trained run's folder."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
import time
from collections.abc import Generator, Sequence
from typing import Any

import filelock

from metabench._util import files
from metabench._util.text import counted
from metabench.benchmarks import manifest
from metabench.config.experiment import Experiment
from metabench.config.reading import Resolved
from metabench.errors import ConfigError, FormatError
from metabench.evaluation.floors import floor_of
from metabench.evaluation.options import without_trial
from metabench.evaluation.result import Result
from metabench.learners.base import Learner, Metrics
from metabench.learners.history import History
from metabench.learners.loading import (
    evaluate,
    new_learner,
    read_experiment,
    read_run,
    scored_tasks,
)
from metabench.learners.training_data import size_warnings, training_data
from metabench.learners.validation import Validation
from metabench.runs.folder import (
    DIVERGED,
    NO_EFFECT,
    RunFolder,
    check_checkpoint,
    flatten,
)
from metabench.runs.metrics import MetricsLog
from metabench.runs.train_result import train_tasks_to_score
from metabench.runtime.wrapping import WrapperStack

CHECKPOINT_INTERVAL = 30.0  # s
_LOCK = ".lock"


def read_resumed(path: files.PathLike, overrides: Sequence[str], folder: RunFolder) -> Resolved:
    """An experiment file, if it describes the stored run. Under `seed: null` it takes that seed."""
    stored = read_run(folder)
    if files.location(path).resolve() == folder.config.resolve():
        given = read_run(folder, overrides)
    else:
        given = read_experiment(path, overrides)
    if given.seed_was_drawn:
        settings = given.settings | {"seed": stored.settings["seed"]}
        given = dataclasses.replace(given, settings=settings)
    now, then = _identity(given), _identity(stored)
    if changed := [name for name in now | then if now.get(name) != then.get(name)]:
        listed = "; ".join(
            f"{n} was {then.get(n)!r} and is now {now.get(n)!r}" for n in changed[:5]
        )
        raise ConfigError(
            f"these settings would not continue the run in {folder.path}: {listed}. Repeat the "
            f"first command with --resume, or give {folder.config} as the file."
        )
    return given


def _identity(resolved: Resolved) -> dict[str, Any]:
    """The settings that a resumed run must share with its start, by their dotted names."""
    free = (*NO_EFFECT, "evaluation", "validation", "learner.total_steps", "sampler.total_steps")
    return dict(flatten(resolved.settings | {"benchmark": resolved.benchmark.fingerprint}, free))


class Training(contextlib.ExitStack):
    """A run that is open for training. Nothing is written until every setting has been accepted.

    Attributes:
        data: the data set, if the learner reads one.
        warnings: what the user should know of the settings before waiting for the result.
    """

    def __init__(
        self, path: files.PathLike, overrides: Sequence[str], out: files.PathLike, resume: bool
    ) -> None:
        super().__init__()
        self.folder = folder = RunFolder(out)
        self._has_stopped = False
        if resume:
            resolved = read_resumed(path, overrides, folder)
        else:
            resolved = read_experiment(path, overrides)
            _check_unused(folder, resolved.benchmark.fingerprint)
        with contextlib.ExitStack() as stack:
            self.experiment = stack.enter_context(Experiment(resolved))
            self.learner = new_learner(self.experiment, folder)
            self.data = training_data(self.experiment, self.learner, folder)
            self._history = None
            if resolved.settings.get("record_history"):
                self._history = History(folder.history, self.learner)
            _check_scorable(self.experiment)
            self._validation = Validation(self.experiment, self.learner)
            randomize = self.experiment.sampler_options["randomize"]
            self._floor = floor_of(self.learner.sampler.tasks, randomize)
            self.warnings = _trial_warnings(self.experiment, self.learner)
            self.warnings += size_warnings(self.experiment, self.learner)
            if note := self._validation.note:
                self.warnings.append(f"there will be no held-out curve, since {note}")
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(folder))
            stack.enter_context(self._history or contextlib.nullcontext())
            if not resume:
                # Again, now that no other process can start here.
                _check_unused(folder, resolved.benchmark.fingerprint)
                self.experiment.benchmark.save(folder.manifest)
            elif folder.checkpoint.exists() or folder.metrics.exists():
                check_checkpoint(folder, resolved.benchmark)
                self.learner.load(folder.checkpoint)
                self._accept_changes()
            if not folder.result.exists():
                folder.train_result.unlink(missing_ok=True)
            for temp_file in files.find_temp_files(folder.path):
                temp_file.unlink()
            self.experiment.save(folder.config)
            self.save()
            self._log = MetricsLog(folder, self.learner.iteration)
            stack.callback(self._log.close)
            self.push(stack.pop_all())

    @property
    def is_complete(self) -> bool:
        """Whether the step budget is spent, or the validation tasks are solved well enough."""
        spent = self.learner.steps >= self.learner.options.total_steps
        return spent or self._has_stopped or self._validation.is_solved(self._log.last_row)

    def iterations(self) -> Generator[dict[str, Any], None, None]:
        """Train to the end, yielding each row of metrics. When that stops, the model is saved."""
        if self.data and not self.is_complete:
            self.data.prepare()
        saved = begun = time.monotonic()
        try:
            while not self.is_complete:
                steps, metrics = self.learner.steps, self._iterate()
                seconds = time.monotonic() - begun
                row = self._log.add(metrics | self._validation.measure(steps), seconds)
                begun = time.monotonic()
                if begun - saved > CHECKPOINT_INTERVAL:
                    self.save()
                    saved = begun
                yield row
        finally:
            # An iteration whose row could not be written is done again, or the row would be lost.
            if self._log.iteration == self.learner.iteration:
                failing = isinstance(sys.exception(), Exception)  # That error must stay.
                with contextlib.suppress(OSError) if failing else contextlib.nullcontext():
                    self.save()

    def _iterate(self) -> Metrics:
        """One iteration's metrics, with its diverged episodes and the floor of its success."""
        sampler = self.learner.sampler
        before = sampler.diverged_episodes
        metrics = (self._history or self.learner).iterate()
        metrics |= {DIVERGED: sampler.diverged_episodes - before}
        return metrics if self._floor is None else metrics | {"floor": self._floor}

    def save(self) -> None:
        """Write the checkpoint, and the verifier's report on the training up to it."""
        if self._history:
            self._history.flush()
        self.learner.save(self.folder.checkpoint)
        self.saved_iteration = self.learner.iteration
        report = self.learner.sampler.report().to_dict()
        files.write_text(self.folder.training_report, json.dumps(report, indent=2) + "\n")

    def finish(self) -> Result:
        """Score the model, and store the result. Under a `train_size`, also on training tasks."""
        if tasks := train_tasks_to_score(self.experiment.to_dict(), self.experiment.benchmark):
            evaluate(self.experiment, self.learner, tasks).save(self.folder.train_result)
        result = evaluate(self.experiment, self.learner, scored_tasks(self.experiment))
        result.save(self.folder.result)
        return result

    def _accept_changes(self) -> None:
        """Keep a resumed run's files true to each other when its budget or evaluation changes."""
        before = read_run(self.folder).settings
        done, budget = self.learner.steps, self.learner.options.total_steps
        stored = before["learner"]["total_steps"]
        if budget < min(done, stored):
            raise ConfigError(
                f"{self.folder.path} has already taken {done:,} of its {stored:,} steps, so "
                f"learner.total_steps cannot be lowered to {budget:,}"
            )
        if not self.folder.result.exists():
            return
        # A finished run that stopped early stays stopped, unless it is given another target.
        stop_at = before.get("validation", {}).get("stop_at")
        same_target = done < stored and stop_at == self._validation.settings.stop_at
        self._has_stopped = same_target or self._validation.is_solved(
            self.folder.read_metrics()[-1]
        )
        goes_on = done < budget and not self._has_stopped
        if goes_on or before["evaluation"] != self.experiment.to_dict()["evaluation"]:
            self.folder.result.unlink()


def _check_scorable(experiment: Experiment) -> None:
    """Find out before the training, not after it, that the policy would not fit the scored tasks."""
    wrappers = (experiment.evaluation or {}).get("wrappers", [])
    space = WrapperStack(wrappers, scored_tasks(experiment), 0, online=False).observation_space
    if space.shape != experiment.sampler.observation_space.shape:
        raise ConfigError(
            f"the policy would be trained on observations {experiment.sampler.observation_space.shape}"
            f" and scored on {space.shape}: give the evaluation the same wrappers"
        )


def _trial_warnings(experiment: Experiment, learner: Learner[Any]) -> list[str]:
    """A policy with memory may do worse in trials that are not as long as those it has trained on."""
    plan = without_trial(experiment.evaluation or {}, getattr(learner, "adapt", None))
    trained = learner.trial_episodes
    adapting = plan["adaptation_steps"] * plan["adaptation_episodes"]
    scored = adapting + (
        plan["episodes"] if adapting and plan.get("restore_memory") is False else 1
    )
    if trained in (None, scored):
        return []
    return [
        f"the learner trains on trials of {counted(trained or 0, 'episode')}, and is scored on "
        f"trials of {scored}. For one length, set learner.episodes={scored}, or "
        f"evaluation.trial={trained}"
    ]


def _check_unused(folder: RunFolder, fingerprint: str) -> None:
    """Refuse a folder that holds more than a start on the same benchmark leaves when it is killed."""
    if folder.config.exists():
        raise ConfigError(
            f"{folder.path} already holds a run. Add --resume to continue it, or choose another --out."
        )
    if folder.path.exists() and not folder.path.is_dir():
        raise FormatError(f"{folder.path} is a file, and --out takes a folder")
    leftovers = {folder.path / _LOCK, *files.find_temp_files(folder.path)}
    with contextlib.suppress(FormatError):
        if manifest.read_plain(folder.manifest)["fingerprint"] == fingerprint:
            leftovers.add(folder.manifest)
    if set(folder.path.glob("*")) - leftovers:
        raise ConfigError(f"{folder.path} is not empty: choose a new or empty folder for --out")


def _locked(folder: RunFolder) -> Any:
    """A context manager that holds the folder's lock."""
    try:
        return filelock.FileLock(folder.path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(f"another process is training in {folder.path}") from None
