"""Checking the rows of a log."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from metabench import arguments
from metabench.errors import FormatError
from metabench.families.registry import family_names, versioned
from metabench.rollouts.ledger import Ledger, Name, Sighting
from metabench.rollouts.logs import cells
from metabench.rollouts.logs.columns import FAMILY, Layout, plain_name
from metabench.rollouts.logs.episodes import Episodes
from metabench.rollouts.logs.tables import Row
from metabench.rollouts.steps import wrong_task

_PREVIEW_ROWS = 1000
_MAX_REMEMBERED = 20_000
_TRUSTED_DECIMALS = 2
"""A goal such as `0.1 0.8` is taken as `0.10 0.80`, unless the whole log is that coarse."""
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum|mean|average|.*\w\s+\w.*", re.IGNORECASE)
_VERSIONED = re.compile(r".*-v\d+(\.\d+)?(-[a-z-]+)?")


class _Reading(NamedTuple):
    sighting: Sighting
    sent: Name | None


class LogCheck:
    """Puts one log's rows into a ledger.

    Attributes:
        notes: what a reader of the report should know about the log.
        episodes: the findings on the `episode` rule.
    """

    def __init__(self, ledger: Ledger, path: str, fixed_start: bool) -> None:
        self.notes: list[str] = []
        self.episodes = Episodes()
        self._ledger = ledger
        self._path = path
        self._fixed_start = fixed_start
        self._known = ledger.reference.knows if ledger.reference else None
        self._families = set(family_names())
        self._least_decimals = _TRUSTED_DECIMALS
        self._readings: dict[tuple[Layout, tuple[str, ...]], _Reading] = {}
        self._splits: set[str] = set()
        self._all_numbers: bool | None = None
        self._only_families = False

    def run(self, rows: Iterator[Row]) -> None:
        """Check all rows. A log that shows no task at all is a `FormatError`."""
        preview = list(itertools.islice(rows, _PREVIEW_ROWS))
        if not preview:
            raise FormatError(f"the log {self._path} is empty: it has no rows of data")
        self._least_decimals = min(_TRUSTED_DECIMALS, max(self._decimals(preview), default=9))
        shown = blank = 0
        for row in itertools.chain(preview, rows):
            if row.layout.valid and row.cells[row.layout.valid[0]].lower() in ("false", "0", "0.0"):
                continue
            if self._check(row):
                shown += 1
            else:
                blank += 1
        if self._only_families and not shown:
            raise FormatError(
                f"the task column of {self._path} names environments, not tasks, and there are no "
                "goals. To count the names anyway, choose the column with --task-column."
            )
        if not shown:
            raise FormatError(f"the log {self._path} is empty: no row has a task id or a goal")
        if blank:
            self.notes.append(
                f"rows of {self._path} without a task id or a goal: {blank:,} of {shown + blank:,}"
            )
        if len(self._splits) > 1:
            splits = arguments.quoted(sorted(self._splits))
            self.notes.append(f"{self._path} mixes the splits {splits}, and all were counted")
        if not self.episodes.doubt:
            self._ledger.checked.add("episode")
            if self.episodes.change:
                self._ledger.breach("episode", self.episodes.change)

    def _check(self, row: Row) -> bool:
        where = f"{self._path}, {row.where}"
        key = row.layout, tuple([row.cells[column] for column in row.layout.identity])
        if (reading := self._readings.get(key)) is None:
            if row.open_end:
                self._refuse_if_cut(key[1], where)
            if len(self._readings) >= _MAX_REMEMBERED:
                self._readings.clear()
            try:
                reading = self._readings[key] = self._read(row)
            except cells.CellError as error:
                raise FormatError(f"{where}: {error}.") from None
        sighting, sent = reading
        if sighting.task is None and sighting.goal is None:
            return False
        opening = self.episodes.opening(row, sighting, where)
        if sighting.task != opening.task and sighting.start == opening.start:
            sighting = sighting._replace(start=None)
        if sent is not None and sighting.task is not None:
            self._ledger.checked.add("assignment")
            if sent not in (sighting.task, opening.task):
                self._ledger.breach("assignment", wrong_task(sent, sighting.task, where))
        before = len(self._ledger.breaches)
        self._ledger.see(sighting, where)
        if row.open_end and len(self._ledger.breaches) > before:
            self.notes.append(f"{where} has no line end. If the log was cut off there, remove it")
        return True

    def _read(self, row: Row) -> _Reading:
        layout = row.layout
        task, start, sent = (
            cells.read_id(row.cells[columns[0]], self._known) if columns else None
            for columns in (layout.task, layout.start if self._fixed_start else (), layout.sent)
        )
        goal_cells = [row.cells[column] for column in layout.goal]
        if layout.vague_task and isinstance(task, str):
            if self._names_family(task):
                task, self._only_families = None, True
            elif not goal_cells and self._is_vector(task):
                goal_cells, task = [task], None
        if task is not None:
            self._refuse_summary(str(task))
        numbers = cells.read_numbers(goal_cells)
        goal = numbers and cells.printed_goal(numbers, self._least_decimals)
        if len(self._splits) < 8:
            self._splits.update(filter(None, (row.cells[c].strip() for c in layout.split)))
        # Other libraries number the tasks of each family from zero.
        family = "".join(
            f"{name}/"
            for column in layout.family
            if (name := row.cells[column].strip())
            and (plain_name(layout.names[column]).endswith(FAMILY) or self._names_family(name))
        )
        task, sent = (family + name if isinstance(name, str) else name for name in (task, sent))
        return _Reading(Sighting(task, goal or None, start), sent)

    def _names_family(self, text: str) -> bool:
        return bool(_VERSIONED.fullmatch(text)) or versioned(text) in self._families

    @staticmethod
    def _is_vector(text: str) -> bool:
        with contextlib.suppress(cells.CellError):
            return text.endswith(("]", ")", "}")) and bool(cells.read_numbers([text]))
        return False

    def _refuse_summary(self, label: str) -> None:
        if self._all_numbers and _SUMMARY.fullmatch(label):
            raise cells.CellError(
                f"{label[:60]!r} stands among numeric task ids, and would count as a task. "
                "Remove rows of totals and remarks"
            )
        self._all_numbers = self._all_numbers is not False and label.isdigit()

    def _refuse_if_cut(self, identity: tuple[str, ...], where: str) -> None:
        *same, last = identity
        if last.isdigit() and len(last) < 6 and not any(len(k[-1]) > 9 for _, k in self._readings):
            return  # Task 1 is not the beginning of task 12.
        for _, (*others, whole) in self._readings:
            if (
                others == same
                and whole.startswith(last)
                and whole.rstrip("0.,") != last.rstrip("0.,")
            ):
                raise FormatError(
                    f"{where} ends in {last!r}, where earlier lines have {whole!r}: the log seems "
                    "cut off. Remove that last line, or end it with a line break if it is whole."
                )

    @staticmethod
    def _decimals(rows: list[Row]) -> Iterator[int]:
        for goal in {tuple(row.cells[column] for column in row.layout.goal) for row in rows}:
            with contextlib.suppress(cells.CellError):
                if numbers := cells.read_numbers(goal):
                    yield max(0, cells.decimals(numbers))
