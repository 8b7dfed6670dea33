"""Plots of scores: over adaptation, and by family."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from metabench._util import files
from metabench.evaluation.aggregation import comparable
from metabench.evaluation.result import (
    Result,
    control_name,
    estimates,
    summarize,
    summarize_control,
)
from metabench.viz import limits, plotting, trial_marks
from metabench.viz.trial_marks import Groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Seeds: TypeAlias = Result | files.PathLike | Iterable[Result | files.PathLike]


def plot_adaptation(
    results: Seeds | Mapping[str, Seeds], measure: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the score after 0, 1, ... adaptation steps, with its 95% interval.

    A trial's points are its episodes 1, 2, ... Two to four seeds are also drawn as thin lines. A
    hollow square at the last point is the control, if there is one. The success on puzzles and
    lockboxes is drawn with their floor and explorers. A lockbox's trial also gets the mean over its
    episodes, beside the optimum if that is known. What limits the scores is written under the axes.

    Args:
        results: a `Result` or its file; a list of those for several seeds on one task set; or a
            mapping from labels to either, which gives each a curve.
        measure: "success", "final_success" or "mean_return". By default "final_success", or
            "mean_return" for families without a notion of success.
    """
    groups, measure = _checked(results, measure)
    is_new = ax is None
    ax, controls, colours = plotting.axes(ax), [], []
    heading, first = limits.curve_axis([runs[0] for _, runs in groups])
    for label, runs in groups:
        count = len(runs[0].measured.mean_return)
        points = np.array([estimates(summarize(runs, step))[measure] for step in range(count)]).T
        plotting.curve(
            ax, steps := first + np.arange(count), points[0], points[1:], label, dots=True
        )
        colours.append(ax.lines[-1].get_color())
        if len(runs) in plotting.FEW_SEEDS:
            each = np.array([getattr(run.measured, measure).mean(axis=1) for run in runs])
            plotting.seed_curves(ax, steps, each)
        if control := summarize_control(runs):
            place = steps[-1], getattr(control, measure)
            ax.scatter(*place, marker="s", facecolors="none", edgecolors=colours[-1], zorder=3)
            controls.append(control_name(runs[0].protocol))
    if controls:
        name, ink = f"control: {', or '.join(dict.fromkeys(controls))}", ax.xaxis.label.get_color()
        ax.scatter([], [], marker="s", facecolors="none", edgecolors=ink, label=name)
    ax.set_xlabel(heading)
    plotting.use_integer_ticks(ax.xaxis)
    if measure != "mean_return":
        trial_marks.draw_references(ax, groups, first)
        trial_marks.draw_trial_means(ax, groups, colours, measure, first)
    plotting.label_axis(ax, "y", measure)
    plotting.legend(ax)
    _write_limits(ax, results, groups, is_new)
    return ax


def plot_families(
    results: Seeds | Mapping[str, Seeds], measure: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a bar for each family's score after adaptation, with its 95% interval.

    Two to four seeds are also drawn as dots, and a puzzle's floor as a red mark. The arguments
    are those of `plot_adaptation`.
    """
    groups, measure = _checked(results, measure)
    families = list(dict.fromkeys(name for _, runs in groups for name in runs[0].families))
    is_new = ax is None
    ax = plotting.axes(ax, (plotting.SIZE[0], families_height(len(families), len(groups))))
    ink, thickness = ax.xaxis.label.get_color(), 0.8 / len(groups)
    marks: list[tuple[float, float]] = []
    for number, (label, runs) in enumerate(groups):
        own = list(dict.fromkeys(runs[0].families))
        values, low, high = np.transpose(
            [estimates(summarize(runs, family=f))[measure] for f in own]
        )
        places = np.array([families.index(name) for name in own]) - 0.4 + thickness * (number + 0.5)
        ax.barh(places, values, thickness, label=label)
        ax.hlines(places, low, high, color=ink, linewidth=1)
        for run in runs if len(runs) in plotting.FEW_SEEDS else ():
            each = [getattr(run.by_family[name], measure) for name in own]
            ax.scatter(each, places, s=5, color=ink, zorder=3)
        floors = [limits.floor(runs, name) if measure != "mean_return" else None for name in own]
        marks += [(f, place) for f, place in zip(floors, places, strict=True) if f is not None]
    if marks:
        x, y = np.transpose(marks)
        ax.vlines(
            x, y - thickness / 2, y + thickness / 2, "C3", linewidth=2, label=plotting.FLOOR_LABEL
        )
    ax.set_yticks(range(len(families)), map(plotting.as_label, families))
    ax.set_ylim(len(families) - 0.5, -0.5)
    ax.grid(axis="x", alpha=0.25)
    ax.set_axisbelow(True)
    plotting.label_axis(ax, "x", measure)
    plotting.legend(ax, columns_above=2)
    _write_limits(ax, results, groups, is_new)
    return ax


def _write_limits(ax: Axes, given: object, groups: Groups, is_new: bool) -> None:
    labels = list(given) if isinstance(given, Mapping) else [None]
    notes = [
        ["NOT OK"] * (not all(run.ok for run in runs)) + limits.notes(runs) for _, runs in groups
    ]
    plotting.small_print(ax, limits.by_label(zip(labels, notes, strict=True)), grow=is_new)


def families_height(families: int, groups: int) -> float:
    """The inches that `plot_families` needs."""
    return 1.2 + families * (0.12 + 0.12 * groups)


def _checked(results: Seeds | Mapping[str, Seeds], measure: str | None) -> tuple[Groups, str]:
    groups = [
        (label, comparable([seeds] if isinstance(seeds, Result | str | os.PathLike) else seeds))
        for label, seeds in plotting.labelled(results, "results")
    ]
    has_success = all(runs[0].measured.final_success is not None for _, runs in groups)
    return groups, plotting.chosen_measure(measure, has_success)
