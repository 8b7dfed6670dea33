"""Goals and tasks' names, from the text that programs and spreadsheets print for them."""

from __future__ import annotations

import itertools
import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal

import numpy as np

from metabench.errors import FormatError
from metabench.tasks.registry import family_names, versioned
from metabench.verification.goals import Reference, is_id
from metabench.verification.logs.columns import ENVIRONMENT, CellError, ColumnRoles, Source, flags
from metabench.verification.steps import Name, as_name

GoalValues = tuple[float, ...]
EMPTY = frozenset(["", "nan", "<na>", "#n/a", "[]", "\\n"])
MISSING = EMPTY | {"none", "null", "na", "n/a", "-"}
"""The added words could also be labels."""
NUMBER = re.compile(r"[+-]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][+-]?\d{1,3})?", re.ASCII)
KEYWORD = re.compile(r"\b[a-z_]+=('[^']*'|<[^>]*>|\([^)]*\)|[\w.]+)")
_CALL_OR_KEY = re.compile(r"\b[A-Za-z_][\w.]{0,40}(?=\()|['\"]\w+['\"]\s*:")
_SCALAR_OR_QUOTE = re.compile(r"""\(\s*([^\s,;()\[\]]+)[\s,]*\)|['"]""")  # As in float32(0.5).
_INNERMOST = re.compile(r"[\[({]([^\[\](){}]*)[\])}]")


def goals_in_columns(texts: list[str], source: Source) -> list[GoalValues]:
    """Each slot's goal, from a cell for each coordinate."""
    coordinates = [sum(read_vectors(text), ()) or (math.nan,) for text in texts]
    if len(set(map(len, coordinates))) > 1 or source.reading.goal_size not in (None, len(texts)):
        raise CellError(f"the goal {texts!r:.80} does not have one number in each column")
    return list(zip(*coordinates, strict=True))


def goals_in_cell(
    text: str, tasks: int, several: bool, source: Source, reference: Reference | None
) -> list[GoalValues]:
    """Each slot's goal, from a cell beside `tasks` labels. Its column's name may suggest `several`."""
    vectors, size = read_vectors(text), source.reading.goal_size
    flat = tuple(itertools.chain(*vectors))
    readings = [[flat]]
    if re.fullmatch(r"\s*[-−]?\d+,\d+\s*", text):  # A decimal comma, or a pair.
        readings.append(read_vectors(text, decimal_comma=False))
    elif size:
        readings = [[flat[at : at + size] for at in range(0, len(flat), size)]]
    elif len(vectors) > 1 and not text.lstrip().startswith("{"):
        readings = [[flat], vectors] if tasks == 1 and not several else [vectors]
    elif tasks > 1:
        readings = [list(zip(flat))]
    elif several and not tasks and len(flat) > 1:
        readings.append(list(zip(flat)))
    if size and flat:
        if not (readings := [each for each in readings if len(each[-1]) == size]):
            raise CellError(f"{text[:60]!r} does not hold goals of {size} numbers")
    elif reference and flat:
        readings = [each for each in readings if reference.fits(each[0])] or readings[:1]
    if len(readings) > 1:
        sizes = [{"goal_size": len(each[0])} for each in readings]
        source.add_ambiguity(
            "size", f"has {text[:60]!r}, where the size of a goal is unclear", *sizes
        )
    return readings[0]


def read_vectors(cell: str, decimal_comma: bool = True) -> list[GoalValues]:
    """The numbers of each innermost list of a cell, with NaN for one that is missing."""
    if NUMBER.fullmatch(cell):
        return [(_number(cell, cell),)]
    if sum(map(cell.count, "[({")) != sum(map(cell.count, "])}")):
        raise CellError(f"the goal {cell[:60]!r} is cut off: its brackets do not match")
    if re.fullmatch(r"\(\d+([.,]\d+)?\)", cell.strip()):
        raise CellError(f"{cell!r} may be a spreadsheet's negative number. Write it with its sign")
    text = _SCALAR_OR_QUOTE.sub(r" \1 ", _CALL_OR_KEY.sub(" ", KEYWORD.sub("", cell)))
    groups = _INNERMOST.findall(text)
    if len(groups) < 2 or re.search(r"\d", _INNERMOST.sub("", text)):
        groups = [re.sub(r"[\[\](){}]", " ", text)]
    vectors = []
    for group in groups:
        tokens = [token.strip(",") for token in re.split(r"[\s;|]+", group) if token.strip(",")]
        in_list = len(tokens) == 1 and cell.rstrip().endswith(("]", ")"))
        if decimal_comma and not ("." in text or in_list or any(t.count(",") > 1 for t in tokens)):
            tokens = [token.replace(",", ".") for token in tokens]
        vectors.append(tuple(_number(part, cell) for t in tokens for part in t.split(",")))
    return vectors


