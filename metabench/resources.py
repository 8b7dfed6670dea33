"""How many CPUs and how much memory this process may use, containers' limits included."""

from __future__ import annotations

import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """The CPUs that this process can keep busy."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if len(quota := _cgroup_numbers("cpu.max")) == 2:
        cpus = min(cpus, quota[0] // quota[1])
    return max(cpus, 1)


def usable_memory() -> int:
    """The bytes that this process could still allocate."""
    import psutil

    return min([int(psutil.virtual_memory().available), *_cgroup_numbers("memory.max")])


def _cgroup_numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # No such file, or "max": there is no limit.
        return []
