"""The manual's pages and their code blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^ *```([^\n]*)\n(.*?)^ *```$", re.M | re.S)


def all_blocks(page):
    """(language, code) of each block."""
    return _BLOCK.findall(page.read_text("utf-8"))


def blocks(language, pages=PAGES):
    """The code of the blocks in one language, which is all that follows the opening fence."""
    return [code for page in pages for marked, code in all_blocks(page) if marked == language]
