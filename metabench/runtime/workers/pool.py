"""Deciding where slots run, and spreading them over workers."""

from __future__ import annotations

import functools
import itertools
import math
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import cloudpickle
import numpy as np

from metabench._util import arguments
from metabench._util.arrays import ALL, Array, Ints, Rows
from metabench._util.resources import check_fits, usable_cpus
from metabench.errors import ConfigError
from metabench.runtime.recording import Recording, Request, join
from metabench.runtime.slots import LocalSlots, Slots, Starts, Stepping
from metabench.runtime.workers.processes import Processes
from metabench.runtime.workers.protocol import (
    Build,
    Command,
    Fetch,
    Held,
    Infos,
    Render,
    Save,
    Step,
    Transport,
)
from metabench.runtime.workers.supervisor import Limits, Supervisor, WorkerHandle
from metabench.tasks.family import View, dtype_of
from metabench.tasks.task_set import TaskSet

BACKENDS = ("local", "ray")
MAX_ENVS, MAX_WORKERS, MAX_THREADS = 5_000_000, 10_000, 1_000_000

# About the least memory that was measured for a worker, and for a slot in each of its families.
_WORKER_BYTES, _STATE_BYTES, _OBSERVATION_COPIES = 25_000_000, 800, 8
_FETCHES = 32
"""Pictures come back from a worker in this many parts, of which one is in transit at a time."""


class WorkerPool(Slots):
    """Gives each worker, which has `threads` threads, the slots between two consecutive `edges`.

    Args:
        saved: for each worker, the state of its slots, or None to begin afresh.
    """

    def __init__(
        self,
        tasks: TaskSet,
        edges: list[int],
        stepping: Stepping,
        threads: int,
        connect: Callable[[int], Transport],
        limits: Limits,
        replay: bool,
        saved: Sequence[Mapping[str, Any] | None] = (),
    ) -> None:
        super().__init__(tasks, edges[-1], stepping)
        try:
            pickled = cloudpickle.dumps(tasks)
        except Exception as error:
            raise ConfigError(
                f"the families {', '.join(tasks.families)} cannot be sent to workers, because they "
                f"cannot be pickled ({type(error).__name__}: {error})"
            ) from error
        builds = [
            Build(pickled, end - first, first, stepping, threads, replay)
            for first, end in itertools.pairwise(edges)
        ]
        for number, state in enumerate(saved):
            if state is not None:
                builds[number] = replace(builds[number], snapshot=cloudpickle.dumps(state))
        self._edges, self._threads, self._limits = edges, threads, limits
        self.supervisor = Supervisor(connect(threads), builds, tasks.fingerprint, limits, replay)

    @property
    def worker_pids(self) -> list[int | None]:
        return [worker.link.pid if worker.link else None for worker in self.supervisor.workers]

    def reset(self, starts: Starts) -> None:
        commands = {}
        for worker, rows, within in self._split(starts.slots):
            assert not isinstance(rows, slice)
            indices = starts.task_indices[within]
            commands[worker] = Starts(rows, indices, starts.keys[within], starts.varied)
            held = self.frame.task_index[worker.span].copy()
            held[rows] = indices
            self._record_tasks(worker, held)
        self._update_frame(commands)

    def step(self, slots: Rows, actions: Array) -> None:
        shares = self._split(slots)
        self._update_frame(
            {worker: Step.of(rows, actions[within]) for worker, rows, within in shares}
        )

    def record(self, request: Request) -> Recording:
        """With a policy for each task, each worker runs whole episodes of its own tasks."""
        if isinstance(request.policy, list):
            busy = [w for w in self.supervisor.workers if w.span.start < len(request.task_indices)]
            shares = {worker: request.share(worker.span) for worker in busy}
            for worker, share in shares.items():
                self._record_tasks(worker, share.task_indices)
            replies = self.supervisor.exchange(shares)
            if isinstance(replies[busy[0]], Held):
                recording = join([reply.recording for reply in replies.values()])
                sizes = {worker: len(share.task_indices) for worker, share in shares.items()}
                recording = recording._replace(obs=self._fetch(recording.obs, sizes))
            else:
                recording = join(list(replies.values()))
        else:
            recording = request.run(self)
        self.supervisor.mark_collect_done()
        return recording

    def own_infos(self, slots: Rows) -> list[dict[str, Any]]:
        commands = {worker: Infos(rows) for worker, rows, _ in self._split(slots)}
        return [info for infos in self.supervisor.exchange(commands).values() for info in infos]

    def render(self, slot: int, view: View) -> Array:
        worker = next(worker for worker in self.supervisor.workers if slot < worker.span.stop)
        replies = self.supervisor.exchange({worker: Render(slot - worker.build.first, view)})
        return np.array(replies[worker])

    def state_dict(self) -> dict[str, Any]:
        workers = self.supervisor.workers
        saved = self.supervisor.exchange({worker: Save() for worker in workers if worker.link})
        return {
            "edges": self._edges,
            "threads": self._threads,
            "limits": asdict(self._limits),
            "frame": self.frame.state_dict(),
            "workers": [pickle.loads(saved[each]) if each in saved else None for each in workers],
        }

    def interrupt(self) -> None:
        super().interrupt()
        self.supervisor.interrupted = True

    def close(self) -> None:
        self.interrupt()
        self.supervisor.close()

    def _fetch(self, empty: Any, sizes: Mapping[WorkerHandle, int]) -> dict[str, Array]:
        """The observations that workers hold for `sizes` slots each, a few at a time."""
        total = sum(sizes.values())
        obs = {name: np.empty((total, *v.shape[1:]), v.dtype) for name, v in empty.items()}
        each = math.ceil(max(sizes.values()) / _FETCHES)
        for first in reversed(range(0, max(sizes.values()), each)):
            commands = {
                w: Fetch(first, min(first + each, n)) for w, n in sizes.items() if first < n
            }
            for worker, part in self.supervisor.exchange(commands).items():
                for name, values in part.items():
                    obs[name][worker.span][first : first + len(values)] = values
        return obs

    def _update_frame(self, commands: Mapping[WorkerHandle, Command]) -> None:
        for worker, reply in self.supervisor.exchange(commands).items():
            obs, packed = self.frame.obs[worker.span], self.frame.packed[worker.span]
            obs[:] = np.ndarray(obs.shape, obs.dtype, reply.obs)
            packed[:] = np.ndarray(packed.shape, packed.dtype, reply.packed)
            if pictures := self.pictures:
                rows, drawn = reply.pictures
                for name in pictures.names:
                    pictures.newest[name][worker.span][rows] = drawn[name]

    def _split(self, slots: Rows) -> Iterator[tuple[WorkerHandle, Rows, slice]]:
        """Each concerned worker, its own numbers for its slots, and where they stand in `slots`."""
        for worker in self.supervisor.workers:
            span = worker.span
            if isinstance(slots, slice):
                yield worker, ALL, span
                continue
            within = slice(*np.searchsorted(slots, (span.start, span.stop)))
            if len(own := slots[within]):
                yield worker, own - span.start, within

    def _record_tasks(self, worker: WorkerHandle, task_indices: Ints) -> None:
        worker.task_ids = list(dict.fromkeys(self.tasks.ids[task_indices].tolist()))


