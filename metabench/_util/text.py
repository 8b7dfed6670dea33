"""Wording that messages, tables and cards share."""

from __future__ import annotations


def printable(text: object) -> str:
    """`text` with its control characters spelled out, so that it stays one harmless line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in f"{text}")


def counted(count: int, one: str, many: str | None = None) -> str:
    """Such as "1 task" or "2,500 tasks"."""
    return f"{count:,} {one if count == 1 else many or f'{one}s'}"
