"""Deciding where slots run, and spreading them over workers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np

from metabench._util import arguments
from metabench._util.arrays import ALL, Array, Ints, Rows
from metabench._util.resources import check_fits, usable_cpus
from metabench.errors import ConfigError
from metabench.runtime.policies import PackedPolicy
from metabench.runtime.recording import Order, Recording, join
from metabench.runtime.slots import LocalSlots, Slots, Starts
from metabench.runtime.workers import protocol
from metabench.runtime.workers.processes import Processes
from metabench.runtime.workers.protocol import Transport
from metabench.runtime.workers.supervisor import Limits, Post, Supervisor
from metabench.tasks.family import View, dtype_of
from metabench.tasks.task_set import TaskSet


class WorkerPool(Slots):
    """Gives each worker a consecutive range of slots, made of whole groups of `group` slots."""

    def __init__(
        self,
        tasks: TaskSet,
        size: int,
        parameters: tuple[str, ...],
        transport: Transport[Any],
        *,
        workers: int,
        group: int,
        limits: Limits,
        replay: bool,
    ) -> None:
        try:
            super().__init__(tasks, size, parameters)
            shipped = _shipped(tasks)
        except BaseException:
            transport.close([])
            raise
        edges = [size // group * number // workers * group for number in range(workers + 1)]
        builds = [
            protocol.Build(shipped, end - first, first, parameters, transport.threads, replay)
            for first, end in itertools.pairwise(edges)
        ]
        self._terms = (tasks.fingerprint, limits, replay)
        self.supervisor = Supervisor(transport, builds, *self._terms)

    def reset(self, starts: Starts) -> None:
        commands: dict[Post, protocol.Command] = {}
        for post, rows, within in self._split(starts.slots):
            assert not isinstance(rows, slice)
            indices = starts.task_indices[within]
            commands[post] = protocol.Reset(
                Starts(rows, indices, starts.keys[within], starts.varied)
            )
            held = self.frame.task_index[post.span].copy()
            held[rows] = indices
            self._note_tasks(post, held)
        self._advance(commands)

    def step(self, slots: Rows, actions: Array) -> None:
        self._advance(
            {
                post: protocol.Step.of(rows, actions[within])
                for post, rows, within in self._split(slots)
            }
        )

    def record(
        self, order: Order, policies: Sequence[PackedPolicy], keys: Sequence[int]
    ) -> Recording:
        """Have each worker run whole episodes, with the policies of its own tasks."""
        commands: dict[Post, protocol.Command] = {}
        for post in self.supervisor.posts:
            span = post.span
            own = slice(span.start // order.envs_per_task, span.stop // order.envs_per_task)
            commands[post] = protocol.Record(
                order.share(span), tuple(policies[own]), tuple(keys[own])
            )
            self._note_tasks(post, order.task_indices[span])
        return join([reply.recording for reply in self.supervisor.exchange(commands).values()])

    def render(self, slot: int, view: View) -> Array:
        post = next(post for post in self.supervisor.posts if slot < post.span.stop)
        replies = self.supervisor.exchange({post: protocol.Render(slot - post.build.first, view)})
        return np.array(replies[post].picture)

    def interrupt(self) -> None:
        super().interrupt()
        self.supervisor.interrupted = True

    def close(self) -> None:
        self.interrupt()
        self.supervisor.close()

    def _advance(self, commands: dict[Post, protocol.Command]) -> None:
        for post, reply in self.supervisor.exchange(commands).items():
            obs, packed = self.frame.obs[post.span], self.frame.packed[post.span]
            obs[:] = np.ndarray(obs.shape, obs.dtype, reply.obs)
            packed[:] = np.ndarray(packed.shape, packed.dtype, reply.packed)

    def _split(self, slots: Rows) -> Iterator[tuple[Post, Rows, slice]]:
        """Each concerned post, its own numbers for its slots, and where they stand in `slots`."""
        for post in self.supervisor.posts:
            span = post.span
            if isinstance(slots, slice):
                yield post, ALL, span
                continue
            within = slice(*np.searchsorted(slots, (span.start, span.stop)))
            if len(own := slots[within]):
                yield post, own - span.start, within

    def _note_tasks(self, post: Post, task_indices: Ints) -> None:
        post.task_ids = list(dict.fromkeys(self.tasks.ids[task_indices].tolist()))

    def __getstate__(self) -> dict[str, Any]:
        posts = self.supervisor.posts
        saved = self.supervisor.exchange({post: protocol.Save() for post in posts if post.link})
        builds = [
            replace(post.build, snapshot=saved[post].snapshot) if post in saved else post.build
            for post in posts
        ]
        return {**vars(self), "supervisor": builds}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        builds = saved["supervisor"]
        self.supervisor = Supervisor(Processes(builds[0].threads), builds, *self._terms)


def worker_pids(slots: Slots) -> list[int | None]:
    """The process id of each worker that runs `slots`; None while one is down."""
    posts = slots.supervisor.posts if isinstance(slots, WorkerPool) else []
    return [post.link.pid if post.link else None for post in posts]


def _shipped(tasks: TaskSet) -> bytes:
    try:
        data: bytes = cloudpickle.dumps(tasks)
    except Exception as error:
        raise ConfigError(
            f"the families {', '.join(tasks.families)} cannot be sent to workers, because they "
            f"cannot be pickled ({type(error).__name__}: {error})"
        ) from error
    return data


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
        from metabench.runtime.workers.ray_actors import RayActors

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
