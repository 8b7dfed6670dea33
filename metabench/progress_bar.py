"""One progress bar, for terminals and for notebooks."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from metabench import cards

Item = TypeVar("Item")

_REDRAW_PERIOD = 0.2  # s


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Iterate, with a progress bar if a terminal or a notebook is watching.

    Args:
        total: how many items there are, where they have no length.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    if _in_notebook():
        return _as_html(items, description, total)
    if not sys.stderr.isatty():
        return iter(items)
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    return iter(track(items, escape(description), total, console=console, transient=True))


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _as_html(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    """Rich's bar needs ipywidgets here, while a display that is updated needs nothing."""
    began = drawn = time.monotonic()
    done = 0

    def bar() -> dict[str, str]:
        count = f"{done}" if total is None else f"{done}/{total}"
        status = f"{count}, {time.monotonic() - began:.0f} s"
        extent = "" if total is None else f' value="{done}" max="{total}"'
        return {
            "text/plain": f"{cards.printable(description)} {status}",
            "text/html": f"{cards.escape(description)} <progress{extent}></progress> {status}",
        }

    handle = sys.modules["IPython"].display.display(bar(), raw=True, display_id=True)
    try:
        for item in items:
            yield item
            done += 1
            if time.monotonic() - drawn >= _REDRAW_PERIOD:
                handle.update(bar(), raw=True)
                drawn = time.monotonic()
    finally:
        handle.update(bar(), raw=True)
