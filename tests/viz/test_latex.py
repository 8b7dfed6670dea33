"""Tables really compile, and their PDF shows what they were given."""

# ruff: noqa: RUF001
import os
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

from metabench.viz.latex import latex

DOCUMENT = r"""\documentclass{article}
\usepackage[paperwidth=60cm,paperheight=60cm]{geometry}
\usepackage{booktabs}
\begin{document}\input{%s}\end{document}"""


def compiled(table):
    """The text of the PDF that pdfLaTeX makes of the file `table`, on one line."""
    for program in ("pdflatex", "pdftotext"):
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    Path("page.tex").write_text(DOCUMENT % table)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "page"]
    done = subprocess.run(command, capture_output=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-1000:]
    text = subprocess.check_output(["pdftotext", "-layout", "page.pdf", "-"], encoding="utf-8")
    return unicodedata.normalize("NFKC", " ".join(text.split()))


def test_greek_letters_accents_and_signs_are_printed():
    labels = [
        "α=0.1 β γ λ μ Σ Ω",
        "RL² µ ≤ 3×10",
        "größer café",
        r"100% #1 & \input{x}",
        "[1]",
        "押す",
    ]
    Path("t.tex").write_text(latex(["run"], [[each] for each in labels], ["ε is small"]), "utf-8")
    text = compiled("t.tex").replace(" ", "")
    for shown in ("α=0.1βγλμΣΩ", "RL2μ≤3×10", "größercafé", r"100%#1&\input{x}", "[1]", "εissmall"):
        assert shown in text
    assert "(U+62BC)(U+3059)" in text


def test_no_character_stops_pdflatex():
    every = [chr(code) for code in range(sys.maxunicode + 1)]
    sample = every[:0x600] + every[0x1E00:0x2300] + every[0x2300::499]
    rows = [["".join(sample[at : at + 40])] for at in range(0, len(sample), 40)]
    Path("t.tex").write_text(latex(["text"], rows, [rows[0][0]], [rows[0][0]]), "utf-8")
    assert "ABCDEFG" in compiled("t.tex")


def test_notes_are_shown_and_comments_are_not():
    Path("t.tex").write_text(latex(["a"], [["1"]], ["one\n\\bye"], ["two\n\\bye ^^Mthree"]))
    assert compiled("t.tex") == r"a 1 one\n\bye 1"
