"""Goals, from the text that programs and spreadsheets print for vectors."""

from __future__ import annotations

import itertools
import math
import re

from metabench.verification.logs.readings import CellError, Source
from metabench.verification.reference import Reference

Vector = tuple[float, ...]
EMPTY = frozenset(["", "nan", "<na>", "#n/a", "[]", "\\n"])
MISSING = EMPTY | {"none", "null", "na", "n/a", "-"}
"""The added words could also be labels."""
NUMBER = re.compile(r"[+-]?(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][+-]?\d{1,3})?", re.ASCII)
KEYWORD = re.compile(r"\b[a-z_]+=('[^']*'|<[^>]*>|\([^)]*\)|[\w.]+)")
_CALL_OR_KEY = re.compile(r"\b[A-Za-z_][\w.]{0,40}(?=\()|['\"]\w+['\"]\s*:")
_SCALAR_OR_QUOTE = re.compile(r"""\(\s*([^\s,;()\[\]]+)[\s,]*\)|['"]""")  # As in float32(0.5).
_INNERMOST = re.compile(r"[\[({]([^\[\](){}]*)[\])}]")


def goals_in_columns(texts: list[str], source: Source) -> list[Vector]:
    """Each slot's goal, from a cell for each coordinate."""
    coordinates = [sum(read_vectors(text), ()) or (math.nan,) for text in texts]
    if len(set(map(len, coordinates))) > 1 or source.reading.goal_size not in (None, len(texts)):
        raise CellError(f"the goal {texts!r:.80} does not have one number in each column")
    return list(zip(*coordinates, strict=True))


def goals_in_cell(
    text: str, tasks: int, several: bool, source: Source, reference: Reference | None
) -> list[Vector]:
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
        source.doubt("size", f"has {text[:60]!r}, where the size of a goal is unclear", *sizes)
    return readings[0]


def read_vectors(cell: str, decimal_comma: bool = True) -> list[Vector]:
    """The numbers of each innermost list of a cell, with NaN for one that is missing."""
    if NUMBER.fullmatch(cell):
        return [(_number(cell, cell),)]
    if unclosed(cell):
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


def unclosed(text: str) -> int:
    """How many more brackets `text` opens than it closes."""
    return sum(map(text.count, "[({")) - sum(map(text.count, "])}"))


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