def _number(token: str, cell: str) -> float:
    if (token := token.replace("−", "-")).lower() in MISSING:
        return math.nan
    if token == "...":
        raise CellError(f"the goal {cell[:60]!r} was printed in part. Log it with .tolist()")
    if not (NUMBER.fullmatch(token) and abs(float(token)) < 1e100):
        raise CellError(
            f"the goal {cell[:60]!r} is not made of finite numbers. If the column holds labels, "
            "name it with --task-column"
        )
    return float(token)


SUMMARIES = frozenset(
    spell(word) + colon
    for word in (
        *("total", "totals", "grand total", "subtotal", "sum", "overall", "all"),
        *("mean", "average", "avg", "median", "std"),
    )
    for spell in (str.lower, str.upper, str.title, str.capitalize)
    for colon in ("", ":")
)
_VERSIONED = re.compile(r".{1,200}-v\d+(\.\d+)?(-[a-z-]+)?")
_GROUPED = re.compile(r"(\d{1,3}(?:[,.' \u2019]\d{3}){3,})([.,]0{1,2})?")
_WRAPPED = re.compile(r"(?:[A-Za-z_][\w.]*\(|[\[(]|'|=\")+([-+.\deE]+)[\])\"', ]*")
_LIST = re.compile(r"(?:[A-Za-z_][\w.]*\()?\[(.*)\](?:[^\[\]]*\))?", re.DOTALL)
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|[\w.]*\((?:[^()]|\([^()]*\))*\)|\{[^{}]*\}|[^\s,;\[\]]+""")
_MAX_VALUES = 20_000
_EXACT_DIGITS = 12
"""With this many digits left, rounded ids still tell tasks apart."""


class Labels:
    """The labels of all of a job's logs. They are opaque text, except for whole numbers.

    Attributes:
        has_ids: whether one of metabench's ids was among them.
    """

    def __init__(self, reference: Reference | None) -> None:
        self.has_ids = False
        self._reference = reference
        self._families = set(family_names())
        self._types: set[type] = set()
        self._spellings: dict[Name, str] = {}
        self._scopes: dict[tuple[str, str], str] = {}
        self._label_in: dict[tuple[str, str], str] = {}
        self._repeating: set[str] = set()
        self._grouping: set[str] = set()
        self._only_label: dict[str, Name | None] = {}

    def listed(self, text: str, plural: bool, source: Source) -> list[str]:
        """The labels of a cell, which may hold a whole meta-batch."""
        items, chosen = read_list(text), source.reading.labels
        separated = r".*([,;|]|\d \d).*" if plural else r"[\d\s,;|()]+"
        loose = items is None and re.fullmatch(separated, text)
        if loose and not isinstance(self.read(text, source), int):
            items = read_list(f"[{text.strip('(){}').replace('|', ',')}]")
        if items is None or chosen == "exact":
            return [text]
        # A list may also be one label, such as a cell of a grid or a one-hot vector.
        binary = len(items) > 2 and {item.partition(".")[0] for item in items} == {"0", "1"}
        bracketed = not loose or text[0] in "({"
        surely = bracketed if plural else source.typed and not (loose or binary)
        if chosen or surely or len(items) < 2 or is_id(as_name(items[0]), self._reference):
            return items
        ways = [{"labels": "exact"}, {"labels": "normalized"}]
        cause = f"has {text[:60]!r}, which may be a list"
        source.add_ambiguity("lists", cause, *(reversed(ways) if plural else ways))
        return items if plural else [text]

    def read(self, text: str, source: Source) -> Name | None:
        """A cell's label. `7.0` and `tensor(7)` are `7`, unless labels are to be exact."""
        tidy = " ".join(unicodedata.normalize("NFC", text).split())
        exact = source.reading.labels == "exact"
        if tidy.lower() in (EMPTY if exact else MISSING):
            if tidy.lower() not in EMPTY and int not in self._types:
                _add_spelling_ambiguity(source, f"has {tidy!r}, which may be a label")
            return None
        if re.fullmatch(r"#+|#[A-Z/0]+[!?]", tidy):
            raise CellError(f"{tidy!r} is a spreadsheet's error, not an id")
        number = _whole_number(tidy, self._reference) if len(tidy) < 200 else None
        if number is not None and (not exact or is_id(number, self._reference)):
            return number
        return as_name(text.strip() if exact else tidy)

    def prefix(
        self, label: Name, text: str, row: Mapping[int, str], layout: ColumnRoles, source: Source
    ) -> str:
        """What goes before a label to name its task, such as its family."""
        roles, task, text = layout.roles, layout.named("task")[0], text.strip()
        if not source.reading.task_column and isinstance(label, str):
            self._check_summary(text, task)
        self._types.add(type(label))
        if is_id(label, self._reference):
            self.has_ids = True
            return ""
        if (first := self._spellings.setdefault(label, text)) != text:
            _add_spelling_ambiguity(source, f"has the label {text[:60]!r}, after {first[:60]!r}")
        scopes = {c: row[c].strip() for c in roles["possible group"] if row[c].strip()}
        families = [column for column, name in scopes.items() if self.names_family(name)]
        family = "".join(f"{row[column].strip()}/" for column in (*roles["family"], *families))
        prefix = family + "".join(f"{row[c].strip()}/" for c in roles["group"] if c not in families)
        if self._only_label.setdefault(family, label) != label:
            self._only_label[family] = None
        for column, value in () if source.reading.task_column else scopes.items():
            if self._may_number(layout.short[column], value, f"{prefix}{label}"):
                name = layout.names[column]
                cause = f"has labels that come again with another {name!r}"
                apart = {"task_column": (name, task)}
                source.add_ambiguity(
                    f"scope {layout.short[column]}", cause, {"task_column": task}, apart
                )
        return prefix

    def check_index(self, column: str, has_goals: bool, source: Source) -> None:
        """If each family has one label of its own, the labels may number families and not tasks."""
        labels = [label for family, label in self._only_label.items() if family]
        cause = f"may have families, and not tasks, in its column {column!r}"
        numbered = labels == [0] or (None not in labels and len(set(labels)) == len(labels) > 1)
        if has_goals and (numbered or isinstance(self._only_label.get(""), str)):
            source.add_ambiguity("index", cause, {"task_column": column}, {"ignore_column": column})
        elif numbered:
            raise FormatError(
                f"{source.path} numbers families in its column {column!r}, which then says nothing "
                "about tasks. Name the column of tasks with --task-column, or that of goals with "
                "--goal-column. If each family has only one task, name this one."
            )

    def _may_number(self, column: str, value: str, label: str) -> bool:
        """Whether each value of a column may have tasks of its own, numbered from the start."""
        if self._scopes.setdefault((label, column), value) != value:
            self._repeating.add(column)
        # An episode's seed or key comes with one label, and numbers nothing.
        if not column.startswith(("seed", "run", "parent")) or (
            len(self._label_in) < _MAX_VALUES
            and self._label_in.setdefault((column, value), label) != label
        ):
            self._grouping.add(column)
        is_slot = column in ENVIRONMENT and value.isdigit()
        return column in self._repeating and column in self._grouping and not is_slot

    def names_family(self, text: str) -> bool:
        """Whether a cell holds a name such as `reach-v3`."""
        return bool(_VERSIONED.fullmatch(text)) or versioned(text) in self._families

    def _check_summary(self, text: str, column: str) -> None:
        if text in SUMMARIES or (self._types == {int} and " " in text):
            count, leave_out = {"task_column": column}, {"where": f"{column}!={text}"}
            raise CellError(
                f"{text[:60]!r} seems to be a total or a comment, and would count as a task. Leave it "
                f"out with {flags(leave_out)}, or count it with {flags(count)}"
            )


