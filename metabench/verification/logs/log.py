"""How a log's columns of text fill the table of steps."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from metabench._util import arguments
from metabench.errors import FormatError
from metabench.verification.episodes import Episodes
from metabench.verification.goals import LEAST_DECIMALS, Goal, Reference, decimals
from metabench.verification.logs import cells
from metabench.verification.logs.cells import MISSING, NUMBER, GoalValues, Labels
from metabench.verification.logs.columns import (
    TIME,
    TIME_LIMITS,
    CellError,
    ColumnRoles,
    Source,
    flags,
)
from metabench.verification.logs.readers import Chunk
from metabench.verification.steps import (
    IN_HALVES,
    NO_TASK,
    Record,
    Steps,
    label_kind,
    may_be_halves,
)

_MAX_REMEMBERED = 20_000
_TRUE = frozenset(["true", "1", "1.0", "1,0", "t", "yes", "y", "wahr", "vrai"])
_FALSE = frozenset(["false", "0", "0.0", "0,0", "f", "no", "n", "falsch", "faux"])
_COUNT = re.compile(r"\d{1,9}([.,]0*)?")
_VECTOR = re.compile(r"[\[{(].*\d\.\d*[1-9].*[\]})]\s*$", re.DOTALL)
_PAIR = re.compile(r"\[\W*(\d{1,8})[\s,'\"]+(\d{1,8})[\s'\"]*\]")
_SPLIT = re.compile(r"(?:meta[-_ ]?)?(train|test)(?:ing)?")


class Log:
    """One log. Each distinct combination of its cells is decoded once.

    Args:
        precision: the fewest decimals that a goal is taken to have; None if goals are hidden.

    Attributes:
        decimals: the most that any goal had, up to `LEAST_DECIMALS`; None without goals.
        hidden: whether there were goals, and all were zero.
        label_kinds: for each column of tasks, what `label_kind` says of its labels.
    """

    def __init__(
        self, source: Source, labels: Labels, reference: Reference | None, precision: int | None
    ) -> None:
        self.source, self.episodes = source, Episodes()
        self.decimals: int | None = None
        self.hidden = False
        self.label_kinds: dict[str, set[str]] = {}
        self._labels, self._reference, self._precision = labels, reference, precision
        self._known: dict[ColumnRoles, dict[tuple[str, ...], Record | list[Record | str]]] = {}
        self._splits: set[str] = set()
        self._valid: set[tuple[object, ...]] = set()
        self._shown, self._names_families = 0, False
        self._not_counts: set[str] = set()

    def steps(self, chunks: Iterable[Chunk]) -> Iterator[Steps]:
        """The table of steps. A log that shows no task at all is a `FormatError`."""
        yield from (self._table(chunk) for chunk in chunks if chunk.places)
        source, columns = self.source, self.summary()["columns"]
        source.place = source.path
        if self._shown and "task" in columns and not source.reading.task_column:
            self._labels.check_index(columns["task"][0], self.decimals is not None, source)
        if not self._shown:
            left_out = ", ".join(+source.left_out) or "it has no rows of data"
            cause = f"is empty: no row has a task id or a goal to count ({left_out})"
            if self._precision is None:
                cause = "has no task ids, and every goal is zero, as a hidden goal is observed"
            elif self._names_families:
                cause = "names environments, not tasks. To count those, use --task-column"
            raise FormatError(f"the log {source.path} {cause}.")

    def summary(self) -> dict[str, Any]:
        """What was read, for `Report.logs`."""
        columns: dict[str, list[str]] = {}
        for layout in self._known:
            for role in filter(layout.roles.get, layout.roles):
                columns[role] = list(dict.fromkeys([*columns.get(role, ()), *layout.named(role)]))
        left_out = dict(+self.source.left_out)
        rows = {"rows_read": self._shown + sum(left_out.values()), "rows_left_out": left_out}
        return {"path": self.source.path, "columns": columns, **rows}

    def notes(self) -> Iterator[str]:
        """What a reader of the report should know about the log."""
        path, total = self.source.path, self.summary()["rows_read"]
        for reason, count in (+self.source.left_out).items():
            yield f"{count:,} of {total:,} rows of {path} were left out: {reason}"
        if len(splits := sorted(self._splits - {""})) > 1:
            yield f"{path} mixes the splits {arguments.quoted(splits)}: to read one, use --where"
        if self._precision is None:
            yield f"every goal in {path} is zero, as a hidden goal is observed, so none was used"

    def _table(self, chunk: Chunk) -> Steps:
        layout, columns, places, unit, open_end = chunk
        counts = self._find_counts(chunk)
        known, path = self._known.setdefault(layout, {}), self.source.path
        if len(known) > _MAX_REMEMBERED:
            known.clear()
        keys = list(zip(*(columns[column] for column in layout.identity), strict=True))
        found: list[Any] = list(map(known.get, keys))
        for row, key in enumerate(() if all(found) else keys):
            if key not in known:
                self.source.place = f"{path}, {unit} {places[row]}"
                try:
                    if open_end and row == len(keys) - 1:
                        _refuse_if_cut(key, known, layout.identity.index(len(layout.names) - 1))
                    known[key] = self._decode(layout, dict(zip(layout.identity, key, strict=True)))
                except CellError as error:
                    raise FormatError(f"{self.source.place}: {error}.") from None
            found[row] = known[key]
        self._shown += len(found)
        slots: Sequence[int | None] = [None] * len(found)
        if list in map(type, found):
            found, columns, places, slots = self._spread(found, chunk)

        def where(row: int) -> str:
            slot = "" if slots[row] is None else f", slot {slots[row]}"
            return f"{path}, {unit} {places[row]}{slot}"

        step, episode, slot, done = (
            [columns[c] for c in layout.roles[role] if c not in counts] for role in TIME
        )
        counters = _counters(step[0]) if step else itertools.repeat(math.nan)
        numbers = _each(episode[0], _episode_number) if episode else itertools.repeat(None)
        marks = [_each(column, _TRUE.__contains__) for column in done]
        ends = map(any, zip(*marks, strict=True)) if marks else itertools.repeat(False)
        self.episodes.truncations = not set(layout.short).isdisjoint(TIME_LIMITS)
        return Steps(found, zip(numbers, slots, *slot, strict=False), counters, ends, where)

    def _find_counts(self, chunk: Chunk) -> list[int]:
        """The columns that say how many there were. One that was taken for tasks is refused."""
        layout, reading, counts = chunk.layout, self.source.reading, []
        for column in filter(layout.may_count, layout.used):
            values = {text.strip() for text in chunk.cells[column]} - {""}
            is_array = chunk.unit == "row"  # An array's name is a plural whatever it holds.
            if not all(map(_COUNT.fullmatch, values)) or (is_array and len(values) > 1):
                self._not_counts.add(layout.names[column])
            elif values and layout.names[column] not in self._not_counts:
                counts.append(column)
        for role, chosen in (("task", reading.task_column), ("goal", reading.goal_column)):
            for name in (
                () if chosen else [layout.names[c] for c in counts if c in layout.roles[role]]
            ):
                advice = f"Leave it out with {flags({'ignore_column': name})}"
                if set(layout.essential) <= set(counts):
                    advice = "No column names a task"
                raise FormatError(
                    f"the log {self.source.path} seems to have counts in "
                    f"{arguments.quoted(layout.names[c] for c in counts)}. {advice}. If {name!r} "
                    f"holds the {role}s themselves, use {flags({f'{role}_column': name})}."
                )
        return counts

    def _spread(self, found: list[Any], chunk: Chunk) -> tuple[Any, Any, list[int], list[Any]]:
        """A row for each slot of a row that holds several, and none for one that is left out."""
        records, places = [], []
        slots: list[int | None] = []
        columns: dict[int, list[str]] = {c: [] for role in TIME for c in chunk.layout.roles[role]}
        for row, each in enumerate(found):
            parts = each if type(each) is list else [each]
            if not (kept := [slot for slot, part in enumerate(parts) if type(part) is not str]):
                self.source.left_out[parts[0]] += 1
                self._shown -= 1
            records += [parts[slot] for slot in kept]
            places += [chunk.places[row]] * len(kept)
            slots += kept if len(parts) > 1 else [None] * len(kept)
            for column, texts in columns.items():
                texts += map(_by_slot(chunk.cells[column][row], len(parts)).__getitem__, kept)
        return records, columns, places, slots

    def _decode(self, layout: ColumnRoles, row: Mapping[int, str]) -> Record | list[Record | str]:
        """A row's record; or for each of its slots a record, or the reason to leave it out."""
        source, task, goal = self.source, layout.roles["task"], layout.roles["goal"]
        if task and layout.short[task[0]] == "task_id" and not source.reading.task_column:
            pairs = [list(map(int, pair)) for pair in _PAIR.findall(row[task[0]])]
            if pairs and may_be_halves(pairs):
                raise CellError(IN_HALVES)
        if layout.vague and self._labels.names_family(row[task[0]].strip()):
            task, self._names_families = (), True
        elif layout.vague and not goal and _VECTOR.search(row[task[0]]):
            ways = (flags({way: layout.names[task[0]]}) for way in ("goal_column", "task_column"))
            raise CellError(
                f"{row[task[0]][:60]!r} seems to be a goal: use {', or else '.join(ways)}"
            )
        labels: list[str] = []
        goals: list[GoalValues] = []
        if task:
            labels = self._labels.listed(row[task[0]], layout.is_plural(task[0]), source)
        if len(goal) > 1:
            goals = cells.goals_in_columns([row[column] for column in goal], source)
        elif goal:
            text, tasks = row[goal[0]], len(labels) * (labels != [""])
            plural = layout.is_plural(goal[0]) and not text.startswith("array")
            several = plural or "vel" in layout.short[goal[0]]
            goals = cells.goals_in_cell(text, tasks, several, source, self._reference)
        count = max(len(labels), len(goals), 1)
        if len(labels) > 1 and len(goals) != count and any(goals):
            raise CellError(f"the {len(labels)} slots do not each have a goal")
        by_slot = {column: _by_slot(text, count) for column, text in row.items()}
        labels = labels if len(labels) == count else (labels or [""]) * count
        goals = goals if len(goals) == count else [goals[0] if goals else ()] * count
        records = [
            self._record(layout, {c: texts[slot] for c, texts in by_slot.items()}, *shown)
            for slot, shown in enumerate(zip(labels, goals, strict=True))
        ]
        return records[0] if count == 1 and isinstance(records[0], Record) else records

    def _record(
        self, layout: ColumnRoles, row: Mapping[int, str], text: str, values: GoalValues
    ) -> Record | str:
        source, roles = self.source, layout.roles
        for column, condition in zip(roles["where"], source.reading.where, strict=True):
            name, _, value = condition.partition("=")
            if (_comparable(row[column]) == _comparable(value)) == name.endswith("!"):
                return f"not {condition}"
        label = self._labels.read(text, source)
        for column in roles["valid"]:
            shown = (label, values, *(row[c] for c in roles["family"] + roles["group"]))
            if (flag := row[column].strip()).lower() in _FALSE:
                name, most = layout.names[column], 0 if self._labels.has_ids else -1
                filler = label is None or (isinstance(label, int) and label <= most)
                # Padding is zero or negative, or repeats a valid row.
                if (any(values) or not (filler or values)) and shown not in self._valid:
                    cause = f"shows a new task, although its {name!r} is false"
                    taken = {"where": f"{name}!={flag}"}
                    source.add_ambiguity("valid", cause, taken, {"ignore_column": name})
                return f"{name} is false"
            if len(self._valid) < _MAX_REMEMBERED:
                self._valid.add(shown)
        goal = self._goal(values)
        if label is None and goal is None:
            for column in roles["nested task"]:
                if row[column].strip().lower() not in MISSING:
                    choose = "Choose what to read with --task-column or --goal-column"
                    raise CellError(f"its task is under {layout.names[column]!r}. {choose}")
            return NO_TASK
        start, sent = (
            self._labels.read(row[roles[role][0]], source) if roles[role] else None
            for role in ("start", "sent")
        )
        if label is not None and (prefix := self._labels.prefix(label, text, row, layout, source)):
            label, sent = f"{prefix}{label}", sent if sent is None else f"{prefix}{sent}"
        if label is not None:
            self.label_kinds.setdefault(layout.named("task")[0], set()).add(label_kind(label))
        split = "".join(row[column].strip() for column in roles["split"])
        self._splits.add(split if len(self._splits) < 8 else "")
        claim = _SPLIT.fullmatch(split.lower())
        return Record(label, goal, start, sent, claim and claim[1])

    def _goal(self, values: GoalValues) -> Goal | None:
        if all(map(math.isnan, values)) or self._precision is None:
            return None
        if any(map(math.isnan, values)):
            raise CellError(f"{Goal(values)} lacks a coordinate: it is not made of finite numbers")
        self.hidden = (self.hidden or self.decimals is None) and not any(values)
        if self.hidden and self._reference:  # Zero may be a task's goal; -0 comes from rounding.
            rounded = any(math.copysign(1, value) < 0 for value in values)
            self.hidden = not self._reference.matching(Goal.rounded(values, 0 if rounded else 9))
        if self.decimals != LEAST_DECIMALS:
            self.decimals = min(LEAST_DECIMALS, max(self.decimals or 0, decimals(values)))
        return Goal.rounded(values, self._precision)


