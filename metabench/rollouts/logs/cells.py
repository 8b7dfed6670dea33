"""Reading task ids and goals from the text that programs and spreadsheets print for them."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from metabench.draws.keyed import ID_BITS
from metabench.rollouts.goals import Goal
from metabench.rollouts.ledger import Name

_MISSING = frozenset(["", "nan", "none", "null", "na", "n/a", "<na>", "#n/a", "-", "[]", "\\n"])
_NUMBER = re.compile(r"[+-]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][+-]?\d{1,3})?", re.ASCII)
_KEYWORD = re.compile(r",?\s*\b[a-z_]+=('[^']*'|<[^>]*>|\([^)]*\)|[\w.]+)")
_CALL_OR_KEY = re.compile(r"\b[A-Za-z_][\w.]*(?=\()|['\"]\w+['\"]\s*:")
_BRACKETS = str.maketrans("[](){}'\"", " " * 8)
_GROUPED = re.compile(r"\d{1,3}([,.' \u2019]\d{3}){2,}([.,]0{1,2})?")
_WRAPPED = re.compile(r"(?:[A-Za-z_][\w.]*\(|[\[(]|'|=\")+([-+.\deE]+)[\])\"']*")
_SPREADSHEET_ERROR = re.compile(r"#+|#[A-Z/0]+[!?]")
_EXACT_DIGITS = 12
"""With this many digits left, rounded ids still tell tasks apart."""


class CellError(ValueError):
    """A cell cannot be read. The reader adds where it stands."""


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or says that it is."""
    return text.strip().lower() in _MISSING


def is_true(text: str) -> bool:
    """Whether a cell holds a true flag."""
    return text.strip().lower() in ("true", "1", "1.0", "1,0", "t", "yes", "y", "wahr", "vrai")


def read_id(text: str, known: Callable[[int], bool] | None) -> Name | None:
    """An int for what may be a metabench id, and text for any other label.

    Args:
        text: the cell.
        known: says whether an id is the benchmark's, if there is one to compare with.
    """
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    if is_missing(text):
        return None
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise CellError(f"{text!r} is a spreadsheet's error, not an id")
    digits = text
    if wrapped := _WRAPPED.fullmatch(_KEYWORD.sub("", text)):
        digits = wrapped[1]
    elif grouped := _GROUPED.fullmatch(text):
        digits = re.sub(r"\D", "", text.removesuffix(grouped[2] or ""))
    digits = digits.replace(",", ".")
    # Hexadecimal labels such as 12e3 are not numbers.
    if not _NUMBER.fullmatch(digits) or re.fullmatch(r"\d+[eE]\d+", digits):
        return text
    value = Decimal(digits)
    if value != value.to_integral_value():
        return f"{value.normalize():f}"
    number = int(value)
    if known and known(number):
        return number
    hashed = 2**32 <= number < 2**ID_BITS
    shown = len(value.as_tuple().digits)
    cut = abs(number) >= 10**6 and shown <= value.adjusted() and (known or shown < _EXACT_DIGITS)
    # A real hash passes for one of these about once in a million.
    rounded = hashed and (
        number % 10**8 == 0 or (number >= 2**44 and int(np.float32(number)) == number)
    )
    if cut or rounded:
        raise CellError(
            f"the id {text} has lost its last digits, as happens in a spreadsheet or a float32. "
            "Use the original log, or store ids as text"
        )
    return number if hashed else str(number)


def read_numbers(cells: Sequence[str]) -> list[Decimal] | None:
    """A goal's coordinates as printed, from one cell for all or one for each."""
    if all(map(is_missing, cells)):
        return None
    if any(map(is_missing, cells)):
        raise CellError(f"the goal {list(cells)} lacks a coordinate")
    parts = [_tokens(cell) for cell in cells]
    tokens = [token for part in parts for token in part]
    if all(map(is_missing, tokens)):
        return None
    for cell, part in zip(cells, parts, strict=True):
        if "..." in part:
            raise CellError(f"the goal {cell[:60]!r} was printed in part. Log it with .tolist()")
        if not all(_NUMBER.fullmatch(token) and math.isfinite(float(token)) for token in part):
            raise CellError(
                f"the goal {cell[:60]!r} is not made of finite numbers. If the column holds "
                "labels, name it with --task-column"
            )
        if len(cells) > 1 and len(part) != 1:
            raise CellError(f"the coordinate {cell[:60]!r} is not one number")
    return [Decimal(token) for token in tokens]


def unclosed(text: str) -> int:
    """How many more brackets `text` opens than it closes."""
    return sum(map(text.count, "[({")) - sum(map(text.count, "])}"))


def _tokens(cell: str) -> list[str]:
    if unclosed(cell):
        raise CellError(f"the goal {cell[:60]!r} is cut off: its brackets do not match")
    if re.fullmatch(r"\(\d+([.,]\d+)?\)", cell.strip()):
        raise CellError(f"{cell!r} may be a spreadsheet's negative number. Write it with its sign")
    text = _CALL_OR_KEY.sub(" ", _KEYWORD.sub("", cell)).replace("−", "-").translate(_BRACKETS)
    tokens = [token.strip(",") for token in re.split(r"[\s;|]+", text) if token.strip(",")]
    bracketed_list = len(tokens) == 1 and cell.rstrip().endswith(("]", ")"))
    if "." not in text and not bracketed_list and all(t.count(",") <= 1 for t in tokens):
        return [token.replace(",", ".") for token in tokens]
    return [part for token in tokens for part in token.split(",")]


def decimals(numbers: Sequence[Decimal]) -> int:
    """The most digits that any of `numbers` shows after the point."""
    return max(-int(number.as_tuple().exponent) for number in numbers)


def printed_goal(numbers: Sequence[Decimal], least_decimals: int) -> Goal:
    """A goal with the slack of its printing.

    Printers drop trailing zeros, so in `0.5 0.812` the first number is as exact as the second.
    They keep either decimals or significant digits, and the slack allows for both.
    """
    finest = -decimals(numbers)
    significant = max(len(number.as_tuple().digits) for number in numbers)
    slack = []
    for number in numbers:
        last = max(finest, number.adjusted() - significant + 1) if number else finest
        slack.append(0.5 * 10.0 ** min(last, -least_decimals))
    return Goal(tuple(map(float, numbers)), tuple(slack))
