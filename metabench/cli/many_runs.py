"""Training one experiment several times: for each seed, and for each number of training tasks."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from metabench._util import files
from metabench.cli.one_run import Finished, TrainingFailed, format_run, log, train_one
from metabench.errors import ConfigError, MetabenchError
from metabench.runs.folder import NO_EFFECT, RunFolder, flatten, load_run
from metabench.verification.report import BROKEN, verdict


class Point(NamedTuple):
    """What tells one of the runs from the others. Outside a sweep, it has no size."""

    size: int | None
    seed: int

    @property
    def overrides(self) -> list[str]:
        return [f"seed={self.seed}", *([f"train_size={self.size}"] if self.size else [])]

    @property
    def path(self) -> Path:
        return Path(f"size-{self.size}" if self.size else "", f"seed-{self.seed}")

    def __str__(self) -> str:
        return f"Size {self.size}, seed {self.seed}" if self.size else f"Seed {self.seed}"


class Plan(NamedTuple):
    """The command's arguments. A list of numbers is empty if its flag was not given."""

    file: str
    overrides: list[str]
    out: Path
    seeds: list[int]
    sizes: list[int]

    @property
    def arguments(self) -> list[str]:
        words = ["train", self.file, *self.overrides, "--out", f"{self.out}"]
        for flag, numbers in (("--train-sizes", self.sizes), ("--seeds", self.seeds)):
            words += [flag, ",".join(map(str, numbers))] if numbers else []
        return words


class Outcome(NamedTuple):
    """The runs that finished, and the first line of each other one's error."""

    runs: dict[Point, Finished]
    failures: dict[Point, str]

    @property
    def ok(self) -> bool:
        return not self.failures and all(run.ok for run in self.runs.values())


def train_all(plan: Plan, resume: bool) -> Outcome:
    """Train each run in turn, whether or not another has failed."""
    _check_overrides(plan)
    points = _sweep_points(plan) if plan.sizes else [Point(None, seed) for seed in plan.seeds]
    _check_folder(plan, points, resume)
    outcome, has_trained = Outcome({}, {}), False
    for point in points:
        log(f"{point}:")
        try:
            outcome.runs[point] = _train_point(plan, point)
        except MetabenchError as error:
            outcome.failures[point] = f"{error}".splitlines()[0]
            has_trained |= isinstance(error, TrainingFailed)
            log(f"error: {error}")
        else:
            log(format_run(outcome.runs[point]))
    if not (outcome.runs or has_trained):
        each = "run" if plan.sizes else "seed"
        raise ConfigError(f"the settings were refused for every {each}, so nothing was trained")
    return outcome


def _check_overrides(plan: Plan) -> None:
    for override in plan.overrides:
        name = override.partition("=")[0].strip().removeprefix("+")
        if plan.seeds and name == "seed":
            raise ConfigError("--seeds sets the seed of each run, so leave out the override seed=")
        if plan.sizes and name.rpartition(".")[2] == "train_size":
            raise ConfigError(
                f"--train-sizes sets the size of each run, so leave out the override {name}="
            )


def _sweep_points(plan: Plan) -> list[Point]:
    """Every size of one seed comes before the next seed, so that a whole curve is ready early."""
    from metabench.learners.loading import read_experiment
    from metabench.learners.training_data import check_enough_trials

    for size in plan.sizes:
        experiment = read_experiment(plan.file, [*plan.overrides, f"train_size={size}"])
        if not experiment.benchmark.test_tasks:
            raise ConfigError(
                f"--train-sizes compares scores on one set of test tasks, but "
                f"{experiment.benchmark.name} has none. Take a meta-learning benchmark, such as ML1."
            )
        if isinstance(data := experiment.settings.get("dataset"), dict):
            check_enough_trials(data["trials"], len(experiment.benchmark.train_tasks))
        elif data and len(plan.sizes) > 1:
            raise ConfigError(
                f"each size needs trials of its own tasks, so a sweep cannot share the data set "
                f"{data}. Say how to collect one, as in `dataset: {{policy: explorer, trials: 10000}}`."
            )
    if experiment.seed_was_drawn and not plan.seeds:
        raise ConfigError("under `seed: null` each size would have another seed: give --seeds")
    seeds = plan.seeds or [experiment.settings["seed"]]
    return [Point(size, seed) for seed in seeds for size in plan.sizes]


def _check_folder(plan: Plan, points: list[Point], resume: bool) -> None:
    flag = "--train-sizes" if plan.sizes else "--seeds"
    if RunFolder(plan.out).exists:
        raise ConfigError(f"{plan.out} holds a single run, and {flag} needs a folder of its own")
    for folder in () if resume else (RunFolder(plan.out / point.path) for point in points):
        if folder.config.exists():
            raise ConfigError(
                f"{folder.path} already holds a run. Add --resume, or choose another --out."
            )
    pattern = f"{'size-*/' if plan.sizes else ''}seed-*/config.yaml"
    stored = sorted(files.location(plan.out).glob(pattern))
    if resume and not stored:
        each = "size" if plan.sizes else "seed"
        raise ConfigError(f"{plan.out} holds no run of any {each}, so there is nothing to resume")
    if plan.sizes and stored:
        _check_same_sweep(plan, RunFolder(stored[0].parent))


def _check_same_sweep(plan: Plan, folder: RunFolder) -> None:
    """Refuse to add runs that differ from an earlier one in more than their size and seed."""
    from metabench.learners.training import read_resumed

    settings = folder.read_settings()
    point = Point(settings["benchmark"].get("train_size"), settings["seed"])
    read_resumed(plan.file, _overrides(plan, point), folder)


def _overrides(plan: Plan, point: Point) -> list[str]:
    others = [o for o in plan.overrides if o.partition("=")[0].strip().removeprefix("+") != "seed"]
    return [*others, *point.overrides]


def _train_point(plan: Plan, point: Point) -> Finished:
    folder, overrides = RunFolder(plan.out / point.path), _overrides(plan, point)
    if plan.sizes and (finished := _already_finished(plan.file, overrides, folder)):
        return finished
    return train_one(plan.file, overrides, folder.path, folder.config.exists(), plan.arguments)


def _already_finished(file: str, overrides: list[str], folder: RunFolder) -> Finished | None:
    """The stored scores of a run that these settings would neither train on nor score differently."""
    from metabench.learners.loading import read_run
    from metabench.learners.training import read_resumed

    if not (folder.result.exists() and folder.train_result.exists()):
        return None
    both = read_resumed(file, overrides, folder), read_run(folder)
    given, stored = (dict(flatten(each.settings, (*NO_EFFECT, "benchmark"))) for each in both)
    if given != stored or (run := load_run(folder.path)).result is None:
        return None
    rules = run.training_rules or {}
    return Finished(
        folder, run.result, run.train_result, BROKEN not in rules.values(), verdict(rules)
    )
