"""The scores on training and on test tasks, against the number of training tasks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from metabench._util import arguments
from metabench._util.resources import require
from metabench.errors import ConfigError
from metabench.evaluation.aggregation import comparable, protocol_differences
from metabench.evaluation.references import References
from metabench.evaluation.result import Result, estimates, summarize
from metabench.viz import limits, plotting
from metabench.viz.scores import Seeds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PARTS = ("last episode", "whole trial")
PANEL = (5.2, 3.4)  # inches
TRAIN_FLOOR_LABEL = "floor of the training tasks"
_STYLES: dict[str, dict[str, Any]] = {
    "train": {"linestyle": (0, (3, 1.5)), "linewidth": 1.3, "markerfacecolor": "white"},
    "test": {"linestyle": "-", "linewidth": 2},
}
_GREY = "0.4"
_MOST_TICKS = 7
_LABEL_GAP = 0.055  # of the axes' height


class _Size(NamedTuple):
    """The seeds' results for one number of training tasks. There may be none on training tasks."""

    tasks: int
    train: list[Result]
    test: list[Result]


_Sweeps: TypeAlias = list[tuple[str | None, list[_Size]]]


def plot_train_sizes(
    results: Mapping[int, Seeds] | Mapping[str, Mapping[int, Seeds]],
    measure: str | None = None,
    *,
    part: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the scores on training and on test tasks against the number of training tasks.

    A gap between the two curves is memorisation. Each has its 95% interval, and two to four seeds
    are also drawn as dots. The horizontal lines are the floor and the explorers on the test tasks.
    The floor of the training tasks is a curve, since a few tasks are easier to guess.

    Args:
        results: a mapping from each number of training tasks to a list of results or their files:
            each seed's on the test tasks, and each seed's on its training tasks, in any order. Or a
            mapping from labels to such mappings, which gives each a colour. All share their test set.
        measure: as in `plot_adaptation`.
        part: of a trial, "last episode" or "whole trial". By default a new figure has a panel for
            each, of which the first is returned, and `ax` gets the last episode.
    """
    sweeps = _checked(results)
    tested = [size.test[0] for _, sizes in sweeps for size in sizes]
    measure = plotting.chosen_measure(measure, tested[0].final_success is not None)
    parts = parts_of(tested)
    if part is not None:
        if arguments.one_of("part", part, PARTS) not in parts:
            raise ConfigError(
                f"part={part!r} needs results of trials, as from mb.evaluate(trial=8)"
            )
        parts = [part]
    if ax is not None:
        _draw_panel(ax := plotting.axes(ax), sweeps, measure, parts[0])
        plotting.legend(ax)
        plotting.small_print(ax, _notes(sweeps, measure, results), grow=False)
        return ax
    size = max(PANEL[0] * len(parts), 6.0), PANEL[1]
    page, panels = require("matplotlib.pyplot", "viz").subplots(
        1, len(parts), figsize=size, layout="constrained", squeeze=False
    )
    for panel, shown in zip(panels[0], parts, strict=True):
        panel.spines[["top", "right"]].set_visible(False)
        _draw_panel(panel, sweeps, measure, shown)
    first: Axes = panels[0, 0]
    entries = list(zip(*first.get_legend_handles_labels(), strict=True))
    plotting.legend_below(page, entries, _notes(sweeps, measure, results))
    return first


def parts_of(tested: Sequence[Result]) -> list[Any]:
    """The panels for these results: both parts of a trial, or else one without a name."""
    return list(PARTS) if limits.is_trial(tested) else [None]


def notes(results: Mapping[Any, Any]) -> list[str]:
    """The small print of the plot of `results`, with its default measure."""
    return _notes(_checked(results), None, results)


def _checked(results: Any) -> _Sweeps:
    if not isinstance(results, Mapping) or not results:
        raise ConfigError(
            "expected a mapping from numbers of training tasks to results, such as "
            f"{{16: [on_train, on_test], 64: [...]}}, got {results!r:.100}"
        )
    has_labels = all(isinstance(each, Mapping) for each in results.values())
    given = plotting.labelled(results, "sweeps") if has_labels else [(None, results)]
    sweeps: _Sweeps = []
    for label, sweep in given:
        if not sweep:
            raise ConfigError(f"there is nothing to plot: the sweep {label} has no sizes")
        sizes = sorted((_size(*each) for each in sweep.items()), key=lambda size: size.tasks)
        every = [run for size in sizes for run in size.train + size.test]
        for name in protocol_differences(every):
            values = arguments.quoted(dict.fromkeys(f"{run.protocol.get(name)}" for run in every))
            raise ConfigError(f"the results of one sweep differ in their {name}: it is {values}")
        sweeps.append((label, sizes))
    sets = dict.fromkeys(size.test[0].fingerprint for _, sizes in sweeps for size in sizes)
    if len(sets) > 1:
        raise ConfigError(
            f"the results are on different test sets ({', '.join(sets)}), so their scores do not "
            "lie on one curve. Vary only train_size."
        )
    return sweeps


def _size(count: Any, given: Any) -> _Size:
    count = arguments.integer("a number of training tasks", count)
    is_one = isinstance(given, str | os.PathLike | Mapping) or not isinstance(given, Iterable)
    runs = [comparable([each])[0] for each in ([given] if is_one else given)]
    train = [run for run in runs if run.split == "train"]
    test = [run for run in runs if run.split != "train"]
    where = f"the results for {count:,} training tasks"
    if not test:
        raise ConfigError(f"{where} have none on test tasks")
    if train and len(train) != len(test):
        raise ConfigError(
            f"{where} have {len(train)} on training tasks and {len(test)} on test tasks, but each "
            "seed needs both"
        )
    if train and len(train[0].task_ids) > count:
        raise ConfigError(f"{where} include one on {len(train[0].task_ids):,} training tasks")
    if len({run.benchmark_fingerprint for run in test} - {None}) > 1:
        raise ConfigError(
            f"{where} are from different benchmarks, so they are not seeds of one run"
        )
    return _Size(count, train and comparable(train), comparable(test))


def _held_out(sweeps: _Sweeps) -> str:
    """Validation tasks may stand in for the test tasks."""
    return sweeps[0][1][0].test[0].split or "test"


def _draw_panel(ax: Axes, sweeps: _Sweeps, measure: str, part: str | None) -> None:
    step = None if part == "whole trial" else -1
    names = {"train": "on training tasks", "test": f"on {_held_out(sweeps)} tasks"}
    for label, sizes in sweeps:
        (key,) = ax.plot([], [], "-", linewidth=3, label=label)
        for side in _STYLES:
            points = {size.tasks: getattr(size, side) for size in sizes if getattr(size, side)}
            if points:
                name = None if label else names[side]
                style = _STYLES[side] | {"color": key.get_color(), "label": name, "gid": side}
                _draw_curve(ax, points, measure, step, style)
    every = [size for _, sizes in sweeps for size in sizes]
    if sweeps[0][0] and any(size.train for size in every):
        for side, style in _STYLES.items():
            ink = ax.xaxis.label.get_color()
            ax.plot([], [], marker="o", markersize=5, color=ink, label=names[side], **style)
    _label_sizes(ax, sorted({size.tasks for size in every}))
    plotting.label_axis(ax, "y", measure)
    if (
        measure == "final_success"
    ):  # Its usual name has "last step", beside a title's "last episode".
        ax.set_ylabel("episodes that end solved")
    ax.grid(alpha=0.2)
    if part:
        episodes = {len(size.test[0].curve) for size in every}
        length = f" of {episodes.pop()}" if len(episodes) == 1 else ""
        title = (
            f"last episode{length}" if step else f"whole trial: mean{length or ' of its'} episodes"
        )
        ax.set_title(title, fontsize="medium")
    if measure != "mean_return":
        _draw_train_floors(ax, sweeps)
        _draw_levels(ax, _levels([size.test[0] for size in every], step))


def _draw_curve(
    ax: Axes,
    points: Mapping[int, list[Result]],
    measure: str,
    step: int | None,
    style: dict[str, Any],
) -> None:
    x, colour = list(points), style["color"]
    y, low, high = np.transpose([estimates(summarize(r, step))[measure] for r in points.values()])
    ax.plot(x, y, marker="o", markersize=5, zorder=3, **style)
    if len(x) > 1:
        ax.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
    else:
        ax.vlines(x, low, high, color=colour, alpha=0.6, linestyle="-")
    for count, runs in points.items():
        if len(runs) in plotting.FEW_SEEDS:
            each = [getattr(summarize([run], step), measure) for run in runs]
            ax.scatter([count] * len(each), each, s=5, color=colour, alpha=0.6, linewidths=0)


def _label_sizes(ax: Axes, counts: list[int]) -> None:
    """Ticks at the sizes themselves, without those that would run into the one before."""
    ax.set_xscale("log")
    ticks = counts[:1]
    for count in counts[1:]:
        if np.log(count / ticks[-1]) > np.log(counts[-1] / counts[0]) / _MOST_TICKS:
            ticks.append(count)
    ax.set_xticks(ticks, [f"{count:,}" for count in ticks], fontsize="small")
    ax.minorticks_off()
    ax.set_xlabel("number of training tasks")


def _draw_train_floors(ax: Axes, sweeps: _Sweeps) -> None:
    """One curve, unless sweeps were scored on different training tasks at one size."""
    own = [
        {s.tasks: floor for s in sizes if s.train and (floor := limits.floor(s.train)) is not None}
        for _, sizes in sweeps
    ]
    merged = {count: floor for floors in own for count, floor in floors.items()}
    curves = [merged] if all(floors.items() <= merged.items() for floors in own) else own
    for number, floors in enumerate(filter(None, curves)):
        x, y = np.transpose(sorted(floors.items()))
        label = None if number else TRAIN_FLOOR_LABEL
        ax.plot(x, y, ":", marker="_", color=_GREY, linewidth=1.2, label=label, zorder=2)


def _levels(tested: Sequence[Result], step: int | None) -> list[tuple[float, str]]:
    """The references on the test tasks, from the lowest. Sweeps under other protocols add theirs."""
    levels = set()
    for run in tested:
        of = f" of {len(run.curve)}" if len({len(each.curve) for each in tested}) > 1 else ""
        if run.floor is not None:
            levels.add((run.floor, "floor"))
        for name, curve in References.of([run]).curves.items():
            levels.add((float(np.mean(curve)) if step is None else curve[-1], name + of))
        if step is None and run.optimum is not None:
            levels.add((run.optimum / len(run.curve), f"optimum{of}"))
    return sorted(levels)


def _draw_levels(ax: Axes, levels: Sequence[tuple[float, str]]) -> None:
    """Lines that are named at the right, where the names keep clear of each other."""
    place = -np.inf
    for level, name in levels:
        ax.axhline(level, color=_GREY, linestyle="-", linewidth=0.7, zorder=1, gid=name)
        place = max(level, place + _LABEL_GAP)
        where: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "center"}
        ax.text(1.015, place, name, color=_GREY, fontsize="small", **where)


def _notes(sweeps: _Sweeps, measure: str | None, given: Mapping[Any, Any]) -> list[str]:
    labels = list(given) if sweeps[0][0] else [None]
    every = [size for _, sizes in sweeps for size in sizes]
    lines = ["Means with 95% intervals."]
    if cut := {
        len(s.train[0].task_ids) for s in every if s.train and len(s.train[0].task_ids) < s.tasks
    }:
        lines.append(f"At most {max(cut):,} training tasks were scored.")
    if measure != "mean_return" and any(size.test[0].floor is not None for size in every):
        lines.append(
            f"Horizontal lines are for the {_held_out(sweeps)} tasks; {limits.FLOOR_NOTE}."
        )
    own = (_notes_of_sweep(sizes) for _, sizes in sweeps)
    return lines + limits.by_label(zip(labels, own, strict=True))


def _notes_of_sweep(sizes: Sequence[_Size]) -> list[str]:
    """Each note once, with the sizes that it is about, unless it is about all."""
    found: dict[str, list[str]] = {}
    for size in sizes:
        verdict = [] if all(run.ok for run in size.train + size.test) else ["NOT OK"]
        for note in verdict + limits.without_train_size(limits.notes(size.test)):
            found.setdefault(note, []).append(f"{size.tasks:,}")
    return [
        note if len(counts) == len(sizes) else f"{note} (at {' and '.join(counts)})"
        for note, counts in found.items()
    ]
