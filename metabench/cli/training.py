"""The command that trains a reference learner: one run, several seeds, or a sweep."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from metabench.cli import common, many_runs, summaries
from metabench.cli.common import JsonFlag, emit
from metabench.cli.one_run import format_run, train_one
from metabench.errors import ConfigError


def train(
    file: Annotated[str, typer.Argument(metavar="FILE", help="An experiment file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the run.")],
    overrides: common.Overrides = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in DIR.")] = False,
    seeds: Annotated[
        str | None, typer.Option(metavar="0,1,2", help="Train each in turn, in DIR/seed-N.")
    ] = None,
    train_sizes: Annotated[
        str | None,
        typer.Option(
            metavar="16,64,256",
            help="Train on so many tasks of each family in turn, in DIR/size-N/seed-N.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a reference learner, then score it on the test tasks.

    The exit status is 1 if a training failed, a rule was broken, or the scores prove a leak.
    """
    if seeds is None and train_sizes is None:
        run = train_one(file, overrides or [], out, resume)
        emit(run.result.to_dict(), format_run(run), as_json, failed=not run.ok)
        return
    plan = many_runs.Plan(
        file,
        overrides or [],
        out,
        _parse_numbers("--seeds", seeds, "seed", "0,1,2"),
        sorted(_parse_numbers("--train-sizes", train_sizes, "size", "16,64,256")),
    )
    outcome = many_runs.train_all(plan, resume)
    data, lines = summaries.by_size(outcome) if plan.sizes else summaries.over_seeds(outcome)
    emit(data, "\n".join([*lines, f"The runs are in {out}"]), as_json, failed=not outcome.ok)


def _parse_numbers(flag: str, text: str | None, noun: str, example: str) -> list[int]:
    parts = [] if text is None else [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() for part in parts):
        raise ConfigError(
            f"{flag} takes whole numbers with commas, such as {example}, got {text!r}"
        )
    if len(set(numbers := list(map(int, parts)))) < len(numbers):
        raise ConfigError(f"{flag} {text} repeats a {noun}, which would give the same run twice")
    return numbers
