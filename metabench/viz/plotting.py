"""What the plots share: axes, labels that stay text, and curves with bands."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array
from metabench._util.resources import require
from metabench._util.text import printable
from metabench.errors import ConfigError
from metabench.evaluation.result import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SIZE = (5.0, 3.6)  # inches
SMALL_PRINT, _LEGEND_PRINT = 7, 9  # points
NOTES = "notes"
"""The id of the small print under a plot."""
FLOOR_LABEL = "floor (no memory, no rl2 wrapper)"
"""The legend's name for a floor."""
_SMALL_LETTER, _SMALL_LINE, _LINE = 0.052, 0.12, 0.2  # inches
FEW_SEEDS = range(2, 5)
"""With so few, the seeds themselves say more than their interval."""
_NAMES = {
    "success": "success at any step",
    "final_success": "success at the last step",
    "mean_return": "mean return",
    "steps": "environment steps",
}


def axes(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    """`ax`, or for None the axes of a new figure."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "viz")
        new: Axes = pyplot.subplots(figsize=size, layout="constrained")[1]
        new.spines[["top", "right"]].set_visible(False)
        return new
    kind: type[Axes] = require("matplotlib.axes", "viz").Axes
    if not isinstance(ax, kind):
        raise ConfigError(f"ax must be one Matplotlib Axes, got a {type(ax).__name__}")
    return ax


def as_label(text: object) -> str:
    """A label that Matplotlib neither reads as mathematics nor leaves out of a legend."""
    label = printable(text).replace("$", r"\$")
    return f"\N{ZERO WIDTH SPACE}{label}" if label.startswith("_") else label


def labelled(data: Any, what: str) -> list[tuple[str | None, Any]]:
    """A mapping's values with their labels, or anything else without one."""
    if not isinstance(data, Mapping):
        return [(None, data)]
    if not data:
        raise ConfigError(f"there is nothing to plot: the mapping of labels to {what} is empty")
    return [(as_label(label), value) for label, value in data.items()]


def legend(ax: Axes, columns_above: int = 0) -> None:
    """Add a legend if anything has a label: inside the axes, or above them where they are full."""
    if not ax.get_legend_handles_labels()[0]:
        return
    if columns_above:
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns_above, frameon=False)
    else:
        ax.legend(fontsize="small", framealpha=0.7)


def wrapped(sentences: Sequence[str], width: float) -> list[str]:
    """Sentences as lines of small print that are `width` inches long."""
    text = " ".join(map(printable, sentences))
    return [as_label(line) for line in textwrap.wrap(text, max(int(width / _SMALL_LETTER), 20))]


def small_print(ax: Axes, sentences: Sequence[str], grow: bool) -> None:
    """Write sentences under the axes. With `grow`, their figure gets higher to make room."""
    if lines := wrapped(sentences, ax.bbox.width / ax.figure.dpi):
        # Anchored at the right, since tick labels of any length push the left edge inwards.
        place: dict[str, Any] = {
            "xycoords": ("axes fraction", ax.xaxis.label),
            "ha": "right",
            "va": "top",
        }
        ax.annotate("\n".join(lines), (1, -0.4), size=SMALL_PRINT, ma="left", gid=NOTES, **place)
        if grow and (figure := ax.figure.figure):
            figure.set_figheight(figure.get_figheight() + _SMALL_LINE * len(lines))


def legend_below(
    page: Figure, entries: Sequence[tuple[Any, str]], sentences: Sequence[str]
) -> None:
    """One legend of handles and names for all panels, under their small print. The page grows."""
    handles, names = zip(*entries, strict=True)
    width = page.get_figwidth()
    across = max(int(width / entry_width(names)), 1)
    lines = wrapped(sentences, width - 0.5)
    rows = 1 + math.ceil(len(names) / across)
    page.set_figheight(page.get_figheight() + _LINE * rows + _SMALL_LINE * len(lines))
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": across, "frameon": False}
    title: dict[str, Any] = {"title": "\n".join(lines), "title_fontsize": SMALL_PRINT}
    page.legend(handles, names, fontsize=_LEGEND_PRINT, **place, **title)


