"""How many CPUs and how much memory this process may use, containers' limits included."""

from __future__ import annotations

import os
from pathlib import Path

from metabench.errors import ConfigError

_CGROUP = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """The CPUs that this process can keep busy."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if len(quota := _cgroup_numbers("cpu.max")) == 2:
        cpus = min(cpus, quota[0] // quota[1])
    return max(cpus, 1)


def check_fits(size: int, what: str, remedy: str) -> None:
    """Refuse `size` bytes at once, where the system would grant them and later kill the process."""
    limits = _cgroup_numbers("memory.max")
    if hasattr(os, "sysconf"):  # Windows has none, but there the allocation itself fails.
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if limits and size > min(limits):
        raise ConfigError(
            f"{what} would need {size / 1e9:,.1f} GB, and this machine has "
            f"{min(limits) / 1e9:,.1f} GB of memory. {remedy}"
        )


def _cgroup_numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # No such file, or "max": there is no limit.
        return []
