"""The figures of a report. They need no screen, and leave pyplot's state alone."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from metabench._util import display
from metabench._util.resources import require
from metabench.evaluation.result import MEASURES
from metabench.viz import comparison, drawing
from metabench.viz.comparison import Group
from metabench.viz.scores import families_height, has, plot_adaptation, plot_families, plot_learning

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


@dataclass(frozen=True)
class Figure:
    """A panel for each measure, with the groups of one task set or benchmark."""

    name: str
    title: str
    plot: Callable[..., object]
    data: list[tuple[Group, Any]]
    measures: Sequence[str]
    height: float = _PANEL[1]

    @property
    def files(self) -> list[str]:
        return [f"{self.name}.{kind}" for kind in _METADATA]


def planned(groups: Sequence[Group]) -> Iterator[Figure]:
    """The figures that these groups give data for."""
    for fingerprint, own in comparison.task_sets(groups).items():
        first = own[0].results[0]
        measures = [name for name in MEASURES if getattr(first.measured, name) is not None]
        title = f"{comparison.task_set_name(own[0])}, fingerprint {fingerprint}"
        data = [(group, group.results) for group in own]
        yield Figure(f"adaptation-{fingerprint}", title, plot_adaptation, data, measures)
        if (families := len(set(first.families))) > 1:
            height = families_height(families, len(own))
            yield Figure(f"families-{fingerprint}", title, plot_families, data, measures, height)

    trained: dict[str | None, list[tuple[Group, Any]]] = {}
    for group in groups:
        if seeds := [run.metrics for run in group.runs if has(run.metrics, "mean_return")]:
            trained.setdefault(group.runs[0].benchmark_fingerprint, []).append((group, seeds))
    for benchmark, curves in trained.items():
        histories = [rows for _, seeds in curves for rows in seeds]
        measures = [name for name in MEASURES if all(has(rows, name) for rows in histories)]
        title = f"{curves[0][0].runs[0].benchmark} in training, benchmark fingerprint {benchmark}"
        yield Figure(f"learning-{benchmark}", title, plot_learning, curves, measures)


def draw(figure: Figure, groups: Sequence[Group]) -> dict[str, bytes]:
    """The content of each of the figure's files. A label has one colour in all figures."""
    labels = list(dict.fromkeys(group.label for group in groups))
    numbers = [labels.index(group.label) for group, _ in figure.data]
    names = [drawing.plain(_caption(group, len(seeds))) for group, seeds in figure.data]
    width = max(_PANEL[0] * len(figure.measures), 5.5, _LETTER * max(map(len, names)) + 0.8)
    across = max(1, int(width / (_LETTER * max(map(len, names)) + 0.8)))
    height = figure.height + _LINE * (1 + -(-len(names) // across))

    matplotlib = require("matplotlib", "viz")
    palette = matplotlib.color_sequences["tab10"]
    with matplotlib.rc_context(_STYLE):
        page = require("matplotlib.figure", "viz").Figure((width, height), layout="constrained")
        by_family = figure.plot is plot_families
        panels = page.subplots(1, len(figure.measures), sharey=by_family, squeeze=False)[0]
        for ax, measure in zip(panels, figure.measures, strict=True):
            ax.set_prop_cycle(
                color=[palette[number % len(palette)] for number in numbers],
                linestyle=[
                    ("-", "--", ":", "-.")[number // len(palette) % 4] for number in numbers
                ],
            )
            figure.plot({group.label: data for group, data in figure.data}, measure, ax=ax)
            ax.get_legend().remove()
        handles = panels[0].get_legend_handles_labels()[0]
        page.legend(handles, names, loc="outside lower center", ncols=across, frameon=False)
        lines = textwrap.wrap(figure.title, int(width / _LETTER))
        page.suptitle("\n".join(map(drawing.plain, lines)), fontsize="medium")
        contents = {}
        for name, (kind, metadata) in zip(figure.files, _METADATA.items(), strict=True):
            page.savefig(content := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
            contents[name] = content.getvalue()
    return contents


def _caption(group: Group, seeds: int) -> str:
    return f"{group.label}: {display.counted(seeds, 'seed')}, verifier {group.verdict}"
