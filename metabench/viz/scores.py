"""Plots of evaluation results."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from metabench import arguments, files
from metabench.arrays import Floats
from metabench.errors import ConfigError
from metabench.evaluation.aggregation import comparable
from metabench.evaluation.result import MEASURES, Result, Scores, summarize
from metabench.viz import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Seeds: TypeAlias = Result | files.PathLike | Iterable[Result | files.PathLike]
_Groups: TypeAlias = list[tuple[str | None, list[Result]]]


def plot_adaptation(
    results: Seeds | Mapping[str, Seeds], measure: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the score after 0, 1, ... adaptation steps, with its 95% interval.

    Args:
        results: a `Result` or its file; a list of those for several seeds on one task set; or a
            mapping from labels to either, which gives each a curve.
        measure: "success", "final_success" or "mean_return". By default "final_success", or
            "mean_return" for families without a notion of success.
    """
    groups, measure = _checked(results, measure)
    ax = drawing.axes(ax)
    for label, runs in groups:
        steps = np.arange(len(runs[0].measured.mean_return))
        points = _points([summarize(runs, step) for step in steps.tolist()], measure)
        drawing.curve(ax, steps, points[0], points[1:], label, dots=True)
    ax.set_xlabel("adaptation steps")
    drawing.whole_ticks(ax.xaxis)
    drawing.name_axis(ax, "y", measure)
    drawing.legend(ax)
    return ax


def plot_families(
    results: Seeds | Mapping[str, Seeds], measure: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a bar for each family's score after adaptation, with its 95% interval.

    The arguments are those of `plot_adaptation`.
    """
    groups, measure = _checked(results, measure)
    families = list(dict.fromkeys(name for _, runs in groups for name in runs[0].families))
    ax = drawing.axes(ax, (drawing.SIZE[0], families_height(len(families), len(groups))))
    ink, thickness = ax.xaxis.label.get_color(), 0.8 / len(groups)
    for number, (label, runs) in enumerate(groups):
        own = list(dict.fromkeys(runs[0].families))
        values, low, high = _points([summarize(runs, family=name) for name in own], measure)
        places = np.array([families.index(name) for name in own]) - 0.4 + thickness * (number + 0.5)
        ax.barh(places, values, thickness, label=label)
        ax.hlines(places, low, high, color=ink, linewidth=1)
    ax.set_yticks(range(len(families)), map(drawing.plain, families))
    ax.set_ylim(len(families) - 0.5, -0.5)
    ax.grid(axis="x", alpha=0.25)
    ax.set_axisbelow(True)
    drawing.name_axis(ax, "x", measure)
    drawing.legend(ax, columns_above=2)
    return ax


def families_height(families: int, groups: int) -> float:
    """The inches that `plot_families` needs."""
    return 1.2 + families * (0.12 + 0.12 * groups)


def _checked(results: Seeds | Mapping[str, Seeds], measure: str | None) -> tuple[_Groups, str]:
    groups = [
        (label, comparable([seeds] if isinstance(seeds, Result | str | os.PathLike) else seeds))
        for label, seeds in drawing.labelled(results, "results")
    ]
    has_success = all(runs[0].measured.final_success is not None for _, runs in groups)
    if measure is None:
        measure = "final_success" if has_success else "mean_return"
    if arguments.one_of("measure", measure, MEASURES) != "mean_return" and not has_success:
        raise ConfigError(f"{measure} is not defined for these families: plot 'mean_return'")
    return groups, measure


def _points(scores: list[Scores], measure: str) -> Floats:
    """The values, and their intervals' low and high ends, `(3, len(scores))`."""
    return np.array([(getattr(s, measure), *getattr(s, f"{measure}_interval")) for s in scores]).T
