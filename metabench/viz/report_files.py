"""The files of a report: tables as Markdown, CSV and LaTeX, and figures as PNG and PDF.

Every cell and label stays text. The figures need no screen, and leave pyplot's state alone.
"""

from __future__ import annotations

import contextlib
import csv
import io
import math
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from metabench._util import files
from metabench._util.progress import track
from metabench._util.resources import require
from metabench._util.text import counted, printable
from metabench.errors import ConfigError
from metabench.evaluation.result import MEASURES
from metabench.runs.folder import VALIDATION
from metabench.tasks.task_set import TaskSet
from metabench.viz import comparison, limits, plotting
from metabench.viz.comparison import Group, Row, numbered
from metabench.viz.latex import latex
from metabench.viz.references import draw_policies
from metabench.viz.scores import families_height, has, plot_adaptation, plot_families, plot_learning

# An underscore inside a word, or brackets that no "(" follows, mean nothing and are left readable.
_MARKDOWN = re.compile(r"[\\`*<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|(?<=www)\.|:(?=//)")
_PANEL = (3.3, 2.7)  # inches
_LINE = 0.2  # inches
_LETTER = 0.075  # inches
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.usetex": False,
    "text.parse_math": True,
}
_METADATA: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}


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
    figures = _figures(groups)
    contents = _tables("scores", rows, groups) | _tables("families", family_rows, groups)
    if not contents and not figures:
        raise ConfigError("there is nothing to write: no run has finished an iteration yet")
    keys = [{"figure": f.name, "tasks": f.title, "fingerprint": f.fingerprint} for f in figures]
    contents["fingerprints.csv"] = comma_separated(keys).encode()
    if out.exists() and not out.is_dir():
        raise ConfigError(f"--out must be a folder, but {out} is a file")
    names = [*contents, *(f"{figure.name}.{kind}" for figure in figures for kind in _METADATA)]
    taken = [name for name in names if (out / name).exists()]
    if taken and not force:
        raise ConfigError(
            f"{out} already holds {', '.join(taken)}. Choose another --out, or pass --force."
        )
    for name in taken:
        files.check_writable(out / name)
    for figure in track(figures, "Drawing"):
        contents |= _draw(figure, groups, references)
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
    sets = comparison.task_sets(groups).items()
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


@dataclass(frozen=True)
class _FigurePlan:
    """A panel for each measure, with the groups of one task set or benchmark.

    Attributes:
        split: the benchmark's tasks on which the reference lines are measured, if it has any.
    """

    name: str
    title: str
    fingerprint: str
    plot: Callable[..., object]
    data: list[tuple[Group, Any]]
    measures: Sequence[str]
    split: str | None
    height: float = _PANEL[1]

    @property
    def reference_tasks(self) -> TaskSet | None:
        loaded = [
            run.tasks for group, _ in self.data for run in group.runs if run.tasks is not None
        ]
        if not (loaded and self.split):
            return None
        with contextlib.suppress(ConfigError):  # A user's own validation tasks are not known here.
            tasks: TaskSet = getattr(loaded[0], f"{self.split}_tasks")
            return tasks or loaded[0].train_tasks
        return None


def _figures(groups: Sequence[Group]) -> list[_FigurePlan]:
    """The figures that these groups give data for, under names that are safe for files."""
    figures = [*_figures_of_results(groups), *_figures_of_training(groups)]
    words = (re.findall(r"[A-Za-z0-9]+", figure.name) for figure in figures)
    names = numbered(dict(enumerate("-".join(each)[:100].lower() for each in words)), "{}_{}")
    return [replace(figure, name=names[number]) for number, figure in enumerate(figures)]


def _figures_of_results(groups: Sequence[Group]) -> Iterator[_FigurePlan]:
    for key, own in comparison.task_sets(groups).items():
        first, title = own[0].results[0], own[0].task_set
        measures = [name for name in MEASURES if getattr(first.measured, name) is not None]
        data = [(group, group.results) for group in own]
        yield _FigurePlan(
            f"adaptation {title}", title, key, plot_adaptation, data, measures, "test"
        )
        if (families := len(set(first.families))) > 1:
            height = families_height(families, len(own))
            yield _FigurePlan(
                f"families {title}", title, key, plot_families, data, measures, None, height
            )


