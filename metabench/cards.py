"""The compact HTML in which a notebook shows metabench's objects.

Cards set no text or background colour, so they take those of the notebook's theme.
"""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from metabench.arrays import Floats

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
