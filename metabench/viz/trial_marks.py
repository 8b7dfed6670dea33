"""What an adaptation curve is read against: floors, explorers, and a whole trial's optimum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from metabench.evaluation.references import References
from metabench.evaluation.result import Result, estimates, summarize
from metabench.viz import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Groups: TypeAlias = list[tuple[str | None, list[Result]]]
"""Each curve's label, and its seeds' results."""
OPTIMUM_LABEL = "optimum of the mean"
_MARKS = {"naive explorer": ("+", "-."), "explorer": ("x", "--")}


def draw_references(ax: Axes, groups: Groups, first: int) -> None:
    """Each distinct floor and explorer, named after its first curve if there are several."""
    floors: dict[Any, str | None] = {}
    explorers: dict[str, dict[Any, str | None]] = {}
    for label, (run, *_) in groups:
        if run.floor is not None:
            floors.setdefault(run.floor, label)
        for name, curve in References.of([run]).curves.items():
            explorers.setdefault(name, {}).setdefault(curve, label)
    thin: dict[str, Any] = {"color": ax.xaxis.label.get_color(), "linewidth": 1, "markersize": 4}
    for name, curves in explorers.items():
        for curve, label in curves.items():
            entry = name if len(curves) == 1 else f"{name}, {label}"
            ax.plot(
                first + np.arange(len(curve)), curve, "".join(_MARKS[name]), label=entry, **thin
            )
    plotting.floor_lines(ax, floors)


def draw_trial_means(
    ax: Axes, groups: Groups, colours: Sequence[Any], measure: str, first: int
) -> None:
    """For trials of lockboxes, a column at the right with each policy's mean over the episodes.

    The optimum bounds that mean, and no single episode, so it cannot be a line through the curves.
    """
    firsts = [runs[0] for _, runs in groups]
    if not (first and all(run.naive_explorer for run in firsts)):
        return
    last = max(len(run.curve) for run in firsts)
    place, ink = last + max(1.0, last / 6), ax.xaxis.label.get_color()
    ticks = [round(tick) for tick in ax.get_xticks() if 1 <= tick <= last]
    for number, ((_, runs), colour) in enumerate(zip(groups, colours, strict=True)):
        value, low, high = estimates(summarize(runs, step=None))[measure]
        beside = place + last / 40 * (number + 1)
        ax.vlines(beside, low, high, color=colour)
        ax.scatter(beside, value, s=16, color=colour)
    for run in firsts:
        for name, curve in References.of([run]).curves.items():
            ax.scatter(place, np.mean(curve), s=16, marker=_MARKS[name][0], color=ink, linewidths=1)
    if optima := [run.optimum / len(run.curve) for run in firsts if run.optimum is not None]:
        places = [place] * len(optima)
        ax.scatter(places, optima, s=250, marker="_", color="C3", label=OPTIMUM_LABEL, zorder=1)
    ax.axvline((last + place) / 2, color=ink, alpha=0.25, linewidth=0.8)
    ax.set_xticks([*ticks, place], [*map(str, ticks), "mean"])
