"""The files of a report: tables as Markdown, CSV and LaTeX, and figures as PNG and PDF.

Every cell and label stays text.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from metabench._util import files
from metabench._util.progress import track
from metabench._util.text import printable
from metabench.errors import ConfigError
from metabench.viz import comparison
from metabench.viz.comparison import Row
from metabench.viz.groups import Group, task_sets
from metabench.viz.latex import latex
from metabench.viz.report_figures import plan_figures
from metabench.viz.report_pages import KINDS, draw

# An underscore inside a word, or brackets that no "(" follows, mean nothing and are left readable.
_MARKDOWN = re.compile(r"[\\`*<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|(?<=www)\.|:(?=//)")


def write(
    out: Path, groups: Sequence[Group], rows: Sequence[Row], force: bool, references: bool
) -> list[Path]:
    """Write the tables and figures into the folder `out`, but only once all have been drawn."""
    family_rows = [
        Row(row.group, name)
        for row in rows
        if len(families := dict.fromkeys(row.group.results[0].families)) > 1
        for name in families
    ]
    figures = plan_figures(groups)
    contents = _tables("scores", rows, groups) | _tables("families", family_rows, groups)
    if not contents and not figures:
        raise ConfigError("there is nothing to write: no run has finished an iteration yet")
    keys = [{"figure": f.name, "tasks": f.title, "fingerprint": f.fingerprint} for f in figures]
    contents["fingerprints.csv"] = comma_separated(keys).encode()
    if out.exists() and not out.is_dir():
        raise ConfigError(f"--out must be a folder, but {out} is a file")
    names = [*contents, *(f"{figure.name}.{kind}" for figure in figures for kind in KINDS)]
    taken = [name for name in names if (out / name).exists()]
    if taken and not force:
        raise ConfigError(
            f"{out} already holds {', '.join(taken)}. Choose another --out, or pass --force."
        )
    for name in taken:
        files.check_writable(out / name)
    for figure in track(figures, "Drawing"):
        contents |= draw(figure, references)
    out.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        with files.atomic_write(out / name) as file:
            file.write(content)
    return [out / name for name in contents]


def _tables(name: str, rows: Sequence[Row], groups: Sequence[Group]) -> dict[str, bytes]:
    if not rows:
        return {}
    notes, on_folders = comparison.notes(groups), comparison.folder_notes(groups)
    header, *cells = comparison.cells(rows)
    # A paper has no room for hashes or paths, so they go into the comments.
    short_header, *short_cells = comparison.cells(rows, without=["fingerprint"])
    sets = task_sets(groups).items()
    keys = [f"The fingerprint of {own[0].task_set} is {key}." for key, own in sets]
    return {
        f"{name}.md": markdown(header, cells, notes + on_folders).encode(),
        f"{name}.csv": comma_separated([row.record for row in rows]).encode(),
        f"{name}.tex": latex(short_header, short_cells, notes, keys + on_folders).encode(),
    }


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """A pipe table, and a list of notes."""
    from tabulate import tabulate

    head, *body = ([_markdown_text(cell) for cell in row] for row in (header, *rows))
    table = tabulate(body, head, tablefmt="github", stralign=None, disable_numparse=True)
    return "\n".join([table, "", *(f"- {_markdown_text(note)}" for note in notes)]) + "\n"


def comma_separated(records: Sequence[Mapping[str, Any]]) -> str:
    """Records that have the same keys, with numbers at full precision and None as nothing."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(records[0])
    writer.writerows(map(_spreadsheet_cell, record.values()) for record in records)
    return text.getvalue()


def _markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def _spreadsheet_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
