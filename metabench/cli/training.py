"""The commands that need a reference learner: train and evaluate."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from metabench._util import arguments, files
from metabench._util.text import counted, printable
from metabench.cli import common, progress
from metabench.cli.common import JsonFlag, emit, table
from metabench.errors import ConfigError, MetabenchError, SimulationError
from metabench.evaluation.aggregation import aggregate
from metabench.evaluation.references import References
from metabench.evaluation.result import Result, control_name, plain
from metabench.runs.folder import DIVERGED, VALIDATION, RunFolder
from metabench.tasks.task_set import SPLITS
from metabench.verification.report import Report, verdict
from metabench.viz import limits

if TYPE_CHECKING:
    from metabench.learners.training import Training


class _Finished(NamedTuple):
    """A trained run: its scores, and the verifier's report on its training."""

    folder: RunFolder
    result: Result
    report: Report

    @property
    def ok(self) -> bool:
        return self.result.ok and not self.report.violations


class _TrainingFailed(MetabenchError):
    """A training that had begun has failed. The message ends with how to go on."""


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
    """Train a reference learner, then score it on the test tasks.

    The exit status is 1 if a training failed, a rule was broken, or the scores prove a leak.
    """
    if seeds is not None:
        _train_seeds(file, overrides or [], out, resume, _parse_seeds(seeds), as_json)
        return
    run = _train_one(file, overrides or [], out, resume)
    emit(run.result.to_dict(), _format_run(run), as_json, failed=not run.ok)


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
    """Score a saved run, as in `metabench evaluate runs/reach evaluation.adaptation_steps=3`.

    The exit status is 1 if a rule was broken, or the scores prove a leak.
    """
    from metabench.learners.loading import evaluate_run

    common.check_out(out, force)
    result = evaluate_run(run, overrides or [], split)
    if out is not None:
        result.save(out)
    emit(result.to_dict(), _format_result(result), as_json, failed=not result.ok)


def _parse_seeds(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() for part in parts):
        raise ConfigError(f"--seeds takes whole numbers with commas, such as 0,1,2, got {text!r}")
    if len(set(seeds := list(map(int, parts)))) < len(seeds):
        raise ConfigError(f"--seeds {text} repeats a seed, which would give the same run twice")
    return seeds


def _train_seeds(
    file: str, overrides: list[str], out: Path, resume: bool, seeds: list[int], as_json: bool
) -> None:
    if RunFolder(out).config.exists():
        raise ConfigError(f"{out} holds a single run, and --seeds needs a folder of its own")
    if any(each.partition("=")[0].strip().removeprefix("+") == "seed" for each in overrides):
        raise ConfigError("--seeds sets the seed of each run, so leave out the override seed=")
    folders = {seed: RunFolder(out / f"seed-{seed}") for seed in seeds}
    begun = [folder.path for folder in folders.values() if folder.config.exists()]
    if begun and not resume:
        raise ConfigError(f"{begun[0]} already holds a run. Add --resume, or choose another --out.")
    if resume and not any(files.location(out).glob("seed-*/config.yaml")):
        raise ConfigError(f"{out} holds no run of any seed, so there is nothing to resume")
    again = ["train", file, *overrides, "--out", f"{out}", "--seeds", ",".join(map(str, seeds))]
    runs: dict[int, _Finished] = {}
    errors: dict[int, MetabenchError] = {}
    for seed, folder in folders.items():
        _log(f"Seed {seed}:")
        own = [*overrides, f"seed={seed}"]
        try:
            runs[seed] = _train_one(file, own, folder.path, folder.path in begun, again)
        except MetabenchError as error:
            errors[seed] = error
            _log(f"error: {error}")
        else:
            _log(_format_run(runs[seed]))
    if not runs and not any(isinstance(error, _TrainingFailed) for error in errors.values()):
        raise ConfigError("the settings were refused for every seed, so nothing was trained")
    _print_seeds(runs, errors, out, as_json)


def _print_seeds(
    runs: dict[int, _Finished], errors: dict[int, MetabenchError], out: Path, as_json: bool
) -> None:
    total = aggregate(run.result for run in runs.values()) if runs else None
    causes = {seed: f"{error}".splitlines()[0] for seed, error in errors.items()}
    ok = not errors and all(run.ok for run in runs.values())
    lines = [f"{total}"] if total else []
    lines += [f"Seed {seed} is NOT OK." for seed, run in runs.items() if not run.ok]
    lines += [line for run in runs.values() for line in _format_divergences(run.folder)]
    lines += [f"Seed {seed} failed, and has no score: {cause}" for seed, cause in causes.items()]
    data = {
        "format": 1,
        "mean": total and plain(total.mean),
        "floor": total and total.floor,
        **(References.of([total]).plain() if total else {}),
        "caveats": total.caveats if total else (),
        "ok": ok,
        "runs": {f"{seed}": run.result.to_dict() for seed, run in runs.items()},
        "failed": {f"{seed}": cause for seed, cause in causes.items()},
    }
    emit(data, "\n".join([*lines, f"The runs are in {out}"]), as_json, failed=not ok)


def _train_one(
    file: str, overrides: list[str], out: Path, resume: bool, again: list[str] | None = None
) -> _Finished:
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
        raise _TrainingFailed(f"{str(error) or repr(error)}\n{hint}") from None
    if (report := run.learner.sampler.report()).violations:
        _log(f"{report}")
    return _Finished(run.folder, result, report)


def _train(run: Training) -> Result:
    learner = run.learner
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


def _format_run(run: _Finished) -> str:
    lines = [
        _format_result(run.result),
        f"Verifier on the training: {str(run.report).splitlines()[0]}",
        *_format_divergences(run.folder),
        f"The run is in {run.folder.path}",
    ]
    return "\n".join(lines)


def _format_divergences(folder: RunFolder) -> list[str]:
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


def _format_result(result: Result) -> str:
    steps = result.protocol["adaptation_steps"]
    form = f"after {{}} of {steps} steps" if steps else "all tasks"
    if first := limits.curve_axis([result])[1]:
        form = f"episode {{}} of {result.trial}"
    rows: list[tuple[str, object]] = [
        (form.format(step), scores) for step, scores in enumerate(result.curve, first)
    ]
    if result.control:
        rows.append((control_name(result.protocol), result.control))
    notes = limits.notes([result]) + limits.reference_notes([result])
    if result.floor is not None:
        rows.append(("floor", f"{result.floor:.1%}"))
    rows += References.of([result]).shown().items()
    for family, scores in result.by_family.items() if len(result.by_family) > 1 else ():
        floor = result.floors.get(family)
        rows.append((family, scores if floor is None else f"{scores}, floor {floor:.1%}"))
    title = f"{result.report['task_set']}; verifier: {verdict(result.report['rules'])}"
    lines = [f"Note: {printable(note)}." for note in notes]
    return "\n".join([title if result.ok else f"NOT OK: {title}", table(rows), *lines])


def _log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
