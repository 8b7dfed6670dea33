"""Deciding where slots run."""

from __future__ import annotations

from typing import Any

from metabench import arguments
from metabench.episodes.local_slots import LocalSlots
from metabench.episodes.slots import Slots
from metabench.errors import ConfigError
from metabench.families.spaces import dtype_of
from metabench.resources import check_fits, usable_cpus
from metabench.tasks.task_set import TaskSet
from metabench.workers.pool import WorkerPool
from metabench.workers.processes import Processes
from metabench.workers.supervisor import Limits
from metabench.workers.transport import Transport

BACKENDS = ("local", "ray")
MAX_ENVS, MAX_WORKERS, MAX_THREADS = 5_000_000, 10_000, 1_000_000

# About the least memory that was measured for a worker, and for a slot in each of its families.
_WORKER_BYTES, _STATE_BYTES, _OBSERVATION_COPIES = 25_000_000, 800, 8


def open_slots(
    tasks: TaskSet,
    groups: int,
    group_size: int,
    parameters: tuple[str, ...],
    *,
    workers: int,
    threads: int | None,
    limits: Limits,
    replay: bool,
    backend: str = "local",
    address: str | None = None,
) -> Slots:
    """`groups × group_size` slots, here or on workers. A group is never split between workers.

    `threads` is the total over all workers, each of which has at least one.
    """
    workers = arguments.integer("workers", workers, minimum=0, maximum=MAX_WORKERS)
    if threads is not None:
        threads = arguments.integer("threads", threads, maximum=MAX_THREADS)
    size, obs = groups * group_size, dtype_of(tasks.definitions[0].observation_space)
    slot_bytes = _OBSERVATION_COPIES * obs.itemsize + _STATE_BYTES * len(tasks.definitions)
    check_fits(size * slot_bytes, f"{size:,} environments", "Use fewer.")
    arguments.integer("the number of environments", size, maximum=MAX_ENVS)
    if workers > groups:
        unit = "environments" if group_size == 1 else "tasks, whose environments stay together"
        raise ConfigError(
            f"workers={workers} is more than the {groups} {unit}: use {groups} or fewer"
        )
    transport: Transport[Any]
    if arguments.one_of("backend", backend, BACKENDS) == "ray":
        if not workers:
            raise ConfigError("backend='ray' needs workers=1 or more")
        from metabench.workers.ray_actors import RayActors

        transport = RayActors(workers, max((threads or 1) // workers, 1), address)
    elif address is not None:
        raise ConfigError("address= names a Ray cluster, so it needs backend='ray'")
    else:
        cpus = min(threads or usable_cpus(), usable_cpus())
        if not workers:
            return LocalSlots(tasks, size, parameters, cpus)
        check_fits(workers * _WORKER_BYTES, f"workers={workers}", "Use fewer.")
        transport = Processes(max(cpus // workers, 1))
    return WorkerPool(
        tasks,
        size,
        parameters,
        transport,
        workers=workers,
        group=group_size,
        limits=limits,
        replay=replay,
    )
