"""Progress bars, on a terminal and in a notebook."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_REDRAW_PERIOD = 0.2  # s


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Iterate, with a progress bar if a terminal or a notebook is watching.

    Args:
        total: how many items there are, where they have no length.
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_jupyter:
        return _in_notebook(items, description, total)
    if not sys.stderr.isatty():
        return iter(items)
    return iter(progress.track(items, description, total, console=console, transient=True))


def _in_notebook(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    """Rich needs ipywidgets to redraw its bar here, while a display that is updated needs nothing."""
    from rich.progress import Progress

    bar, drawn = Progress(auto_refresh=False), time.monotonic()
    task = bar.add_task(description, total=total)
    handle = sys.modules["IPython"].display.display(bar, display_id=True)
    try:
        for item in bar.track(items, total, task_id=task):
            if time.monotonic() - drawn >= _REDRAW_PERIOD:
                handle.update(bar)
                drawn = time.monotonic()
            yield item
    finally:
        handle.update(bar)
