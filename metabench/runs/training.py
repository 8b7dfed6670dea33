"""From an experiment file to a trained run's folder, and scoring what a folder holds."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import sys
import time
from collections.abc import Generator, Sequence
from typing import Any

import filelock

from metabench import learners
from metabench._util import arguments, files, resources
from metabench.benchmarks import manifest
from metabench.config.experiment import Experiment
from metabench.config.reading import Resolved, resolve
from metabench.errors import ConfigError, FormatError
from metabench.evaluation.result import Result
from metabench.learners.base import Learner
from metabench.runs.folder import METRICS_FORMAT, NO_EFFECT, RunFolder, check_checkpoint, flatten
from metabench.runtime.wrapping import WrapperStack
from metabench.tasks.task_set import TaskSet

CHECKPOINT_INTERVAL = 30.0  # s
_LOCK = ".lock"
LEARNERS: dict[str, type[Learner[Any]]] = {
    name.lower(): getattr(learners, name) for name in learners.__all__
}


def read_experiment(path: files.PathLike, overrides: Sequence[str]) -> Resolved:
    """An experiment file whose `learner` has been checked, and filled with its defaults."""
    # The learner finds typing errors itself, so its options need no + to be added.
    resolved = resolve(path, [f"+{o}" if o.startswith("learner.") else o for o in overrides])
    given = dict(resolved.settings["learner"])
    name = given.pop("name", None)
    try:
        arguments.one_of("learner.name", name, LEARNERS)
        options = LEARNERS[name].options_class.checked(given).model_dump(mode="json")
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if resolved.settings["sampler"]["total_steps"] not in (None, options["total_steps"]):
        raise ConfigError(f"{path}: set the step budget as learner.total_steps, not in sampler")
    settings = resolved.settings | {"learner": {"name": name, **options}}
    return dataclasses.replace(resolved, settings=settings)


def read_run(folder: RunFolder, overrides: Sequence[str] = ()) -> Resolved:
    """A run's experiment, on the tasks of its own manifest, so that the folder can be moved."""
    folder.check_exists()
    quoted = json.dumps(str(folder.manifest.resolve()), ensure_ascii=False)
    resolved = read_experiment(folder.config, [f"benchmark={quoted}", *overrides])
    as_written = {"benchmark": folder.read_settings()["benchmark"]}
    return dataclasses.replace(resolved, settings=resolved.settings | as_written)


def new_learner(experiment: Experiment) -> Learner[Any]:
    options = experiment.learner
    return LEARNERS[options.pop("name")](experiment.sampler, **options)


def _read_resumed(path: files.PathLike, overrides: Sequence[str], folder: RunFolder) -> Resolved:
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
    free = (*NO_EFFECT, "evaluation", "learner.total_steps", "sampler.total_steps")
    return dict(flatten(resolved.settings | {"benchmark": resolved.benchmark.fingerprint}, free))


class MetricsLog:
    """Continues a run's metrics after `iteration`, and drops the rows of later ones.

    Those are from after the last checkpoint of a run that was killed, and will be measured again.

    Every write is synchronous, so that a failed one raises in the training loop.

    Attributes:
        iteration: that of the last row.
        seconds: the training time up to the last row.
    """

    def __init__(self, folder: RunFolder, iteration: int) -> None:
        self._tensorboard = resources.require("tensorboardX", "learn")
        stored = folder.read_metrics() if folder.metrics.exists() else []
        kept = [row for row in stored if row["iteration"] <= iteration]
        self.seconds: float = kept[-1]["seconds"] if kept else 0.0
        self.iteration, self._path = iteration, folder.metrics
        files.write_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))
        # Written afresh, since a killed run may also have lost events from before its checkpoint.
        for events in folder.tensorboard.glob("events.out.tfevents.*"):
            events.unlink()
        folder.tensorboard.mkdir(exist_ok=True)
        self._events = folder.tensorboard.resolve() / f"events.out.tfevents.{time.time():.6f}"
        self._board = self._tensorboard.RecordWriter(f"{self._events}")
        self._write_event(file_version="brain.Event:2")
        for row in kept:
            self._plot(row)

    def add(self, metrics: dict[str, float], seconds: float) -> dict[str, Any]:
        """Record an iteration that took `seconds`, and return its row."""
        self.seconds += seconds
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        row = {"format": METRICS_FORMAT, **finite, "seconds": round(self.seconds, 3)}
        with files.writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self.iteration += 1
        self._plot(row)
        with files.writing(self._events):
            self._board.flush()
        return row

    def close(self) -> None:
        with files.writing(self._events):
            self._board.close()

    def _plot(self, row: dict[str, Any]) -> None:
        tags = (name for name in row if name not in ("format", "iteration", "steps"))
        values = [{"tag": tag, "simple_value": row[tag]} for tag in tags]
        self._write_event(step=row["steps"], summary={"value": values})

    def _write_event(self, **fields: Any) -> None:
        event = self._tensorboard.proto.event_pb2.Event(wall_time=time.time(), **fields)
        with files.writing(self._events):
            self._board.write(event.SerializeToString())