def entry_width(names: Iterable[str]) -> float:
    """The inches that a column of `legend_below` needs."""
    font = require("matplotlib.font_manager", "viz").FontProperties(size=_LEGEND_PRINT)
    measure = require("matplotlib.textpath", "viz").text_to_path.get_text_width_height_descent
    return float(max(measure(name, font, ismath=False)[0] for name in names) / 72 + 0.65)


def floor_lines(ax: Axes, floors: Mapping[float, str | None]) -> None:
    """Each floor that the axes lack. If there are several, each has the colour of its label's curve."""
    drawn = [line.get_ydata()[0] for line in ax.lines if line.get_gid() == FLOOR_LABEL]  # type: ignore[index]
    style: dict[str, Any] = {"linestyle": ":", "linewidth": 1, "color": ax.xaxis.label.get_color()}
    curves: dict[Any, Any] = {line.get_label(): line.get_color() for line in ax.lines}
    for floor, label in floors.items():
        if floor in drawn:
            continue
        own = {"label": FLOOR_LABEL} if len(floors) == 1 else {"color": curves.get(label, "0.5")}
        ax.axhline(floor, gid=FLOOR_LABEL, **style | own)
    if len(floors) > 1:
        ax.plot([], [], label=f"each curve's {FLOOR_LABEL}", **style)


def chosen_measure(measure: str | None, has_success: bool) -> str:
    """`measure` if it is defined. By default the final success or, without one, the mean return."""
    if measure is None:
        return "final_success" if has_success else "mean_return"
    if arguments.one_of("measure", measure, MEASURES) != "mean_return" and not has_success:
        raise ConfigError(f"{measure} is not defined for these families: plot 'mean_return'")
    return measure


def is_rate(measure: str) -> bool:
    """Whether a measure, with any prefix such as "validation/", is one of the two success rates."""
    return measure.rpartition("/")[2] in ("success", "final_success")


def name_of(measure: str) -> str:
    """A measure's or a metric's name for a reader."""
    return _NAMES.get(measure, as_label(measure))


def label_axis(ax: Axes, which: str, measure: str) -> None:
    """Label the axis "x" or "y", and show success from 0 to 100%."""
    ticker = require("matplotlib.ticker", "viz")
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_label_text(name_of(measure))
    if is_rate(measure):
        ax.set(**{f"{which}lim": (-0.03, 1.03)})
        axis.set_major_formatter(ticker.PercentFormatter(1))
    elif measure == "steps":
        axis.set_major_formatter(ticker.EngFormatter(sep=""))
    elif measure in ("epoch", "iteration"):
        use_integer_ticks(axis)


def use_integer_ticks(axis: Any) -> None:
    """Put ticks on whole numbers only."""
    ticker = require("matplotlib.ticker", "viz")
    locator = ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    axis.set_major_locator(locator)


def curve(ax: Axes, x: Array, y: Array, band: Array | None, label: str | None, dots: bool) -> None:
    """A line through `x` and `y` `(points,)`, with the interval `band` `(2, points)`."""
    (line,) = ax.plot(x, y, label=label, marker="o" if dots else None, markersize=4)
    if band is not None and len(x) > 1:
        ax.fill_between(x, band[0], band[1], color=line.get_color(), alpha=0.2, linewidth=0)
    elif band is not None:
        ax.vlines(x, band[0], band[1], color=line.get_color(), alpha=0.5)
    ax.grid(alpha=0.25)


def seed_curves(ax: Axes, x: Array, curves: Array) -> None:
    """Each seed's thin line `(seeds, points)`, in the colour of the curve that was drawn last."""
    colour = ax.lines[-1].get_color()
    collections = require("matplotlib.collections", "viz")
    points = np.stack(np.broadcast_arrays(x, curves), axis=-1)
    if len(x) == 1:
        ax.scatter(points[:, 0, 0], points[:, 0, 1], s=6, color=colour, alpha=0.5)
    else:
        ax.add_collection(
            collections.LineCollection(points, colors=colour, linewidths=0.7, alpha=0.5)
        )
        ax.autoscale_view()


def colours(count: int) -> list[Any]:
    """As many different colours."""
    maps = require("matplotlib", "viz").colormaps
    if count <= 10:
        return list(maps["tab10"].colors[:count])
    return [tuple(colour) for colour in maps["turbo"].resampled(count)(range(count))]
