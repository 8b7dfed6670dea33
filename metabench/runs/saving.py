"""A run's folder for a learner of the user's own."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from metabench._util import arguments, files
from metabench._util.arrays import as_array
from metabench.benchmarks import manifest
from metabench.benchmarks.benchmark import Benchmark
from metabench.errors import ConfigError
from metabench.evaluation.result import Result
from metabench.runs.folder import METRICS_FORMAT, OWN_RUN_FORMAT, STEPLESS_FORMAT, RunFolder
from metabench.runs.train_result import check_train_result
from metabench.verification.report import Report


def save_run(
    path: files.PathLike,
    benchmark: Benchmark,
    *,
    learner: str,
    seed: int,
    report: Report,
    metrics: Iterable[Mapping[str, Any]],
    result: Result | None = None,
    options: Mapping[str, Any] | None = None,
    train_result: Result | None = None,
) -> None:
    """Write your own learner's run as a folder that `metabench report` and `mb.viz` read.

    Call it as often as you like: it replaces the same run, and refuses a folder with another.
    Metrics that are not finite are left out.

    Args:
        learner: its name in tables and legends.
        seed: the training's. Runs that differ only in it are one row of a table.
        report: the verifier's on the training, such as `sampler.report()`.
        metrics: a dict of numbers for each iteration. A report draws each, against the environment
            `steps` so far or, if the rows have none, against their `epoch` or `iteration`. Scores on
            the validation tasks have the prefix "validation/".
        result: from `mb.evaluate` on the test tasks, or on an MT benchmark's training tasks.
        options: the settings that tell this configuration from others, as JSON's types.
        train_result: from the same call of `mb.evaluate` as `result`, on some or all of the training
            tasks. A report over several numbers of training tasks draws both.
    """
    if not isinstance(benchmark, Benchmark):
        raise ConfigError(f"expected a benchmark, such as mb.ML1('reach'), got {benchmark!r:.80}")
    if not (isinstance(learner, str) and learner.strip()):
        raise ConfigError(f"learner must be a name, such as 'my-maml', got {learner!r:.80}")
    _check_tasks(benchmark, report, result)
    if train_result is not None:
        _check_train_result(benchmark, train_result, result)
    rows = _rows(metrics)
    header = {
        "format": OWN_RUN_FORMAT,
        "learner": learner,
        "seed": arguments.integer("seed", seed, 0),
    }
    try:
        text = json.dumps(header | {"options": dict(options or {})}, indent=2, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"options must be a dict of JSON's types: {error}") from None
    if "name" in (options or ()):
        raise ConfigError("options cannot have a 'name': the learner's name is learner=")
    folder = RunFolder(path)
    _check_unused(folder, json.loads(text), benchmark)
    if result is None and folder.result.exists():
        raise ConfigError(f"{folder.path} holds this run's result already: choose a new folder")
    folder.path.mkdir(parents=True, exist_ok=True)
    # In this order, a kill never leaves a result beside the metrics or the verdict of another call.
    files.write_text(folder.own_run, text + "\n")
    folder.result.unlink(missing_ok=True)
    folder.train_result.unlink(missing_ok=True)
    benchmark.save(folder.manifest)
    files.write_text(folder.training_report, json.dumps(report.to_dict(), indent=2) + "\n")
    files.write_text(folder.metrics, "".join(json.dumps(row) + "\n" for row in rows))
    if train_result is not None:
        train_result.save(folder.train_result)
    if result is not None:
        result.save(folder.result)


def _check_tasks(benchmark: Benchmark, report: object, result: object) -> None:
    if not isinstance(report, Report):
        raise ConfigError(f"report must be a Report, as from sampler.report(), got {report!r:.80}")
    if benchmark.train_tasks.fingerprint not in (report.task_set or ""):
        raise ConfigError(
            f"the report checked {report.task_set or 'no task set'}, so it is no verdict on a "
            f"training on {benchmark.train_tasks.describe()}. For a training on some of those "
            "tasks, pass report=mb.verify(report, benchmark)."
        )
    if result is not None and not isinstance(result, Result):
        raise ConfigError(f"result must be what mb.evaluate returns, got {result!r:.80}")
    scored = benchmark.test_tasks or benchmark.train_tasks
    if result is not None and result.fingerprint != scored.fingerprint:
        raise ConfigError(
            f"the result is on {result.report['task_set']}, but a run is scored on "
            f"{scored.describe()}"
        )


def _check_train_result(benchmark: Benchmark, trained: object, result: Result | None) -> None:
    if not isinstance(trained, Result):
        raise ConfigError(f"train_result must be what mb.evaluate returns, got {trained!r:.80}")
    if result is None or not benchmark.test_tasks:
        raise ConfigError("train_result is read against a result on test tasks, and there is none")
    try:
        check_train_result(
            trained, result, benchmark.fingerprint, benchmark.train_tasks.ids.tolist()
        )
    except ConfigError as error:
        raise ConfigError(f"train_result does not belong to this run: {error}") from None


def _rows(metrics: object) -> list[dict[str, Any]]:
    if isinstance(metrics, Mapping) or not isinstance(metrics, Iterable):
        raise ConfigError(
            f"metrics must be a list with a dict for each iteration, got {metrics!r:.80}"
        )
    rows = [_row(number, row) for number, row in enumerate(metrics, 1)]
    if 0 < sum(counts := ["steps" in row for row in rows]) < len(rows):
        raise ConfigError(
            f"row {counts.index(False) + 1} of the metrics lacks the 'steps' so far, which others have"
        )
    for name in ("steps", "epoch", "iteration"):
        if (values := [row[name] for row in rows if name in row]) != sorted(values):
            raise ConfigError(f"the metrics' {name!r} must count all so far, but the numbers fall")
        if values:  # The first that there is makes the axis of a figure.
            break
    return rows


def _row(iteration: int, given: object) -> dict[str, Any]:
    where = f"row {iteration} of the metrics"
    if not isinstance(given, Mapping):
        raise ConfigError(f"{where} must be a dict of numbers, got {given!r:.80}")
    version = METRICS_FORMAT if "steps" in given else STEPLESS_FORMAT
    row: dict[str, Any] = {"format": version, "iteration": iteration}
    for name, value in given.items():
        number = as_array(value)
        if (
            not isinstance(name, str)
            or name == "format"
            or number.dtype.kind not in "fiub"
            or number.ndim
        ):
            raise ConfigError(f"{where} has {name!r}: {value!r:.80}, but must map names to numbers")
        if name in ("steps", "iteration"):
            whole = int(number) if float(number).is_integer() else number.item()
            row[name] = arguments.integer(f"{name!r} in {where}", whole, minimum=0)
        elif math.isfinite(number):
            row[name] = float(number)
    return row


def _check_unused(folder: RunFolder, header: Mapping[str, Any], benchmark: Benchmark) -> None:
    """The user's own files, such as a model's weights, may lie in the folder too."""
    if folder.path.exists() and not folder.path.is_dir():
        raise ConfigError(f"{folder.path} is a file, and a run is a folder")
    if folder.is_own:
        stored = {"format": OWN_RUN_FORMAT, **folder.read_own_run()}
        other = [name for name in header if stored[name] != header[name]]
        if folder.manifest.exists():
            same = manifest.read_plain(folder.manifest)["fingerprint"] == benchmark.fingerprint
            other += [] if same else ["benchmark"]
        if other:
            raise ConfigError(
                f"{folder.path} holds a run with another {other[0]}: choose a new folder"
            )
        return
    ours = (folder.config, folder.manifest, folder.metrics, folder.training_report, folder.result)
    for taken in (each for each in (*ours, folder.train_result) if each.exists()):
        raise ConfigError(f"{folder.path} already holds a {taken.name}: choose a new folder")