class Training(contextlib.ExitStack):
    """A run that is open for training. Nothing is written until every setting has been accepted."""

    def __init__(
        self, path: files.PathLike, overrides: Sequence[str], out: files.PathLike, resume: bool
    ) -> None:
        super().__init__()
        self.folder = folder = RunFolder(out)
        if resume:
            resolved = _read_resumed(path, overrides, folder)
        else:
            resolved = read_experiment(path, overrides)
            _check_unused(folder, resolved.benchmark.fingerprint)
        with contextlib.ExitStack() as stack:
            self.experiment = stack.enter_context(Experiment(resolved))
            self.learner = new_learner(self.experiment)
            _check_scorable(self.experiment)
            folder.path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(folder))
            if not resume:
                # Again, now that no other process can start here.
                _check_unused(folder, resolved.benchmark.fingerprint)
                self.experiment.benchmark.save(folder.manifest)
            elif folder.checkpoint.exists() or folder.metrics.exists():
                check_checkpoint(folder, resolved.benchmark)
                self.learner.load(folder.checkpoint)
                self._accept_changes()
            for temp_file in files.find_temp_files(folder.path):
                temp_file.unlink()
            self.experiment.save(folder.config)
            self.save()
            self._log = MetricsLog(folder, self.learner.iteration)
            stack.callback(self._log.close)
            self.push(stack.pop_all())

    def iterations(self) -> Generator[dict[str, Any], None, None]:
        """Train to the end, yielding each row of metrics. When that stops, the model is saved."""
        saved = begun = time.monotonic()
        try:
            for metrics in self.learner.train():
                now = time.monotonic()
                row = self._log.add(metrics, now - begun)
                begun = now
                if now - saved > CHECKPOINT_INTERVAL:
                    self.save()
                    saved = now
                yield row
        finally:
            # An iteration whose row could not be written is done again, or the row would be lost.
            if self._log.iteration == self.learner.iteration:
                failing = isinstance(sys.exception(), Exception)  # That error must stay.
                with contextlib.suppress(OSError) if failing else contextlib.nullcontext():
                    self.save()

    def save(self) -> None:
        """Write the checkpoint, and the verifier's report on the training up to it."""
        self.learner.save(self.folder.checkpoint)
        self.saved_iteration = self.learner.iteration
        report = self.learner.sampler.report().to_dict()
        files.write_text(self.folder.training_report, json.dumps(report, indent=2) + "\n")

    def finish(self) -> Result:
        """Score the model, and store the result."""
        result = _evaluate(self.experiment, self.learner)
        result.save(self.folder.result)
        return result

    def _accept_changes(self) -> None:
        """Keep a resumed run's files true to each other when its budget or evaluation changes."""
        before = read_run(self.folder).settings
        done, budget = self.learner.sampler.steps, self.learner.options.total_steps
        stored = before["learner"]["total_steps"]
        if budget < min(done, stored):
            raise ConfigError(
                f"{self.folder.path} has already taken {done:,} of its {stored:,} steps, so "
                f"learner.total_steps cannot be lowered to {budget:,}"
            )
        if done < budget or before["evaluation"] != self.experiment.to_dict()["evaluation"]:
            self.folder.result.unlink(missing_ok=True)


def evaluate_run(path: files.PathLike, overrides: Sequence[str], split: str | None) -> Result:
    """Score a run's checkpoint on `split`, or as its training did. The folder is only read."""
    for override in overrides:
        name = override.partition("=")[0].strip().removeprefix("+")
        if not name.startswith("evaluation.") and name != "sampler.threads":
            raise ConfigError(
                f"cannot set {override!r}: a saved run takes only settings of its evaluation, such "
                "as evaluation.episodes=10 or evaluation.workers=2, and sampler.threads"
            )
    folder = RunFolder(path)
    # Nothing is trained, so the workers or the cluster that were trained on are not needed.
    local = ["sampler.workers=0", "sampler.backend=local", "sampler.address=null"]
    with Experiment(read_run(folder, [*local, *overrides])) as experiment:
        learner = new_learner(experiment)
        header = check_checkpoint(folder, experiment.benchmark)
        learner.load(folder.checkpoint)
        # Hiding shuffles the tasks, which would change the noise in the score of a format-1 run.
        return _evaluate(experiment, learner, split, hide_tasks=bool(header.options))


def _scored_tasks(experiment: Experiment, split: str | None = None) -> TaskSet:
    """By default the test tasks, or the training tasks of an MT benchmark, which has no others."""
    benchmark = experiment.benchmark
    tasks: TaskSet = getattr(benchmark, f"{split or 'test'}_tasks")
    return tasks if tasks or split else benchmark.train_tasks


def _evaluate(
    experiment: Experiment, learner: Learner[Any], split: str | None = None, **options: Any
) -> Result:
    tasks, options = _scored_tasks(experiment, split), options | (experiment.evaluation or {})
    threads = experiment.sampler_options["threads"]
    return learner.evaluate(tasks, threads=threads, progress=True, **options)


def _check_scorable(experiment: Experiment) -> None:
    """Find out before the training, not after it, that the policy would not fit the scored tasks."""
    wrappers = (experiment.evaluation or {}).get("wrappers", [])
    space = WrapperStack(wrappers, _scored_tasks(experiment), 0, online=False).observation_space
    if space.shape != experiment.sampler.observation_space.shape:
        raise ConfigError(
            f"the policy would be trained on observations {experiment.sampler.observation_space.shape}"
            f" and scored on {space.shape}: give the evaluation the same wrappers"
        )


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
