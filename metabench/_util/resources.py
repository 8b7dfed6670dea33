"""What this process has: CPUs, memory, the packages of extras, and what a fork leaves it."""

from __future__ import annotations

import ctypes
import importlib
import os
import weakref
from collections.abc import Callable
from decimal import Decimal
from types import ModuleType
from typing import Any

from metabench.errors import ConfigError, DependencyError

CLOSE_GRACE = 2.0  # s that `close` waits for a call in another thread to stop
FORKED_WHILE_BUSY = (
    "this Sampler or environment was busy in another thread at the time of fork(), so the child "
    "process cannot use it: make a new one there"
)

_ALWAYS_FITS = 10**8  # bytes
"""About what the process itself takes, so not worth reading the limits for."""
_fork_hooks: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def usable_cpus() -> int:
    """The CPUs that this process can keep busy."""
    import proclimits

    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (quota := proclimits.get_cpu_limit()) is not None:
        cpus = min(cpus, int(quota))
    return max(cpus, 1)


def check_fits(size: int, what: str, remedy: str) -> None:
    """Refuse `size` bytes at once, where the system would grant them and later kill the process."""
    if size <= _ALWAYS_FITS:
        return
    import proclimits

    budget = proclimits.get_memory_budget()
    limits = [] if budget is None else [budget.limit]
    if hasattr(os, "sysconf"):  # Windows has none, but there the allocation itself fails.
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += {resource.getrlimit(resource.RLIMIT_AS)[0]} - {resource.RLIM_INFINITY}
    if limits and size > min(limits):
        raise ConfigError(
            f"{what} would need {Decimal(size) / 10**9:,.1f} GB, and this process may use "
            f"{min(limits) / 1e9:,.1f} GB of memory. {remedy}"
        )


def after_fork(owner: Any, hook: Callable[[Any], None]) -> None:
    """Have every forked child call `hook(owner)`, for as long as `owner` lives."""
    _fork_hooks[owner] = hook


def never_free(inherited: object) -> None:
    """Leak an object whose destructor would wait for threads that stayed in the parent."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _run_fork_hooks() -> None:
    for owner, hook in list(_fork_hooks.items()):
        hook(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_run_fork_hooks)


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise a DependencyError that names the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DependencyError(
            f"this needs {module.partition('.')[0]}, which comes with metabench[{extra}]. "
            f'Run `pip install ".[{extra}]"` in metabench\'s folder. ({error})',
            name=module,
        ) from error
