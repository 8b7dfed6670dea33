"""Showing how far a training is."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from metabench.runs.folder import VALIDATION

_LINE_PERIOD = 10.0  # s between the lines of progress, when no terminal is watching


@contextlib.contextmanager
def display(done: int, total: int) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Shows rows of metrics: as a bar on a terminal, and as occasional lines in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}"), BarColumn(), TimeRemainingColumn())
    watched, due, held_out = sys.stderr.isatty(), 0.0, ""
    with Progress(*columns, console=Console(stderr=True), disable=not watched) as bar:
        task = bar.add_task("compiling", total=total, completed=done)

        def show(row: dict[str, Any]) -> None:
            nonlocal due, held_out
            text = f"{row['steps']:,} of {total:,} steps"
            for name, label in (("mean_return", "return"), ("loss", "loss")):
                text += f", {label} {row[name]:.4g}" if name in row else ""
            if "final_success" in row:
                text += f", final_success {_format_success(row)}"
            if f"{VALIDATION}final_success" in row:
                held_out = f"; validation {_format_success(row, VALIDATION)}"
            elif f"{VALIDATION}mean_return" in row:
                held_out = f"; validation return {row[f'{VALIDATION}mean_return']:.4g}"
            text += held_out
            bar.update(task, completed=row["steps"], description=text)
            if not watched and (time.monotonic() >= due or row["steps"] >= total):
                print(text, file=sys.stderr, flush=True)
                due = time.monotonic() + _LINE_PERIOD

        yield show


def _format_success(row: dict[str, Any], prefix: str = "") -> str:
    text, floor = f"{row[f'{prefix}final_success']:.0%}", row.get(f"{prefix}floor")
    return text if floor is None else f"{text} (floor {floor:.0%})"
