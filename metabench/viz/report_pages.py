"""Drawing one figure of a report. That needs no screen, and leaves pyplot's state alone."""

from __future__ import annotations

import contextlib
import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from metabench._util.resources import require
from metabench.benchmarks.benchmark import Benchmark
from metabench.errors import ConfigError
from metabench.runs.folder import VALIDATION
from metabench.tasks.task_set import TaskSet
from metabench.viz import plotting
from metabench.viz.references import draw_policies

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANEL = (3.3, 2.7)  # inches
_NARROWEST, _LETTER = 6.0, 0.075  # inches
_COLUMNS = 3
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.usetex": False,
    "text.parse_math": True,
}
KINDS: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}
"""The kinds of file, with their metadata."""


class Curve(NamedTuple):
    """How a group is drawn, and its `entry` in the legend."""

    entry: str
    colour: Any
    dashes: str = "-"


@dataclass(frozen=True)
class FigurePlan:
    """Panels that share a legend.

    Attributes:
        curves: by their labels.
        panels: for each panel's measure, the data of the curves that it has, by their labels.
        plot: draws one panel, as `plot(data, measure, ax=ax)`.
        references: the benchmark and the split on which the reference lines are measured, if any.
        x_label: in place of the plot's own.
    """

    name: str
    title: str
    fingerprint: str
    curves: Mapping[str, Curve]
    panels: Mapping[Any, Mapping[str, Any]]
    plot: Callable[..., object]
    notes: Sequence[str] = ()
    references: tuple[Benchmark, str] | None = None
    panel_size: tuple[float, float] = PANEL
    shares_y: bool = False
    x_label: str | None = None


def draw(figure: FigurePlan, references: bool) -> dict[str, bytes]:
    """The content of each of the figure's files."""
    tasks = _reference_tasks(*figure.references) if references and figure.references else None
    entries = {label: plotting.as_label(curve.entry) for label, curve in figure.curves.items()}
    columns, rows = min(len(figure.panels), _COLUMNS), math.ceil(len(figure.panels) / _COLUMNS)
    width = max(figure.panel_size[0] * columns, _NARROWEST, plotting.entry_width(entries.values()))
    with require("matplotlib", "viz").rc_context(_STYLE):
        size = width, figure.panel_size[1] * rows
        page = require("matplotlib.figure", "viz").Figure(size, layout="constrained")
        grid = list(page.subplots(rows, columns, sharey=figure.shares_y, squeeze=False).flat)
        drawn: dict[str, Any] = {}
        for measure in figure.panels:
            drawn = _draw_panel(grid.pop(0), figure, measure, tasks) | drawn
        for spare in grid:
            spare.remove()
        curves = [(drawn.pop(plotting.as_label(label)), text) for label, text in entries.items()]
        others = [(handle, name) for name, handle in drawn.items()]  # The floor and its like.
        plotting.legend_below(page, curves + others, figure.notes)
        lines = textwrap.wrap(figure.title, int(width / _LETTER))
        page.suptitle("\n".join(map(plotting.as_label, lines)), fontsize="medium")
        contents = {}
        for kind, metadata in KINDS.items():
            page.savefig(content := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
            contents[f"{figure.name}.{kind}"] = content.getvalue()
    return contents


def _draw_panel(
    ax: Axes, figure: FigurePlan, measure: Any, tasks: TaskSet | None
) -> dict[str, Any]:
    """Returns the legend's handles by their names. The page has the legend and the notes, once."""
    data = figure.panels[measure]
    curves = [figure.curves[label] for label in data]
    ax.set_prop_cycle(color=[c.colour for c in curves], linestyle=[c.dashes for c in curves])
    figure.plot(data, measure, ax=ax)
    if tasks and (tasks.has_success or measure.endswith("mean_return")):
        draw_policies(ax, tasks, measure.removeprefix(VALIDATION))
    if figure.x_label:
        ax.set_xlabel(figure.x_label)
    for own in [ax.get_legend(), *(text for text in ax.texts if text.get_gid() == plotting.NOTES)]:
        if own is not None:
            own.remove()
    handles, names = ax.get_legend_handles_labels()
    return dict(zip(names, handles, strict=True))


def _reference_tasks(benchmark: Benchmark, split: str) -> TaskSet | None:
    with contextlib.suppress(ConfigError):  # A user's own validation tasks are not known here.
        tasks: TaskSet = getattr(benchmark, f"{split}_tasks")
        return tasks or benchmark.train_tasks
    return None
