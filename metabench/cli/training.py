"""The commands that need a reference learner: train and evaluate."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from metabench._util import arguments, files
from metabench.cli import common
from metabench.cli.common import JsonFlag, emit, table
from metabench.errors import ConfigError, MetabenchError, SimulationError
from metabench.evaluation.aggregation import aggregate
from metabench.evaluation.result import Result, control_name, plain
from metabench.runs.folder import VALIDATION, RunFolder, seed_folders
from metabench.tasks.task_set import SPLITS
from metabench.verification.report import Report, verdict

if TYPE_CHECKING:
    from metabench.learners.training import Training

_LINE_PERIOD = 10.0  # s between the lines of progress, when no terminal is watching


def train(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An experiment file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the run.")],
    overrides: common.Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in DIR.")] = False,
    seeds: Annotated[
        str | None, typer.Option(metavar="0,1,2", help="Train each in turn, in DIR/seed-N.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a reference learner, then score it on the test tasks."""
    if seeds is None:
        result, report = _train_one(file, overrides or [], out, resume)
        emit(result.to_dict(), _format_run(result, report, out), as_json)
        reports = [report]
    else:
        reports = _train_seeds(file, overrides or [], out, resume, _parse_seeds(seeds), as_json)
    if broken := [report for report in reports if report.violations]:
        _log(f"{broken[0]}")
        raise typer.Exit(1)