def read_list(text: str) -> list[str] | None:
    """The items of a printed list, array or tensor, however it nests; None for any other text."""
    if not (listed := _LIST.fullmatch(text.strip())):
        return None
    items = _ITEM.findall(listed[1])
    if "..." in items:
        raise CellError(f"the list {text[:60]!r} was printed in part. Log it with .tolist()")
    return [item[1:-1] if item[0] in "'\"" else item for item in items]


def _add_spelling_ambiguity(source: Source, cause: str) -> None:
    if not source.reading.labels:
        source.add_ambiguity("labels", cause, {"labels": "normalized"}, {"labels": "exact"})


def _whole_number(text: str, reference: Reference | None) -> int | None:
    digits = text
    if wrapped := _WRAPPED.fullmatch(KEYWORD.sub("", text)):
        digits = wrapped[1]
    elif grouped := _GROUPED.fullmatch(text):
        digits = re.sub(r"\D", "", grouped[1])
    digits = digits.replace(",", ".")
    # Labels such as 007 and the hexadecimal 12e3 are not numbers.
    if not NUMBER.fullmatch(digits) or re.fullmatch(r"\d+[eE]\d+|0\d{1,9}", digits):
        return None
    if (value := Decimal(digits)) != value.to_integral_value():
        return None
    number, shown = int(value), len(value.as_tuple().digits)
    cut = max(shown, 6) <= value.adjusted() and (reference or shown < _EXACT_DIGITS)
    # A real hash passes for a rounded one about once in a million.
    as_float32 = 2**44 <= number < 2**64 and int(np.float32(number)) == number
    rounded = is_id(number, None) and (number % 10**8 == 0 or as_float32)
    if (cut or rounded) and not (reference and reference.knows(number)):
        raise CellError(
            f"the id {text} has lost its last digits, as happens in a spreadsheet or a float32. "
            "Use the original log, or store ids as text"
        )
    return number
