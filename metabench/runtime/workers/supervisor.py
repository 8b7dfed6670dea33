"""Keeping workers alive: exchanging commands with them, and replacing those that are lost."""

from __future__ import annotations

import functools
import math
import os
import time
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any

from metabench._util import arguments
from metabench.errors import WorkerError, warn
from metabench.runtime.recording import Request
from metabench.runtime.slots import Starts
from metabench.runtime.workers import protocol
from metabench.runtime.workers.protocol import Command, Failed, Link, Lost, Transport, versions

DEFAULT_TIMEOUT = 600.0  # s
DEFAULT_RESTARTS = 10
START_TIMEOUT = 120.0  # s that a worker has at least, to start and import
CRASH_LOOP = (5, 60.0)
"""A worker that is lost this often within this many seconds, with no collect finished, is given up."""

_ERROR_GRACE = 0.5  # s that other workers get to finish, after one has raised
_TASKS_NAMED = 20


@dataclass(frozen=True)
class Limits:
    """How long a worker may take over one command, and how often it may be replaced."""

    timeout: float | None = DEFAULT_TIMEOUT
    max_restarts: int = DEFAULT_RESTARTS

    def __post_init__(self) -> None:
        if self.timeout is not None:
            arguments.positive("timeout", self.timeout)
        arguments.integer("max_restarts", self.max_restarts, minimum=0)


@dataclass(eq=False)
class Handle:
    """The parent's record of a worker: a range of slots, and whichever process holds it now."""

    number: int
    build: protocol.Build
    task_ids: Sequence[int] = ()
    link: Link | None = None
    journal: list[tuple[Command, int | None]] | None = None
    """The commands, with their checksums, that bring a new worker up to date; None if unknown."""
    queue: deque[tuple[Command, int | None]] = field(default_factory=deque)
    """What the worker has yet to answer. Its first entry has been sent."""
    deadline: float = math.inf
    restarts: int = 0
    losses: list[float] = field(default_factory=list)
    given_up: str | None = None

    @functools.cached_property
    def span(self) -> slice:
        return slice(self.build.first, self.build.first + self.build.size)

    def __str__(self) -> str:
        return f"worker {self.number} (slots {self.span.start} to {self.span.stop - 1})"


