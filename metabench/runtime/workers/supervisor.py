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
from metabench.runtime.workers.protocol import (
    Command,
    Failed,
    Link,
    Transport,
    WorkerLost,
    versions,
)

DEFAULT_TIMEOUT = 600.0  # s
DEFAULT_RESTARTS = 10
START_TIMEOUT = 120.0  # s that a worker has at least, to start and import
CRASH_LOOP = (5, 60.0)
"""This many crashes within this many seconds, with no collect finished, are a crash loop."""

_ERROR_GRACE = 0.5  # s that other workers get to finish, after one has raised
_TASKS_NAMED = 20
_IN_MID_EPISODE = (protocol.Step, protocol.Infos, protocol.Render)
_REPLAYED = (protocol.StepResult, protocol.Held)
"""The replies to commands that leave something in the worker."""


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
class WorkerHandle:
    """The parent's handle on a worker: a range of slots, and whichever process holds it now."""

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
    crash_times: list[float] = field(default_factory=list)
    fatal_error: str | None = None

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
        self.workers = [WorkerHandle(number, build) for number, build in enumerate(builds)]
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

    def exchange(self, commands: Mapping[WorkerHandle, Command]) -> dict[WorkerHandle, Any]:
        """Send each worker its command, and return the replies, or raise what a worker raised."""
        if os.getpid() != self._owner:
            raise WorkerError(
                f"these workers belong to process {self._owner}, and cannot be used after fork(): "
                "make the Sampler or environment in the child process"
            )
        replies: dict[WorkerHandle, Any] = {}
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
                    self._kill(worker)

    def mark_collect_done(self) -> None:
        """Record that a whole collect has finished, so earlier crashes do not count as a loop."""
        for worker in self.workers:
            worker.crash_times.clear()
            worker.journal = None

    def _begin(self, worker: WorkerHandle, command: Command) -> None:
        if worker.fatal_error:
            raise WorkerError(worker.fatal_error)
        if worker.queue:  # A second Ctrl-C cut the last exchange's cleanup short.
            self._kill(worker)
        if worker.link is None and isinstance(command, _IN_MID_EPISODE):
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

    def _launch(self, worker: WorkerHandle, command: Command) -> None:
        self._stop_if_closed()
        before = [] if isinstance(command, protocol.Build) else [(worker.build, None)]
        worker.queue.extend([*before, *(worker.journal or ()), (command, None)])
        worker.link = self._transport.start()
        self._send(worker)

    def _send(self, worker: WorkerHandle) -> None:
        assert worker.link is not None
        command = worker.queue[0][0]
        worker.link.send(command)
        worker.deadline = time.monotonic() + self._timeout_for(command)

    def _timeout_for(self, command: Command) -> float:
        timeout = self._limits.timeout or math.inf
        return max(timeout, START_TIMEOUT) if isinstance(command, protocol.Build) else timeout

    def _stop_if_closed(self) -> None:
        if self.interrupted:
            raise CancelledError("the workers were closed during this call") from None

    def _gather(self, busy: list[WorkerHandle], replies: dict[WorkerHandle, Any]) -> None:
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
                if (error := self._handle_reply(worker, answered, replies)) is not None:
                    errors[worker.number] = error
                    give_up = min(give_up, now + _ERROR_GRACE)
            busy = [worker for worker in busy if worker.queue and worker.number not in errors]
        if errors:
            raise errors[min(errors)]

    def _handle_reply(
        self, worker: WorkerHandle, answered: bool, replies: dict[WorkerHandle, Any]
    ) -> BaseException | None:
        """Handle a worker's reply or timeout, and return the error to raise, if there is one."""
        assert worker.link is not None
        command, checksum = worker.queue[0]
        try:
            if not answered:
                raise WorkerLost(_describe_timeout(command, self._timeout_for(command)))
            reply = worker.link.receive()
        except WorkerLost as lost:
            return self._restart(worker, str(lost))
        if isinstance(reply, Failed):
            worker.journal = None
            if not isinstance(command, protocol.Build):
                worker.queue.popleft()
            return reply.exception(str(worker))
        if mismatch := self._find_mismatch(worker, reply, checksum):
            return mismatch
        worker.queue.popleft()
        if worker.queue:
            self._send(worker)
            return None
        replies[worker] = reply
        if isinstance(reply, _REPLAYED) and self._replay and worker.journal is not None:
            worker.journal.append((command, reply.checksum))
        return None

    def _find_mismatch(
        self, worker: WorkerHandle, reply: object, checksum: int | None
    ) -> WorkerError | None:
        if isinstance(reply, protocol.Ready) and reply != self._expected:
            return WorkerError(
                f"{worker} has the task set {reply.fingerprint} and runs {reply.versions}, but this "
                f"process has {self._expected.fingerprint} and runs {self._expected.versions}. "
                "Install the same versions on every machine."
            )
        if isinstance(reply, _REPLAYED) and checksum not in (None, reply.checksum):
            return WorkerError(
                f"{worker} was lost in mid-episode, and its environments do not replay exactly: the "
                "same tasks, seeds and actions gave other results. Rather than splice two different "
                "episodes, this collect was dropped. Call collect() again."
            )
        return None

    def _restart(self, worker: WorkerHandle, reason: str) -> WorkerError | None:
        self._stop_if_closed()
        command, journal, now = worker.queue[-1][0], worker.journal, time.monotonic()
        self._kill(worker)
        named = ", ".join(map(str, worker.task_ids[:_TASKS_NAMED]))
        if len(worker.task_ids) > _TASKS_NAMED:
            named += f" and {len(worker.task_ids) - _TASKS_NAMED} more"
        tasks = f", on the tasks {named}," if named else ""
        cause = f"{worker}{tasks} {reason}."
        max_crashes, seconds = CRASH_LOOP
        worker.crash_times = [*(when for when in worker.crash_times if now - when < seconds), now]
        if worker.restarts >= self._limits.max_restarts:
            worker.fatal_error = f"{cause} It has used up max_restarts={self._limits.max_restarts}."
            return WorkerError(worker.fatal_error)
        if len(worker.crash_times) >= max_crashes:
            return WorkerError(
                f"{cause} It was lost {len(worker.crash_times)} times within {seconds:g} s without "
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

    def _kill(self, worker: WorkerHandle) -> None:
        link, worker.link, worker.journal = worker.link, None, None
        worker.queue.clear()
        if link is not None and os.getpid() == self._owner:
            link.kill()


def _describe_timeout(command: Command, seconds: float) -> str:
    if isinstance(command, protocol.Build):
        return f"did not start within {seconds:g} s"
    return f"did not answer within timeout={seconds:g} s (raise that if its work is merely slow)"


def _close(transport: Transport, workers: list[WorkerHandle], owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's workers alone.
        links = [worker.link for worker in workers if worker.link is not None]
        for worker in workers:
            worker.link, worker.fatal_error = None, f"{worker} has been closed"
        transport.close(links)
