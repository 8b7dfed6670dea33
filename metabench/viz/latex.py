"""A table for pdfLaTeX, XeLaTeX or LuaLaTeX, in which every cell and note stays text."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from metabench._util.text import printable

_LOWER_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega"
)
_UPPER_GREEK = (
    "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P Sigma T Upsilon Phi X Psi Omega"
)
_SIGNS = "times cdot pm div leq geq neq approx infty rightarrow leftarrow ell nabla partial in"
_MATH = {
    **dict(zip("αβγδεζηθικλμνξοπρςστυφχψω", _LOWER_GREEK.split(), strict=True)),
    **dict(zip("ΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", _UPPER_GREEK.split(), strict=True)),
    **dict(zip("×·±÷≤≥≠≈∞→←ℓ∇∂∈", _SIGNS.split(), strict=True)),  # noqa: RUF001
}
_TEXT = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\N{MINUS SIGN}": "$-$",
}
_KNOWN = "ßæÆœŒøØłŁı–—‘’“”°"  # noqa: RUF001
"""LaTeX reads these from UTF-8, and has them in its default fonts."""
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307", "`'^~=u.", strict=True))
_ACCENTS |= dict(zip("\u0308\u030a\u030b\u030c\u0323\u0327", '"rHvdc', strict=True))
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


def latex(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    notes: Sequence[str],
    comments: Sequence[str] = (),
) -> str:
    """A `tabular` for the package booktabs, which ends with the notes in small print."""
    # Tabulate's booktabs format escapes too little ("[", "*", "|", "--"), and would escape ours.
    head, *body = (" & ".join(map(_escape, row)) + r" \\" for row in (header, *rows))
    letters = sum(max(map(len, column)) + 2 for column in zip(header, *rows, strict=True))
    small_print = [
        rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {_escape(line)}}} \\"
        for line in textwrap.wrap(" ".join(map(printable, notes)), max(letters, 60))
    ]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {printable(comment).replace('^^', '^ ^')}" for comment in comments),
        rf"\begin{{tabular}}{{{'l' * len(header)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule", *small_print),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    characters = unicodedata.normalize("NFC", printable(text))
    escaped = re.sub("-(?=-)", "-{}", "".join(map(_character, characters)))
    # At the start of a row these would be read as arguments of the line break before it.
    return f"{{}}{escaped}" if escaped.lstrip().startswith(("[", "*")) else escaped


def _character(character: str) -> str:
    if character in _TEXT:
        return _TEXT[character]
    if character.isascii() or character in _KNOWN:
        return character
    if name := _MATH.get(character):
        return f"$\\{name}$" if len(name) > 1 else name  # The others look like Latin letters.
    parts = unicodedata.normalize("NFKD", character)
    if parts[0].isalpha() and parts[1:] and all(mark in _ACCENTS for mark in parts[1:]):
        letter = _character(parts[0])
        for mark in parts[1:]:
            letter = f"\\{_ACCENTS[mark]}{{{letter}}}"
        return letter
    if all(part.isascii() or part in _MATH or part in _TEXT for part in parts):  # Such as ² or µ.
        script = _SCRIPTS.get(unicodedata.decomposition(character).split()[0], "")
        return f"{script}{{{''.join(map(_character, parts))}}}"
    # pdfLaTeX stops at a character that it has no font for. The other engines define \Umathcode.
    return rf"\ifdefined\Umathcode {character}\else (U+{ord(character):04X})\fi{{}}"
