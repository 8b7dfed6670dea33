"""The rows of a CSV or TSV log, however a program or a spreadsheet saved it."""

from __future__ import annotations

import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metabench.errors import FormatError
from metabench.rollouts.logs.cells import unclosed
from metabench.rollouts.logs.columns import Chosen, Layout, find_layout

_HEADER_LINES = 50
"""How far down the header may stand, below titles and remarks."""
REMARKS = ("# ", "## ", "#\n", "#\r", "// ", "```")
_DELIMITERS = ",;\t|"
_UNSPLIT = "\x1f"


class Row(NamedTuple):
    """One record of a log.

    Attributes:
        where: its place, such as "line 7".
        slot: its position in a record that holds a whole vector environment's step.
        open_end: whether the file ends, without a line end, in this row's task id or goal.
    """

    where: str
    layout: Layout
    cells: Sequence[str]
    slot: int = 0
    open_end: bool = False


def table_rows(lines: Iterator[str], chosen: Chosen, path: str) -> Iterator[Row]:
    """The data rows among `lines`, which keep their line ends."""
    top = list(itertools.islice(lines, _HEADER_LINES))
    number, delimiter, layout = _find_header(top, chosen, path)
    names = set(layout.names) - {""}
    ended = True

    def data_lines() -> Iterator[str]:
        nonlocal number, ended
        for line in itertools.chain(top[number:], lines):
            number, ended = number + 1, line[-1] in "\r\n"
            if not line.startswith(REMARKS):
                yield line.strip() + "\n" if delimiter == " " else line.lstrip("\ufeff")

    try:
        for cells in csv.reader(
            data_lines(), delimiter=delimiter, skipinitialspace=True, strict=True
        ):
            if not "".join(cells).strip():
                continue
            if not names.isdisjoint(cells) and names <= {cell.strip() for cell in cells}:
                # Logs that were joined repeat their header, not always in the same order.
                layout = find_layout([cell.strip() for cell in cells], chosen, path)
                continue
            if len(cells) != len(layout.names):
                cells = _fitted(cells, layout, delimiter, f"{path}, line {number}", ended)
            open_end = not ended and len(cells) - 1 in layout.task + layout.goal
            yield Row(f"line {number}", layout, cells, 0, open_end)
    except csv.Error as error:
        raise FormatError(
            f"{path}, line {number}: the log is cut off or has a stray quote ({error})"
        ) from None


def _find_header(top: list[str], chosen: Chosen, path: str) -> tuple[int, str, Layout]:
    """The line's number, delimiter and layout that give a meaning to the most columns."""
    found = []
    for number, line in enumerate(top, 1):
        text = line.strip("\r\n").removeprefix("# ")
        delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in text] or [_UNSPLIT]
        below = top[number].split() if number < len(top) else []
        if delimiters == [_UNSPLIT] and len(below) >= len(text.split()) > 1:
            delimiters += [] if set(top[number]) & set(_DELIMITERS) else [" "]
        for delimiter in delimiters:
            try:
                row = text.strip() if delimiter == " " else text
                cells = next(csv.reader([row], delimiter=delimiter, skipinitialspace=True), [])
            except csv.Error:
                continue
            found.append((number, delimiter, find_layout([c.strip() for c in cells], chosen, path)))
    if not found:
        raise FormatError(f"the log {path} has no header row that names its columns")

    def merit(candidate: tuple[int, str, Layout]) -> tuple[int, ...]:
        _, delimiter, layout = candidate
        width = sum(any(map(str.isalpha, name)) for name in layout.names)
        return layout.usable, len(layout.used), delimiter != " ", width

    number, delimiter, layout = max(found, key=merit)
    if not layout.usable:
        raise layout.complaint(path)
    return number, delimiter, layout


def _fitted(cells: list[str], layout: Layout, delimiter: str, where: str, ended: bool) -> list[str]:
    """A row with as many cells as the header, if that can be done without guessing."""
    width = len(layout.names)
    joined: list[str] = []
    for cell in cells:
        # A list that was printed without quotes falls apart at its commas.
        if len(cells) > width and joined and unclosed(joined[-1]) > 0:
            joined[-1] += f"{delimiter} {cell}"
        else:
            joined.append(cell)
    if "".join(joined[width:]).strip():
        raise FormatError(
            f"{where} has {len(joined)} cells, but the header has {width}. "
            f"Cells that contain {delimiter!r}, such as decimal commas or lists, need quotes."
        )
    if len(joined) <= max(layout.task + layout.goal) or (len(joined) < width and not ended):
        cause = "" if ended else ": the log is cut off. Remove that last line"
        raise FormatError(f"{where} has {len(joined)} of the header's {width} cells{cause}")
    return (joined + [""] * width)[:width]
