"""Plots of scores: over training, over adaptation, and by family."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from metabench._util import arguments, files
from metabench._util.arrays import Floats
from metabench.benchmarks import manifest
from metabench.errors import ConfigError
from metabench.evaluation.aggregation import comparable
from metabench.evaluation.intervals import t_interval
from metabench.evaluation.result import (
    MEASURES,
    Result,
    control_name,
    estimates,
    summarize,
    summarize_control,
)
from metabench.runs.folder import VALIDATION, RunFolder
from metabench.viz import limits, plotting, trial_marks
from metabench.viz.trial_marks import Groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Seeds: TypeAlias = Result | files.PathLike | Iterable[Result | files.PathLike]


class _History(NamedTuple):
    source: str
    rows: Sequence[Mapping[str, Any]]
    benchmark: str | None


def plot_learning(
    runs: Any,
    measure: str | None = None,
    *,
    x: str = "steps",
    split: str = "train",
    ax: Axes | None = None,
) -> Axes:
    """Draw a measure on the training or the validation tasks against environment steps.

    Several seeds give their mean, over the stretch that all of them cover. Fewer than five are
    drawn as thin lines, and more as the mean's 95% t-interval. A success rate is drawn with the
    "floor" or "validation/floor" of the rows, if they have one.

    Args:
        runs: a run's folder, or its rows of metrics as a list of dicts; a list of those for several
            seeds on one benchmark; or a mapping from labels to either, which gives each a curve.
        measure: any key of the rows. By default "final_success" or, without it, "mean_return".
        x: another key that rises, such as "seconds".
        split: "train", or "validation" for the keys that begin with "validation/".
    """
    held_out = arguments.one_of("split", split, ("train", "validation")) == "validation"
    prefix = VALIDATION if held_out or f"{measure}".startswith(VALIDATION) else ""
    groups = [(label, _seeds(given)) for label, given in plotting.labelled(runs, "runs")]
    if measure is None:
        logged = [has(run.rows, f"{prefix}final_success") for _, seeds in groups for run in seeds]
        measure = plotting.chosen_measure(None, all(logged))
    measure = measure.removeprefix(prefix)
    aligned = [(label, *_aligned(seeds, x, prefix + measure)) for label, seeds in groups]
    ax = plotting.axes(ax)
    for label, grid, curves in aligned:
        many = len(curves) >= plotting.FEW_SEEDS.stop
        band = t_interval(curves, measure.endswith("success")) if many else None
        plotting.curve(ax, grid, curves.mean(axis=0), band, label, dots=len(grid) == 1)
        if len(curves) in plotting.FEW_SEEDS:
            plotting.seed_curves(ax, grid, curves)
    if measure.endswith("success"):
        rows = ((label, row) for label, seeds in groups for run in seeds for row in run.rows)
        key = f"{prefix}floor"
        plotting.floor_lines(ax, {row[key]: label for label, row in rows if has([row], key)})
    plotting.label_axis(ax, "x", x)
    plotting.label_axis(ax, "y", measure)
    if measure.rpartition("/")[2] in MEASURES:
        ax.set_ylabel(f"{ax.get_ylabel()}\non {'validation' if prefix else 'training'} tasks")
    plotting.legend(ax)
    return ax


def has(rows: Iterable[Mapping[str, Any]], key: str) -> bool:
    """Whether any row has a number for `key`."""
    return any(_is_number(row.get(key)) for row in rows)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _is_rows(given: object) -> bool:
    return isinstance(given, list | tuple) and all(isinstance(row, Mapping) for row in given)


def _seeds(given: Any) -> list[_History]:
    one = isinstance(given, str | os.PathLike) or _is_rows(given) or not isinstance(given, Iterable)
    seeds = [_history(run, number) for number, run in enumerate([given] if one else given)]
    if not seeds:
        raise ConfigError("there is nothing to plot: the list of runs is empty")
    benchmarks = {run.benchmark: run.source for run in seeds if run.benchmark}
    if len(benchmarks) > 1:
        first, second, *_ = benchmarks.values()
        raise ConfigError(
            f"{first} and {second} were trained on different benchmarks, so they are not seeds of "
            "one curve. Give each a label, as in {'one': first, 'other': second}."
        )
    return seeds


def _history(run: Any, number: int) -> _History:
    if _is_rows(run):
        return _History(f"run {number}", run, None)
    if not isinstance(run, str | os.PathLike):
        raise ConfigError(
            "a run is a folder from `metabench train` or mb.save_run, or a list of dicts, got "
            f"{run!r:.100}"
        )
    folder = RunFolder(run)
    if not folder.is_own:
        folder.check_exists()
    benchmark = manifest.read_plain(folder.manifest)["fingerprint"]
    return _History(f"{run}", folder.read_metrics(), benchmark)


def _aligned(seeds: list[_History], x: str, measure: str) -> tuple[Floats, Floats]:
    """Places `(points,)` that every run covers, and each run's values there `(runs, points)`."""
    series = [_series(run, x, measure) for run in seeds]
    first, last = max(own[0] for own, _ in series), min(own[-1] for own, _ in series)
    if first > last:
        sources = ", ".join(run.source for run in seeds)
        raise ConfigError(f"{sources} have no range of {x!r} in common, so they have no mean")
    grid = np.unique(series[0][0].clip(first, last))
    return grid, np.array([np.interp(grid, own, values) for own, values in series])


def _series(run: _History, x: str, measure: str) -> Floats:
    if not run.rows:
        raise ConfigError(f"{run.source} has no rows of metrics to plot")
    pairs = [(row.get(x), row.get(measure)) for row in run.rows]
    if not (kept := [pair for pair in pairs if all(map(_is_number, pair))]):
        known = [key for key, value in run.rows[-1].items() if _is_number(value)]
        raise ConfigError(
            f"{run.source} has no row with numbers for {x!r} and {measure!r}. It has "
            f"{arguments.quoted(key for key in known if key != 'format')}."
        )
    series = np.array(kept, float).T
    if (np.diff(series[0]) < 0).any():
        raise ConfigError(f"{x!r} falls from one row to the next in {run.source}")
    return series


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
