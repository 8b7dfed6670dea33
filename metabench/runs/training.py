"""From an experiment file to a trained run's folder, and scoring what a folder holds."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Self

from metabench import learners
from metabench._util import arguments, files, resources
from metabench.benchmarks import manifest
from metabench.config.experiment import Experiment
from metabench.config.reading import Resolved, resolve
from metabench.errors import ConfigError, FormatError
from metabench.evaluation.result import Result
from metabench.learners.base import Learner
from metabench.runs.checks import check_checkpoint
from metabench.runs.folder import PLACEMENT, MetricsLog, RunFolder, flatten
from metabench.runtime.loop import WrapperStack
from metabench.tasks.task_set import TaskSet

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
    manifest = json.dumps(str(folder.manifest.resolve()), ensure_ascii=False)
    resolved = read_experiment(folder.config, [f"benchmark={manifest}", *overrides])
    as_written = {"benchmark": folder.read_settings()["benchmark"]}
    return dataclasses.replace(resolved, settings=resolved.settings | as_written)


def new_learner(experiment: Experiment) -> Learner[Any]:
    options = experiment.learner
    return LEARNERS[options.pop("name")](experiment.sampler, **options)


def continued(path: files.PathLike, overrides: Sequence[str], folder: RunFolder) -> Resolved:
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
    free = (*PLACEMENT, "format", "evaluation", "learner.total_steps", "sampler.total_steps")
    return dict(flatten(resolved.settings | {"benchmark": resolved.benchmark.fingerprint}, free))


CHECKPOINT_INTERVAL = 30.0  # s
_LOCK = ".lock"


class Training:
    """A run that is open for training. Nothing is written until every setting has been accepted."""

    def __init__(
        self, path: files.PathLike, overrides: Sequence[str], out: files.PathLike, resume: bool
    ) -> None:
        self.folder = folder = RunFolder(out)
        if resume:
            resolved = continued(path, overrides, folder)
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
            for draft in files.drafts(folder.path):
                draft.unlink()
            self.experiment.save(folder.config)
            self.save()
            self._log = MetricsLog(folder, self.learner.iteration)
            stack.callback(self._log.close)
            self._stack = stack.pop_all()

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
        result = _scored(self.experiment, self.learner)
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()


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
        return _scored(experiment, learner, split, hide_tasks=bool(header.options))


def _scored_tasks(experiment: Experiment, split: str | None = None) -> TaskSet:
    """By default the test tasks, or the training tasks of an MT benchmark, which has no others."""
    benchmark = experiment.benchmark
    tasks: TaskSet = getattr(benchmark, f"{split or 'test'}_tasks")
    return tasks if tasks or split else benchmark.train_tasks


def _scored(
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
    leftovers = {folder.path / _LOCK, *files.drafts(folder.path)}
    with contextlib.suppress(FormatError):
        if manifest.read_plain(folder.manifest)["fingerprint"] == fingerprint:
            leftovers.add(folder.manifest)
    if set(folder.path.glob("*")) - leftovers:
        raise ConfigError(f"{folder.path} is not empty: choose a new or empty folder for --out")


@contextlib.contextmanager
def _locked(folder: RunFolder) -> Iterator[None]:
    filelock = resources.require("filelock", "learn")
    try:
        held = filelock.FileLock(folder.path / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ConfigError(f"another process is training in {folder.path}") from None
    with held:
        yield
