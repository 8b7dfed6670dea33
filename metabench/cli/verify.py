"""`metabench verify`."""

from __future__ import annotations

from typing import Annotated

import typer

from metabench._util import arguments
from metabench.cli.common import JsonFlag, Options, Seed, checked, emit, load_benchmark
from metabench.errors import ConfigError
from metabench.tasks.task_set import SPLITS, runnable
from metabench.verification import sources
from metabench.verification.goals import Reference


def verify(
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="One job's rollouts, data sets or logs.")
    ],
    tasks: Annotated[
        str | None,
        typer.Option(metavar="BENCHMARK", help="Such as ML1:pick-place or ML10, or a manifest."),
    ] = None,
    split: Annotated[
        str | None, checked(arguments.one_of, SPLITS, help="train (default), test or validation.")
    ] = None,
    seed: Seed = None,
    options: Options = None,
    max_tasks: Annotated[int | None, checked(arguments.integer, help="The tasks allowed.")] = None,
    task_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The log's column of task ids, or several: suite,task."),
    ] = None,
    goal_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The log's column of goals, a prefix, or several: x,y."),
    ] = None,
    goal_size: Annotated[int | None, typer.Option(help="How many numbers a goal has.")] = None,
    labels: Annotated[
        str | None, typer.Option(help="exact, or normalized, where 7.0 and tensor(7) are 7.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Read only these rows; also NAME!=VALUE."),
    ] = None,
    ignore_column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Read the log without this column.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check rollouts, data sets or logs (CSV, JSON, Parquet, NPZ) against a task set's rules."""
    reference = None
    if tasks is not None:
        benchmark = load_benchmark(tasks, seed, options)
        other = benchmark.train_tasks if split == "test" else benchmark.test_tasks
        reference = Reference(runnable(getattr(benchmark, f"{split or 'train'}_tasks")), other)
    elif split is not None or seed is not None or options:
        raise ConfigError("--split, --seed and --option describe a benchmark: name it with --tasks")
    report = sources.verify(
        files,
        reference,
        max_tasks=max_tasks,
        task_column=task_column,
        goal_column=goal_column,
        goal_size=goal_size,
        labels=labels,
        where=where,
        ignore_column=ignore_column,
    )
    if not report.ok and not report.violations:
        hint = " Give --tasks or --max-tasks." if report.max_tasks is None else ""
        raise ConfigError(f"no rule could be checked on {', '.join(files)}.{hint}\n{report}")
    emit(report.to_dict(), str(report), as_json, failed=bool(report.violations))
