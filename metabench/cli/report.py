"""The command that compares runs, and writes figures and tables for a paper."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from metabench._util import display, files
from metabench.cli.common import JsonFlag, emit, progress, table
from metabench.errors import ConfigError
from metabench.viz import comparison, figures, tables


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
    groups = comparison.grouped(map(_read, runs))
    rows = comparison.overall_rows(groups)
    notes = comparison.notes(groups) + [
        note for g in groups for run in g.runs for note in run.notes
    ]
    written = [] if out is None else _write(files.location(out), overwrite, groups, rows, notes)

    lines = []
    if rows:
        cells = [[*map(display.printable, row.cells().values())] for row in rows]
        lines += [table([list(rows[0].cells()), *cells]), ""]
    lines += map(display.printable, notes)
    if written:
        lines.append(f"Wrote to {out}: {', '.join(path.name for path in written)}")
    data = {
        "format": 1,
        "rows": [
            row.record() | {"paths": [f"{run.path}" for run in row.group.runs]} for row in rows
        ],
        "unfinished": [f"{run.path}" for g in groups if not g.results for run in g.runs],
        "notes": notes,
        "files": [f"{path}" for path in written],
    }
    emit(data, "\n".join(lines), as_json)
    if any(group.verdict.startswith("BROKEN") for group in groups):
        raise typer.Exit(1)


def _read(argument: str) -> comparison.Run:
    """Both labels and folders may hold "=", as in `lr=0.1=runs/lr=0.1`: the longest path counts."""
    starts = [0, *(at + 1 for at, character in enumerate(argument) if character == "=")]
    for start in starts:
        if argument[start:] and files.location(argument[start:]).exists():
            return comparison.read_run(argument[start:], argument[: max(start - 1, 0)] or None)
    raise ConfigError(f"{argument!r} does not exist: a RUN is a run's folder or a result's file")


def _write(
    out: Path,
    overwrite: bool,
    groups: Sequence[comparison.Group],
    rows: list[comparison.Row],
    notes: list[str],
) -> list[Path]:
    """Nothing is written until everything has been drawn."""
    contents = _tables("scores", rows, notes)
    contents |= _tables("families", comparison.family_rows(groups), notes)
    planned = list(figures.planned(groups))
    if not contents and not planned:
        raise ConfigError("there is nothing to write: no run has finished an iteration yet")
    _check_free(out, overwrite, [*contents, *(name for each in planned for name in each.files)])
    for figure in progress(planned, "Drawing"):
        contents |= figures.draw(figure, groups)
    out.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        with files.atomic_write(out / name) as file:
            file.write(content)
    return [out / name for name in contents]


def _tables(name: str, rows: list[comparison.Row], notes: list[str]) -> dict[str, bytes]:
    if not rows:
        return {}
    header, cells = list(rows[0].cells()), [list(row.cells().values()) for row in rows]
    return {
        f"{name}.md": tables.markdown(header, cells, notes).encode(),
        f"{name}.csv": tables.comma_separated([row.record() for row in rows]).encode(),
        f"{name}.tex": tables.latex(header, cells, notes).encode(),
    }


def _check_free(out: Path, overwrite: bool, names: Iterable[str]) -> None:
    if out.exists() and not out.is_dir():
        raise ConfigError(f"--out must be a folder, but {out} is a file")
    taken = [name for name in names if (out / name).exists()]
    if taken and not overwrite:
        raise ConfigError(
            f"{out} already holds {', '.join(taken)}. Choose another --out, or pass --overwrite."
        )
    for name in taken:
        files.check_writable(out / name)
