"""Slots that are spread over workers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np

from metabench.arrays import ALL, Array, Ints, Rows
from metabench.episodes.policies import PackedPolicy
from metabench.episodes.recording import Order, Recording, join
from metabench.episodes.slots import Slots, Starts
from metabench.errors import ConfigError
from metabench.families.base import View
from metabench.tasks.task_set import TaskSet
from metabench.workers import protocol
from metabench.workers.processes import Processes
from metabench.workers.supervisor import Limits, Post, Supervisor
from metabench.workers.transport import Transport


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
