"""The commands on experiment files and their runs: train, evaluate, report and config."""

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

from metabench._util import arguments, files, yaml_files
from metabench._util.text import printable
from metabench.cli import common
from metabench.cli.common import JsonFlag, emit, table
from metabench.config import parameters
from metabench.config.experiment import parse_config
from metabench.errors import ConfigError, MetabenchError
from metabench.evaluation.result import Result
from metabench.runs.folder import Run, load_run
from metabench.tasks.task_set import SPLITS
from metabench.verification.report import verdict
from metabench.viz import comparison
from metabench.viz.report import write

if TYPE_CHECKING:
    from metabench.runs.training import Training

_LINE_PERIOD = 10.0  # s between the lines of progress, when no terminal is watching

config = typer.Typer(
    help="Show an experiment file, or upgrade an ML-Agents file.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def train(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An experiment file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the run.")],
    overrides: common.Overrides = None,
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
        _log(f"Interrupted. {_resume_hint(run, out)}")
        raise
    except Exception as error:
        if run is None and not isinstance(error, OSError):
            raise  # The settings were refused.
        if not isinstance(error, MetabenchError | OSError):
            traceback.print_exc()
        _log(f"error: {str(error) or repr(error)}\n{_resume_hint(run, out)}")
        raise typer.Exit(1) from None
    report = run.learner.sampler.report()
    training = f"Verifier on the training: {str(report).splitlines()[0]}"
    emit(result.to_dict(), f"{_format_result(result)}\n{training}\nThe run is in {out}", as_json)
    if report.violations:
        _log(f"{report}")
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
    out: Annotated[Path | None, typer.Option(help="Also write the result to a new file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a saved run, as in `metabench evaluate runs/reach evaluation.adaptation_steps=3`."""
    from metabench.runs.training import evaluate_run

    if out is not None and files.check_writable(out).exists():
        raise ConfigError(f"{out} exists already: choose another --out")
    result = evaluate_run(run, overrides or [], split)
    if out is not None:
        result.save(out)
    emit(result.to_dict(), _format_result(result), as_json)


def report(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Folders that `metabench train` wrote, or result files. NAME=RUN labels one.",
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the figures and tables; else only print.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files of the same names in that folder.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare runs, with the seeds of each configuration as one row.

    Writes figures as PNG and PDF, and tables with intervals as Markdown, CSV and LaTeX.
    """
    groups = comparison.grouped(map(_load_labelled, runs))
    rows = [comparison.Row(group) for group in comparison.finished_groups(groups)]
    notes = comparison.notes(groups)
    written = [] if out is None else write(files.location(out), groups, rows, overwrite)

    lines = []
    if rows:
        cells = [list(row.cells().values()) for row in rows]
        lines += [table([list(rows[0].cells()), *cells]), ""]
    lines += map(printable, notes)
    if written:
        lines.append(f"Wrote to {out}: {', '.join(path.name for path in written)}")
    data = {
        "format": 1,
        "rows": [row.record | {"paths": [f"{run.path}" for run in row.group.runs]} for row in rows],
        "unfinished": [f"{run.path}" for g in groups if not g.results for run in g.runs],
        "notes": notes,
        "files": [f"{path}" for path in written],
    }
    broken = any(group.verdict.startswith("BROKEN") for group in groups)
    emit(data, "\n".join(lines), as_json, failed=broken)


@config.command()
def show(
    file: Annotated[Path, typer.Argument(help="An experiment file.")],
    overrides: common.Overrides = None,
    as_json: JsonFlag = False,
) -> None:
    """Check an experiment, and print it with every default and override filled in."""
    settings = parse_config(file, overrides).to_dict()
    emit(settings, yaml_files.dump(settings).rstrip("\n"), as_json)


@config.command()
def upgrade(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON file in any ML-Agents form.")],
    out: Annotated[
        Path | None, typer.Option(help="The YAML file to write; by default it is printed.")
    ] = None,
) -> None:
    """Rewrite a file's parameters and curricula in ML-Agents' current form. The input is kept."""
    text = parameters.upgrade(file)
    if out is None:
        print(text, end="")
        return
    if (target := files.check_writable(out)).exists() and target.samefile(files.location(file)):
        raise ConfigError(
            f"--out {out} is the input, whose comments would be lost: name a new file"
        )
    files.write_text(out, text)
    print(f"Wrote {out}")


def _load_labelled(argument: str) -> Run:
    """Both labels and folders may hold "=", as in `lr=0.1=runs/lr=0.1`: the longest path counts."""
    starts = [0, *(at + 1 for at, character in enumerate(argument) if character == "=")]
    for start in starts:
        if argument[start:] and (path := files.location(argument[start:])).exists():
            return load_run(path, argument[: max(start - 1, 0)] or None)
    raise ConfigError(f"{argument!r} does not exist: a RUN is a run's folder or a result's file")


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
                _log(text)
                due = time.monotonic() + _LINE_PERIOD

        yield show


def _resume_hint(run: Training | None, out: Path) -> str:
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


def _format_result(result: Result) -> str:
    steps = result.protocol["adaptation_steps"]
    rows = [(f"after {step} of {steps} steps", scores) for step, scores in enumerate(result.curve)]
    rows = rows if steps else [("all tasks", result.curve[0])]
    if len(result.by_family) > 1:
        rows += result.by_family.items()
    return (
        f"{result.report['task_set']}; verifier: {verdict(result.report['rules'])}\n{table(rows)}"
    )


def _log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