class Supervisor:
    """Runs one worker for each of `builds`.

    With `replay`, a lost worker is replaced and brought up to date, so the caller never notices.
    Without, only a command that begins afresh can be repeated, and any other raises `WorkerError`.
    """

    def __init__(
        self,
        transport: Transport,
        builds: Sequence[protocol.Build],
        fingerprint: str,
        limits: Limits,
        replay: bool,
    ) -> None:
        self.workers = [Handle(number, build) for number, build in enumerate(builds)]
        self.interrupted = False
        self._transport = transport
        self._expected = protocol.Ready(fingerprint, versions())
        self._limits = limits
        self._replay = replay and limits.max_restarts > 0
        self._owner = os.getpid()
        self.close = weakref.finalize(self, _close, transport, self.workers, self._owner)
        try:
            self.exchange({worker: worker.build for worker in self.workers})
        except BaseException:
            self.close()
            raise
        for worker in self.workers:
            worker.build = replace(worker.build, snapshot=None)

    def exchange(self, commands: Mapping[Handle, Command]) -> dict[Handle, Any]:
        """Send each worker its command, and return the replies, or raise what a worker raised."""
        if os.getpid() != self._owner:
            raise WorkerError(
                f"these workers belong to process {self._owner}, and cannot be used after fork(): "
                "make the Sampler or environment in the child process"
            )
        replies: dict[Handle, Any] = {}
        try:
            for worker, command in commands.items():
                self._begin(worker, command)
            self._gather(list(commands), replies)
            return {worker: replies[worker] for worker in commands}
        except Exception:
            self._stop_if_closed()  # Another thread may have taken the workers away.
            raise
        finally:
            for worker in commands:
                if worker.queue:  # Its reply would be taken for that of a later command.
                    self._dismiss(worker)

    def note_progress(self) -> None:
        """Say that a whole collect has finished, so earlier losses were no crash loop."""
        for worker in self.workers:
            worker.losses.clear()
            worker.journal = None

    def _begin(self, worker: Handle, command: Command) -> None:
        if worker.given_up:
            raise WorkerError(worker.given_up)
        if worker.queue:  # A second Ctrl-C cut the last exchange's cleaning short.
            self._dismiss(worker)
        if worker.link is None and isinstance(command, protocol.Step | protocol.Render):
            raise WorkerError(f"{worker} is down. Call reset() to go on with a new worker.")
        resets_all = isinstance(command, Starts) and len(command.slots) == worker.build.size
        if worker.link is None or resets_all or isinstance(command, Request):
            worker.journal = []
        elif not self._replay:
            worker.journal = None
        if worker.link is None:
            self._launch(worker, command)
        else:
            worker.queue.append((command, None))
            self._send(worker)

    def _launch(self, worker: Handle, command: Command) -> None:
        self._stop_if_closed()
        before = [] if isinstance(command, protocol.Build) else [(worker.build, None)]
        worker.queue.extend([*before, *(worker.journal or ()), (command, None)])
        worker.link = self._transport.start()
        self._send(worker)

    def _send(self, worker: Handle) -> None:
        assert worker.link is not None
        command = worker.queue[0][0]
        worker.link.send(command)
        worker.deadline = time.monotonic() + self._patience(command)

    def _patience(self, command: Command) -> float:
        timeout = self._limits.timeout or math.inf
        return max(timeout, START_TIMEOUT) if isinstance(command, protocol.Build) else timeout

    def _stop_if_closed(self) -> None:
        if self.interrupted:
            raise CancelledError("the workers were closed during this call") from None

    def _gather(self, busy: list[Handle], replies: dict[Handle, Any]) -> None:
        errors: dict[int, BaseException] = {}
        now, give_up = time.monotonic(), math.inf
        while busy and now < give_up:
            self._stop_if_closed()
            left = min(give_up, *[worker.deadline for worker in busy]) - now
            ready = set(self._transport.wait([worker.link for worker in busy], max(left, 0.0)))
            now = time.monotonic()
            for worker in busy:
                answered = worker.link in ready
                if not answered and now <= worker.deadline:
                    continue
                if (error := self._attend(worker, answered, replies)) is not None:
                    errors[worker.number] = error
                    give_up = min(give_up, now + _ERROR_GRACE)
            busy = [worker for worker in busy if worker.queue and worker.number not in errors]
        if errors:
            raise errors[min(errors)]

    def _attend(
        self, worker: Handle, answered: bool, replies: dict[Handle, Any]
    ) -> BaseException | None:
        """Deal with a worker's reply or silence, and return the error to raise, if there is one."""
        assert worker.link is not None
        command, checksum = worker.queue[0]
        try:
            if not answered:
                raise Lost(_silence(command, self._patience(command)))
            reply = worker.link.receive()
        except Lost as loss:
            return self._replace(worker, str(loss))
        if isinstance(reply, Failed):
            worker.journal = None
            if not isinstance(command, protocol.Build):
                worker.queue.popleft()
            return reply.exception(str(worker))
        if mismatch := self._mismatch(worker, reply, checksum):
            return mismatch
        worker.queue.popleft()
        if worker.queue:
            self._send(worker)
            return None
        replies[worker] = reply
        if isinstance(reply, protocol.Advanced) and self._replay and worker.journal is not None:
            worker.journal.append((command, reply.checksum))
        return None

    def _mismatch(self, worker: Handle, reply: object, checksum: int | None) -> WorkerError | None:
        if isinstance(reply, protocol.Ready) and reply != self._expected:
            return WorkerError(
                f"{worker} has the task set {reply.fingerprint} and runs {reply.versions}, but this "
                f"process has {self._expected.fingerprint} and runs {self._expected.versions}. "
                "Install the same versions on every machine."
            )
        if isinstance(reply, protocol.Advanced) and checksum not in (None, reply.checksum):
            return WorkerError(
                f"{worker} was lost in mid-episode, and its environments do not replay exactly: the "
                "same tasks, seeds and actions gave other results. Rather than splice two different "
                "episodes, this collect was dropped. Call collect() again."
            )
        return None

    def _replace(self, worker: Handle, fate: str) -> WorkerError | None:
        self._stop_if_closed()
        command, journal, now = worker.queue[-1][0], worker.journal, time.monotonic()
        self._dismiss(worker)
        named = ", ".join(map(str, worker.task_ids[:_TASKS_NAMED]))
        if len(worker.task_ids) > _TASKS_NAMED:
            named += f" and {len(worker.task_ids) - _TASKS_NAMED} more"
        tasks = f", on the tasks {named}," if named else ""
        cause = f"{worker}{tasks} {fate}."
        often, seconds = CRASH_LOOP
        worker.losses = [*(when for when in worker.losses if now - when < seconds), now]
        if worker.restarts >= self._limits.max_restarts:
            worker.given_up = f"{cause} It has used up max_restarts={self._limits.max_restarts}."
            return WorkerError(worker.given_up)
        if len(worker.losses) >= often:
            return WorkerError(
                f"{cause} It was lost {len(worker.losses)} times within {seconds:g} s without "
                "finishing its work, so another restart is unlikely to help."
            )
        worker.restarts += 1
        if journal is None:
            return WorkerError(
                f"{cause} Call reset() to go on with a new worker and the same tasks."
            )
        warn(
            f"{cause} A new worker is repeating its work (restart {worker.restarts} of "
            f"{self._limits.max_restarts})."
        )
        worker.journal = journal
        self._launch(worker, command)
        return None

    def _dismiss(self, worker: Handle) -> None:
        link, worker.link, worker.journal = worker.link, None, None
        worker.queue.clear()
        if link is not None and os.getpid() == self._owner:
            link.kill()


def _silence(command: Command, seconds: float) -> str:
    if isinstance(command, protocol.Build):
        return f"did not start within {seconds:g} s"
    return f"did not answer within timeout={seconds:g} s (raise that if its work is merely slow)"


def _close(transport: Transport, workers: list[Handle], owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's workers alone.
        links = [worker.link for worker in workers if worker.link is not None]
        for worker in workers:
            worker.link, worker.given_up = None, f"{worker} has been closed"
        transport.close(links)
