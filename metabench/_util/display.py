"""What notebooks and terminals show: HTML cards, pandas tables and progress bars.

Cards set no text or background colour, so they take those of the notebook's theme.
"""

from __future__ import annotations

import html
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from metabench._util.arrays import Array, Floats
from metabench._util.resources import require

MOST_ROWS = 12
GOOD, BAD, NEUTRAL = "#2da44e", "#e5484d", "#8888"

_CELL = "text-align:left;padding:2px 14px 2px 0;vertical-align:top;background:none"
# These classes keep MathJax from reading what stands between two dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


class Badge(NamedTuple):
    """A cell with a coloured mark before its text."""

    text: str
    colour: str


def printable(text: object) -> str:
    """`text` with its control characters spelled out, so that it stays one harmless line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in f"{text}")


def escape(text: object) -> str:
    """Anything as HTML that shows it and does nothing else."""
    return html.escape(printable(text))


def counted(count: int, one: str, many: str | None = None) -> str:
    """Such as "1 task" or "2,500 tasks"."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"


def vector(values: Floats, most: int = 5) -> str:
    """The first few numbers of `values` `(size,)`."""
    shown = [f"{value:.3g}" for value in np.ravel(values)[:most]]
    return ", ".join(shown + ["…"] * (np.size(values) > most))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], total: int | None = None) -> str:
    """A table of the first few rows, which says how many of `total` it leaves out."""
    shown = [row for _, row in zip(range(MOST_ROWS), rows, strict=False)]
    if not shown:
        return ""
    head = "".join(f'<th style="{_CELL}">{escape(name)}</th>' for name in header)
    lines = ["".join(f'<td style="{_CELL}">{_cell(cell)}</td>' for cell in row) for row in shown]
    if total is not None and total > len(shown):
        more = f"… {total - len(shown):,} more: see to_frame()"
        lines.append(f'<td colspan="{len(header)}" style="{_CELL};opacity:.7">{more}</td>')
    body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
    return (
        '<table style="border-collapse:collapse;margin:6px 0 2px;table-layout:auto;color:inherit;'
        f'font-variant-numeric:tabular-nums"><thead><tr style="border-bottom:1px solid {NEUTRAL}">'
        f"{head}</tr></thead><tbody>{body}</tbody></table>"
    )


def card(
    title: str,
    facts: Mapping[str, object],
    *tables: str,
    notes: Iterable[str] = (),
    colour: str = NEUTRAL,
) -> str:
    """A title, a line of facts without those that are None, what `table` made, and notes."""
    line = " · ".join(
        f'<span style="opacity:.7">{escape(name)}</span>&nbsp;{escape(value)}'
        for name, value in facts.items()
        if value is not None
    )
    remarks = "".join(f"<div><i>Note: {escape(note)}</i></div>" for note in notes)
    return (
        f'<div class="{_NO_MATH}" style="border-left:3px solid {colour};padding:2px 10px;'
        f'line-height:1.5;overflow-x:auto"><b>{escape(title)}</b><div>{line}</div>'
        f"{''.join(tables)}{remarks}</div>"
    )


def _cell(cell: object) -> str:
    if isinstance(cell, Badge):
        mark = f'<span style="color:{cell.colour}">●</span>'
        return f'<span style="white-space:nowrap">{mark} {escape(cell.text)}</span>'
    return escape(cell)


if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped, unused-ignore]

DataFrame: TypeAlias = "pandas.DataFrame"


def frame(data: Any) -> DataFrame:
    """A DataFrame of a dict of columns, or of a list of rows."""
    return require("pandas", "viz").DataFrame(data)


def spread(name: str, values: Array) -> dict[str, Array]:
    """Columns for `values` `(rows, ...)`: `name` for single numbers, else `name_0`, `name_1`, ..."""
    if values.ndim == 1:
        return {name: values}
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    return {f"{name}_{number}": column for number, column in enumerate(flat.T)}


Item = TypeVar("Item")

_REDRAW_PERIOD = 0.2  # s


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Iterate, with a progress bar if a terminal or a notebook is watching.

    Args:
        total: how many items there are, where they have no length.
    """
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if console.is_jupyter:
        return _in_notebook(items, description, total)
    if not sys.stderr.isatty():
        return iter(items)
    return iter(track(items, description, total, console=console, transient=True))


def _in_notebook(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    """Rich needs ipywidgets to redraw its bar here, while a display that is updated needs nothing."""
    from rich.progress import Progress

    bar, drawn = Progress(auto_refresh=False), time.monotonic()
    task = bar.add_task(description, total=total)
    handle = sys.modules["IPython"].display.display(bar, display_id=True)
    try:
        for item in bar.track(items, total, task_id=task):
            if time.monotonic() - drawn >= _REDRAW_PERIOD:
                handle.update(bar)
                drawn = time.monotonic()
            yield item
    finally:
        handle.update(bar)
