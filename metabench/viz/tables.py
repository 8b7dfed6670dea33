"""Tables as Markdown, CSV and LaTeX, in which every cell stays text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from metabench._util.display import printable

# An underscore inside a word, or brackets that no "(" follows, mean nothing and are left readable.
_MARKDOWN = re.compile(r"[\\`*<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|(?<=www)\.|:(?=//)")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "×": r"$\times$",
    }
)


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """A pipe table, and a list of notes."""
    lines = [f"| {' | '.join(map(_markdown_text, row))} |" for row in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join([*lines, "", *(f"- {_markdown_text(note)}" for note in notes)]) + "\n"


def latex(header: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """A `tabular` for the package booktabs, with the notes as comments."""
    head, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in (header, *rows))
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {printable(note).replace('^^', '^ ^')}" for note in notes),
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def comma_separated(records: Sequence[Mapping[str, Any]]) -> str:
    """Records that have the same keys, with numbers at full precision and None as nothing."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(records[0])
    writer.writerows(map(_spreadsheet_cell, record.values()) for record in records)
    return text.getvalue()


def _markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def _latex_text(text: str) -> str:
    escaped = re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))
    # At the start of a row these would be read as arguments of the line break before it.
    return f"{{}}{escaped}" if escaped.lstrip().startswith(("[", "*")) else escaped


def _spreadsheet_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