def _comparable(text: str) -> str:
    """JSON's `true` is Python's `True`, and a column with gaps has `1.0` for `1`."""
    text = re.sub(r"^(-?\d+)\.0$", r"\1", text.strip())
    return text.lower() if text.lower() in ("true", "false") else text


def _each(column: Sequence[str], read: Any) -> Iterable[Any]:
    return map({text: read(text.strip().lower()) for text in set(column)}.__getitem__, column)


def _episode_number(text: str) -> str | None:
    return None if text in MISSING else text


def _counters(column: Sequence[str]) -> Iterable[float]:
    with contextlib.suppress(ValueError):
        return list(map(float, column))
    numbers = (text.strip().replace(",", ".") for text in column)
    return [float(text) if NUMBER.fullmatch(text) else math.nan for text in numbers]


def _by_slot(text: str, count: int) -> list[str]:
    """A cell's part for each of `count` slots: its items if it has that many, or else all of it."""
    items = cells.read_list(text) if text.endswith("]") and "..." not in text else None
    return items if items and len(items) == count else [text] * count


def _refuse_if_cut(key: tuple[str, ...], known: Iterable[tuple[str, ...]], at: int) -> None:
    """The file ends in the cell `key[at]`, without a line end. It may be another's beginning."""
    last = key[at]
    for whole in (k[at] for k in known if k[:at] + k[at + 1 :] == key[:at] + key[at + 1 :]):
        label = last.isdigit() and len(whole) < 10  # Task 1 is not the beginning of task 12.
        if whole.startswith(last) and whole.rstrip("0.,") != last.rstrip("0.,") and not label:
            raise CellError(
                f"it ends in {last!r}, where earlier lines have {whole!r}: the log seems cut off. "
                "Remove that last line, or end it with a line break if it is whole"
            )
