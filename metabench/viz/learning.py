"""Learning curves: any metric of a training, over its steps."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Floats
from metabench.benchmarks import manifest
from metabench.errors import ConfigError
from metabench.evaluation.intervals import t_interval
from metabench.evaluation.result import MEASURES
from metabench.runs.folder import VALIDATION, RunFolder
from metabench.viz import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COUNTERS = ("steps", "epoch", "iteration")
_DATA_STEPS = "steps read from the data set"


class _History(NamedTuple):
    source: str
    rows: Sequence[Mapping[str, Any]]
    benchmark: str | None
    folder: RunFolder | None = None


def plot_learning(
    runs: Any,
    measure: str | None = None,
    *,
    x: str = "steps",
    split: str = "train",
    ax: Axes | None = None,
) -> Axes:
    """Draw a measure on the training or the validation tasks, or any metric, against the steps.

    Several seeds give their mean, over the stretch that all of them cover. Fewer than five are
    drawn as thin lines, and more as the mean's 95% t-interval. A success rate is drawn with the
    "floor" or "validation/floor" of the rows, if they have one.

    Args:
        runs: a run's folder, or its rows of metrics as a list of dicts; a list of those for several
            seeds on one benchmark; or a mapping from labels to either, which gives each a curve.
        measure: any key of the rows. By default "final_success" or, without it, "mean_return".
        x: another key that rises, such as "seconds". Rows without "steps" are drawn against their
            "epoch" or else their "iteration".
        split: "train", or "validation" for the keys that begin with "validation/".
    """
    held_out = arguments.one_of("split", split, ("train", "validation")) == "validation"
    prefix = VALIDATION if held_out or f"{measure}".startswith(VALIDATION) else ""
    groups = [(label, _seeds(given)) for label, given in plotting.labelled(runs, "runs")]
    histories = [run for _, seeds in groups for run in seeds]
    if x == "steps":
        x = counter([row for run in histories for row in run.rows])
    if measure is None:
        logged = [has(run.rows, f"{prefix}final_success") for run in histories]
        measure = plotting.chosen_measure(None, all(logged))
    measure = measure.removeprefix(prefix)
    aligned = [(label, *_aligned(seeds, x, prefix + measure)) for label, seeds in groups]
    ax = plotting.axes(ax)
    for label, grid, curves in aligned:
        many = len(curves) >= plotting.FEW_SEEDS.stop
        band = t_interval(curves, plotting.is_rate(measure)) if many else None
        plotting.curve(ax, grid, curves.mean(axis=0), band, label, dots=len(grid) == 1)
        if len(curves) in plotting.FEW_SEEDS:
            plotting.seed_curves(ax, grid, curves)
    if plotting.is_rate(measure):
        rows = ((label, row) for label, seeds in groups for run in seeds for row in run.rows)
        key = f"{prefix}floor"
        plotting.floor_lines(ax, {row[key]: label for label, row in rows if has([row], key)})
    plotting.label_axis(ax, "x", x)
    ax.set_xlabel(", or ".join(dict.fromkeys(counter_name(x, run.folder) for run in histories)))
    plotting.label_axis(ax, "y", measure)
    if prefix or measure.rpartition("/")[2] in MEASURES:
        ax.set_ylabel(f"{ax.get_ylabel()}\non {'validation' if prefix else 'training'} tasks")
    plotting.legend(ax)
    return ax


def counter(rows: Sequence[Mapping[str, Any]]) -> str:
    """The key that tells how far a training is."""
    return next((key for key in _COUNTERS if has(rows, key)), "steps")


def counter_name(key: str, folder: RunFolder | None) -> str:
    """The label of the axis. A distillation's steps were not taken in an environment."""
    is_reference = key == "steps" and folder is not None and not folder.is_own
    if folder and is_reference and folder.read_settings()["learner"].get("name") == "distillation":
        return _DATA_STEPS
    return plotting.name_of(key)


def has(rows: Iterable[Mapping[str, Any]], key: str) -> bool:
    """Whether any row has a number for `key`."""
    return any(_is_number(row.get(key)) for row in rows)


def have_a_mean(seeds: Sequence[Sequence[Mapping[str, Any]]], key: str) -> bool:
    """Whether the rows of all seeds have `key` over some common stretch."""
    histories = [_History("a seed", rows, None) for rows in seeds]
    try:
        _aligned(histories, counter([row for rows in seeds for row in rows]), key)
    except ConfigError:
        return False
    return True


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
    return _History(f"{run}", folder.read_metrics(), benchmark, folder)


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