def evaluate(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `train` wrote.")],
    overrides: common.Overrides = None,
    split: Annotated[
        str | None,
        common.checked(
            arguments.one_of, SPLITS, help="train, test or validation.  [default: test, if any]"
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write the result to a file.")] = None,
    force: common.Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Score a saved run, as in `metabench evaluate runs/reach evaluation.adaptation_steps=3`."""
    from metabench.learners.loading import evaluate_run

    common.check_out(out, force)
    result = evaluate_run(run, overrides or [], split)
    if out is not None:
        result.save(out)
    emit(result.to_dict(), _format_result(result), as_json)


def _parse_seeds(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() for part in parts):
        raise ConfigError(f"--seeds takes whole numbers with commas, such as 0,1,2, got {text!r}")
    if len(set(seeds := list(map(int, parts)))) < len(seeds):
        raise ConfigError(f"--seeds {text} repeats a seed, which would give the same run twice")
    return seeds


def _train_seeds(
    file: str, overrides: list[str], out: Path, resume: bool, seeds: list[int], as_json: bool
) -> list[Report]:
    if RunFolder(out).config.exists():
        raise ConfigError(f"{out} holds a single run, and --seeds needs a folder of its own")
    if any(each.partition("=")[0].strip().removeprefix("+") == "seed" for each in overrides):
        raise ConfigError("--seeds sets the seed of each run, so leave out the override seed=")
    folders = {seed: RunFolder(out / f"seed-{seed}") for seed in seeds}
    begun = [folder.path for folder in folders.values() if folder.config.exists()]
    if begun and not resume:
        raise ConfigError(f"{begun[0]} already holds a run. Add --resume, or choose another --out.")
    if resume and seed_folders(files.location(out)) == [files.location(out)]:
        raise ConfigError(f"{out} holds no run of any seed, so there is nothing to resume")
    again = ["train", file, *overrides, "--out", f"{out}", "--seeds", ",".join(map(str, seeds))]
    results, reports = [], []
    for seed, folder in folders.items():
        _log(f"Seed {seed}:")
        own = [*overrides, f"seed={seed}"]
        result, report = _train_one(file, own, folder.path, folder.path in begun, again)
        _log(_format_run(result, report, folder.path))
        results.append(result)
        reports.append(report)
    total = aggregate(results)
    data = {
        "format": 1,
        "mean": plain(total.mean),
        "runs": {f"{seed}": each.to_dict() for seed, each in zip(seeds, results, strict=True)},
    }
    emit(data, f"{total}\nThe runs are in {out}", as_json)
    return reports


def _train_one(
    file: str, overrides: list[str], out: Path, resume: bool, again: list[str] | None = None
) -> tuple[Result, Report]:
    """`again` are the arguments that continue after a failure, if not those of this one run."""
    from metabench.learners.training import Training

    run = None
    try:
        with Training(file, overrides, out, resume) as run:
            for warning in run.warnings:
                _log(f"warning: {warning}")
            result = _train(run)
    except KeyboardInterrupt:
        _log(f"Interrupted. {_resume_hint(run, out, again)}")
        raise
    except Exception as error:
        if run is None and not isinstance(error, OSError):
            raise  # The settings were refused.
        if not isinstance(error, MetabenchError | OSError):
            traceback.print_exc()
        hint = _resume_hint(run, out, again, diverged=isinstance(error, SimulationError))
        _log(f"error: {str(error) or repr(error)}\n{hint}")
        raise typer.Exit(1) from None
    return result, run.learner.sampler.report()


def _train(run: Training) -> Result:
    learner = run.learner
    with _stop_requests() as requests:
        with (
            _display(learner.sampler.steps, learner.options.total_steps) as show,
            contextlib.closing(run.iterations()) as rows,
        ):
            for row in rows:
                show(row)
                if requests:
                    break
        requests.append(0)  # The evaluation has nothing to save, so any signal stops it at once.
        if len(requests) > 1:
            raise KeyboardInterrupt
        return run.finish()


@contextlib.contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Note the first Ctrl-C or SIGTERM, so that the iteration can finish. A second stops at once."""
    requests: list[int] = []

    def note(number: int, frame: object) -> None:
        requests.append(number)
        if len(requests) > 1:
            raise KeyboardInterrupt
        # Not print: the signal may have come in the middle of another one.
        os.write(2, b"\nStopping after this iteration. Ctrl-C again gives it up.\n")

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _display(done: int, total: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Shows rows of metrics: as a bar on a terminal, and as occasional lines in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn())
    watched, due, held_out = sys.stderr.isatty(), 0.0, ""
    with Progress(*columns, console=Console(stderr=True), disable=not watched) as bar:
        task = bar.add_task("compiling", total=total, completed=done)

        def show(row: dict[str, Any]) -> None:
            nonlocal due, held_out
            text = f"{row['steps']:,} of {total:,} steps, return {row['mean_return']:.4g}"
            if "final_success" in row:
                text += f", final_success {row['final_success']:.0%}"
            for name in ("mean_return", "final_success"):
                if (value := row.get(VALIDATION + name)) is not None:
                    shown = f"return {value:.4g}" if name == "mean_return" else f"{value:.0%}"
                    held_out = f"; validation {shown}"
            text += held_out
            bar.update(task, completed=row["steps"], description=text)
            if not watched and (time.monotonic() >= due or row["steps"] >= total):
                _log(text)
                due = time.monotonic() + _LINE_PERIOD

        yield show


def _resume_hint(
    run: Training | None, out: Path, again: list[str] | None, diverged: bool = False
) -> str:
    if run is None:
        return (
            f"No training was done. Repeat the command, with --resume if {out} has a config.yaml."
        )
    imports = sys.argv[1 : sys.argv.index("train")] if "train" in sys.argv else []
    alone = ["train", f"{run.folder.config}", "--out", f"{run.folder.path}"]
    command = ["metabench", *imports, *(again or alone)]
    state = f"The model is saved as it was after iteration {run.saved_iteration}."
    if diverged:
        advice = (
            "A resumed run would repeat this episode exactly, so start again with another seed."
        )
        return f"{state} {advice}"
    if run.is_complete and run.saved_iteration == run.learner.iteration:
        state += " Training is complete, and only the final evaluation is left."
    return f"{state} To continue:\n  {shlex.join(command)} --resume"


def _format_run(result: Result, report: Report, out: Path) -> str:
    training = f"Verifier on the training: {str(report).splitlines()[0]}"
    return f"{_format_result(result)}\n{training}\nThe run is in {out}"


def _format_result(result: Result) -> str:
    steps = result.protocol["adaptation_steps"]
    rows = [(f"after {step} of {steps} steps", scores) for step, scores in enumerate(result.curve)]
    rows = rows if steps else [("all tasks", result.curve[0])]
    if result.control:
        rows.append((control_name(result.protocol), result.control))
    if len(result.by_family) > 1:
        rows += result.by_family.items()
    return (
        f"{result.report['task_set']}; verifier: {verdict(result.report['rules'])}\n{table(rows)}"
    )


def _log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