def _figures_of_training(groups: Sequence[Group]) -> Iterator[_FigurePlan]:
    runs = [group.runs[0] for group in groups if group.runs[0].benchmark]
    titles = numbered({run.benchmark_fingerprint: f"{run.benchmark}" for run in runs})
    for prefix, name, split in (
        ("", "learning", "train"),
        (VALIDATION, "validation", "validation"),
    ):
        trained: dict[Any, list[tuple[Group, Any]]] = {}
        for group in groups:
            histories = (run.metrics for run in group.runs)
            if seeds := [h for h in histories if any(has(h, prefix + m) for m in MEASURES)]:
                trained.setdefault(group.runs[0].benchmark_fingerprint, []).append((group, seeds))
        for key, curves in trained.items():
            logged = [rows for _, seeds in curves for rows in seeds]
            measures = [prefix + m for m in MEASURES if all(has(h, prefix + m) for h in logged)]
            if not measures:
                raise ConfigError(
                    f"the runs on {titles[key]} share none of {', '.join(MEASURES)} in their "
                    f"metrics, so they have no {name} figure in common: report them apart"
                )
            title = titles[key]
            yield _FigurePlan(f"{name} {title}", title, key, plot_learning, curves, measures, split)


def _draw(figure: _FigurePlan, groups: Sequence[Group], references: bool) -> dict[str, bytes]:
    """The content of each of the figure's files. A label has one colour in all figures."""
    tasks = figure.reference_tasks if references else None
    finished = [group for group, _ in figure.data if group.results]
    labels = list(dict.fromkeys(group.label for group in groups))
    numbers = [labels.index(group.label) for group, _ in figure.data]
    names = [
        plotting.as_label(f"{g.label}: {counted(len(seeds), 'seed')}, verifier {g.verdict}")
        for g, seeds in figure.data
    ]
    entry_width = _LETTER * max(map(len, names)) + 0.8
    width = max(_PANEL[0] * len(figure.measures), 5.5, entry_width)
    across = int(width / entry_width)

    matplotlib = require("matplotlib", "viz")
    palette = matplotlib.color_sequences["tab10"]
    colours = [palette[number % len(palette)] for number in numbers]
    dashes = [("-", "--", ":", "-.")[number // len(palette) % 4] for number in numbers]
    with matplotlib.rc_context(_STYLE):
        page = require("matplotlib.figure", "viz").Figure(
            (width, figure.height), layout="constrained"
        )
        by_family = figure.plot is plot_families
        panels = page.subplots(1, len(figure.measures), sharey=by_family, squeeze=False)[0]
        for ax, measure in zip(panels, figure.measures, strict=True):
            ax.set_prop_cycle(color=colours, linestyle=dashes)
            figure.plot({group.label: data for group, data in figure.data}, measure, ax=ax)
            if tasks and (tasks.has_success or measure.endswith("mean_return")):
                draw_policies(ax, tasks, measure.removeprefix(VALIDATION))
            ax.get_legend().remove()
            for small_print in list(ax.texts):  # The figure has it once, for all its panels.
                small_print.remove()
        drawn = {each.get_label(): each for each in panels[0].get_legend_handles_labels()[0]}
        handles = [drawn.pop(plotting.as_label(group.label)) for group, _ in figure.data]
        handles, names = [*handles, *drawn.values()], [*names, *drawn]  # The floor and its like.
        notes = limits.by_label((g.label, limits.notes(g.results)) for g in finished)
        small_print = plotting.wrapped(notes, width - 0.5)
        rows = 1 + math.ceil(len(names) / across) + len(small_print)
        page.set_figheight(figure.height + _LINE * rows)
        legend = page.legend(
            handles, names, loc="outside lower center", ncols=across, frameon=False
        )
        legend.set_title("\n".join(small_print), {"size": plotting.SMALL_PRINT})
        lines = textwrap.wrap(figure.title, int(width / _LETTER))
        page.suptitle("\n".join(map(plotting.as_label, lines)), fontsize="medium")
        contents = {}
        for kind, metadata in _METADATA.items():
            page.savefig(content := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
            contents[f"{figure.name}.{kind}"] = content.getvalue()
    return contents
