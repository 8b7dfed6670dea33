"""`metabench train` and `metabench evaluate`."""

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
from metabench.cli.common import JsonFlag, emit, table
from metabench.errors import ConfigError, MetabenchError
from metabench.evaluation.result import Result
from metabench.tasks.task_set import SPLITS
from metabench.verification.report import verdict

if TYPE_CHECKING:
    from metabench.runs.training import Training

_LINE_PERIOD = 10.0  # s between the lines of progress, when no terminal is watching

Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Settings to override.")
]


def train(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An experiment file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the run.")],
    overrides: Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in DIR.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a reference learner, then score it on the test tasks."""
    from metabench.runs.training import Training

    run = None
    try:
        with Training(file, overrides or [], out, resume) as run:
            result = _train(run)
    except KeyboardInterrupt:
        _say(f"Interrupted. {_how_to_go_on(run, out)}")
        raise
    except Exception as error:
        if run is None and not isinstance(error, OSError):
            raise  # The settings were refused.
        if not isinstance(error, MetabenchError | OSError):
            traceback.print_exc()
        _say(f"error: {str(error) or repr(error)}\n{_how_to_go_on(run, out)}")
        raise typer.Exit(1) from None
    report = run.learner.sampler.report()
    training = f"Verifier on the training: {str(report).splitlines()[0]}"
    emit(result.to_dict(), f"{_described(result)}\n{training}\nThe run is in {out}", as_json)
    if report.violations:
        _say(f"{report}")
        raise typer.Exit(1)


def evaluate(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `train` wrote.")],
    overrides: Overrides = None,
    split: Annotated[
        str | None,
        typer.Option(help="train, test or validation.  [default: test, if there are test tasks]"),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write the result to a new file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a saved run, as in `metabench evaluate runs/reach evaluation.adaptation_steps=3`."""
    from metabench.runs.training import evaluate_run

    if split is not None:
        arguments.one_of("--split", split, SPLITS)
    if out is not None and files.check_writable(out).exists():
        raise ConfigError(f"{out} exists already: choose another --out")
    result = evaluate_run(run, overrides or [], split)
    if out is not None:
        result.save(out)
    emit(result.to_dict(), _described(result), as_json)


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
    watched, due = sys.stderr.isatty(), 0.0
    with Progress(*columns, console=Console(stderr=True), disable=not watched) as bar:
        task = bar.add_task("compiling", total=total, completed=done)

        def show(row: dict[str, Any]) -> None:
            nonlocal due
            text = f"{row['steps']:,} of {total:,} steps, return {row['mean_return']:.4g}"
            if "final_success" in row:
                text += f", final_success {row['final_success']:.0%}"
            bar.update(task, completed=row["steps"], description=text)
            if not watched and (time.monotonic() >= due or row["steps"] >= total):
                _say(text)
                due = time.monotonic() + _LINE_PERIOD

        yield show


def _how_to_go_on(run: Training | None, out: Path) -> str:
    if run is None:
        return (
            f"No training was done. Repeat the command, with --resume if {out} has a config.yaml."
        )
    imports = sys.argv[1 : sys.argv.index("train")] if "train" in sys.argv else []
    folder, learner = run.folder, run.learner
    command = ["metabench", *imports, "train", f"{folder.config}", "--out", f"{folder.path}"]
    state = f"The model is saved as it was after iteration {run.saved_iteration}."
    spent = learner.sampler.steps >= learner.options.total_steps
    if spent and run.saved_iteration == learner.iteration:
        state += " Training is complete, and only the final evaluation is left."
    return f"{state} To continue:\n  {shlex.join(command)} --resume"


def _described(result: Result) -> str:
    steps = result.protocol["adaptation_steps"]
    rows = [(f"after {step} of {steps} steps", scores) for step, scores in enumerate(result.curve)]
    rows = rows if steps else [("all tasks", result.curve[0])]
    if len(result.by_family) > 1:
        rows += result.by_family.items()
    return (
        f"{result.report['task_set']}; verifier: {verdict(result.report['rules'])}\n{table(rows)}"
    )


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
