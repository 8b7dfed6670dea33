"""The commands on experiment files and their runs: report and config."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from metabench._util import files, yaml_files
from metabench._util.text import printable
from metabench.cli import common
from metabench.cli.common import JsonFlag, emit, table
from metabench.config import parameters
from metabench.config.experiment import parse_config
from metabench.errors import ConfigError
from metabench.runs.folder import Run, find_runs, load_run
from metabench.viz import comparison
from metabench.viz.groups import finished_groups, grouped
from metabench.viz.report_files import write

config = typer.Typer(
    help="Show an experiment file, or upgrade an ML-Agents file.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def report(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="A run, a folder with runs at any depth, or a result's file. NAME=RUN labels one.",
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(help="The folder for the figures and tables; else only print.")
    ] = None,
    force: Annotated[
        bool,
        typer.Option("--force", "--overwrite", help="Replace files of the same names in --out."),
    ] = False,
    references: Annotated[
        bool, typer.Option(help="Run a random policy and the expert, for the figures' lines.")
    ] = True,
    as_json: JsonFlag = False,
) -> None:
    """Compare runs, with the seeds of each configuration as one row.

    Writes figures as PNG and PDF, and tables with intervals as Markdown, CSV and LaTeX. A sweep
    gets a figure of its scores against the number of training tasks. The exit
    status is 1 if a run broke a rule, or its scores prove a leak.
    """
    groups = grouped(run for argument in runs for run in _load_labelled(argument))
    rows = [comparison.Row(group) for group in finished_groups(groups)]
    notes = comparison.notes(groups) + comparison.folder_notes(groups)
    written = [] if out is None else write(files.location(out), groups, rows, force, references)

    lines = [table(comparison.cells(rows)), ""] if rows else []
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
    emit(data, "\n".join(lines), as_json, failed=not all(group.ok for group in groups))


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
    force: common.Force = False,
) -> None:
    """Rewrite a file's parameters and curricula in ML-Agents' current form. The input is kept."""
    if out is not None and files.check_writable(out) == files.location(file).resolve():
        raise ConfigError(
            f"--out {out} is the input, whose comments would be lost: name a new file"
        )
    common.check_out(out, force)
    text = parameters.upgrade(file)
    if out is None:
        print(text, end="")
        return
    files.write_text(out, text)
    print(f"Wrote {out}")


def _load_labelled(argument: str) -> list[Run]:
    """Both labels and folders may hold "=", as in `lr=0.1=runs/lr=0.1`: the longest path counts."""
    starts = [0, *(at + 1 for at, character in enumerate(argument) if character == "=")]
    for start in starts:
        if argument[start:] and (path := files.location(argument[start:])).exists():
            label = argument[: max(start - 1, 0)] or None
            return [load_run(each, label) for each in find_runs(path)]
    raise ConfigError(f"{argument!r} does not exist: a RUN is a run's folder or a result's file")
