"""Training one run from the command line: its progress, stopping it, and how to go on."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from metabench._util.text import counted
from metabench.cli import progress
from metabench.cli.evaluating import format_result
from metabench.errors import MetabenchError, SimulationError
from metabench.evaluation.result import Result
from metabench.runs.folder import DIVERGED, VALIDATION, RunFolder

if TYPE_CHECKING:
    from metabench.learners.training import Training


class Finished(NamedTuple):
    """A trained run: its scores, and the verifier's verdict on its training."""

    folder: RunFolder
    result: Result
    train_result: Result | None
    kept_rules: bool
    verdict: str

    @property
    def ok(self) -> bool:
        return self.kept_rules and all(each.ok for each in (self.result, self.train_result) if each)


class TrainingFailed(MetabenchError):
    """A training that had begun has failed. The message ends with how to go on."""


def train_one(
    file: str, overrides: list[str], out: Path, resume: bool, again: list[str] | None = None
) -> Finished:
    """`again` are the arguments that continue after a failure, if not those of this one run."""
    from metabench.learners.training import Training

    run = None
    try:
        with Training(file, overrides, out, resume) as run:
            for warning in run.warnings:
                log(f"warning: {warning}")
            result = _train(run)
    except KeyboardInterrupt:
        log(f"Interrupted. {_resume_hint(run, out, again)}")
        raise
    except Exception as error:
        if run is None and not isinstance(error, OSError):
            raise  # The settings were refused.
        if not isinstance(error, MetabenchError | OSError):
            traceback.print_exc()
        hint = _resume_hint(run, out, again, diverged=isinstance(error, SimulationError))
        raise TrainingFailed(f"{str(error) or repr(error)}\n{hint}") from None
    if (report := run.learner.sampler.report()).violations:
        log(f"{report}")
    stored = run.folder.train_result
    trained = Result.load(stored) if stored.exists() else None
    return Finished(run.folder, result, trained, not report.violations, f"{report}".splitlines()[0])


def _train(run: Training) -> Result:
    learner = run.learner
    if run.data and not run.is_complete:
        log(f"{run.data.describe()}")
        run.data.prepare()
    with _stop_requests() as requests:
        with (
            progress.display(learner.steps, learner.options.total_steps) as show,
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
        return f"{state} A resumed run would diverge in the same way, so try another seed."
    if run.is_complete and run.saved_iteration == run.learner.iteration:
        state += " Training is complete, and only the final evaluation is left."
    return f"{state} To continue:\n  {shlex.join(command)} --resume"


def format_run(run: Finished) -> str:
    lines = [
        format_result(run.result),
        *([_format_train_result(run.train_result)] if run.train_result else []),
        f"Verifier on the training: {run.verdict}",
        *format_divergences(run.folder),
        f"The run is in {run.folder.path}",
    ]
    return "\n".join(lines)


def _format_train_result(result: Result) -> str:
    floor = "" if result.floor is None else f", floor {result.floor:.1%}"
    line = f"On {counted(len(result.task_ids), 'training task')}: {result.curve[-1]}{floor}"
    return line if result.ok else f"NOT OK: {line}. {result.caveats[0].capitalize()}."


def format_divergences(folder: RunFolder) -> list[str]:
    """A line if any episode diverged, also before the run was resumed."""
    rows = folder.read_metrics()
    training = sum(row.get(DIVERGED, 0) for row in rows)
    validation = sum(row.get(VALIDATION + DIVERGED, 0) for row in rows)
    if not (training or validation):
        return []
    return [
        f"In {folder.path}, {counted(training, 'episode')} diverged in training and {validation:,} "
        "in validation. Each was cut short, and counts as unsolved."
    ]


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