def restore_slots(tasks: TaskSet, stepping: Stepping, saved: Mapping[str, Any]) -> Slots:
    """An environment's slots from their `state_dict`, on no more threads than this machine has."""
    workers = saved.get("workers", ())
    threads = max(min(saved["threads"], usable_cpus() // max(len(workers), 1)), 1)
    if not workers:
        slots = LocalSlots(tasks, saved["size"], stepping, threads)
        slots.load_state_dict(saved)
        return slots
    limits = Limits(**saved["limits"])
    pool = WorkerPool(tasks, saved["edges"], stepping, threads, Processes, limits, False, workers)
    pool.frame.load_state_dict(saved["frame"])
    return pool


def check_placement(
    groups: int,
    group_size: int,
    workers: int,
    threads: int | None,
    backend: str,
    address: str | None,
) -> None:
    """Refuse the arguments of `open_slots` that are wrong on any machine."""
    arguments.integer("workers", workers, minimum=0, maximum=MAX_WORKERS)
    if threads is not None:
        arguments.integer("threads", threads, maximum=MAX_THREADS)
    if workers > groups:
        unit = "environments" if group_size == 1 else "tasks, whose environments stay together"
        raise ConfigError(
            f"workers={workers} is more than the {groups} {unit}: use {groups} or fewer"
        )
    if arguments.one_of("backend", backend, BACKENDS) == "ray" and not workers:
        raise ConfigError("backend='ray' needs workers=1 or more")
    if not isinstance(address, str | None) or address == "":
        raise ConfigError(f"address must be text, such as 'auto', got {address!r}")
    if address is not None and backend != "ray":
        raise ConfigError("address= names a Ray cluster, so it needs backend='ray'")


def open_slots(
    tasks: TaskSet,
    groups: int,
    group_size: int,
    stepping: Stepping,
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
    check_placement(groups, group_size, workers, threads, backend, address)
    workers, threads = int(workers), threads and int(threads)
    size, obs = groups * group_size, dtype_of(tasks.definitions[0].observation_space)
    slot_bytes = _OBSERVATION_COPIES * obs.itemsize + _STATE_BYTES * len(tasks.definitions)
    check_fits(size * slot_bytes, f"{size:,} environments", "Use fewer.")
    arguments.integer("the number of environments", size, maximum=MAX_ENVS)
    connect: Callable[[int], Transport] = Processes
    if backend == "ray":
        from metabench.runtime.workers.ray_actors import RayActors

        connect, threads = functools.partial(RayActors, workers, address), threads or 1
    else:
        threads = min(threads or usable_cpus(), usable_cpus())
        if not workers:
            return LocalSlots(tasks, size, stepping, threads)
        check_fits(workers * _WORKER_BYTES, f"workers={workers}", "Use fewer.")
    edges = [groups * number // workers * group_size for number in range(workers + 1)]
    return WorkerPool(tasks, edges, stepping, max(threads // workers, 1), connect, limits, replay)
