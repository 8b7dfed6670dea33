"""Keeping workers alive: exchanging commands with them, and replacing those that are lost."""

from __future__ import annotations

import collections
import functools
import math
import os
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from typing import Any

from metabench._util import arguments
from metabench.errors import WorkerError, warn
from metabench.runtime.workers import protocol
from metabench.runtime.workers.protocol import Failed, Link, Lost, Transport
from metabench.runtime.workers.worker import versions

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
class Post:
    """A range of slots, and whichever worker holds it now."""

    number: int
    build: protocol.Build
    task_ids: Sequence[int] = ()
    link: Link | None = None
    journal: list[tuple[protocol.Command, int | None]] | None = None
    """The commands, with their checksums, that bring a new worker up to date; None if unknown."""
    queue: collections.deque[tuple[protocol.Command, int | None]] = field(
        default_factory=collections.deque
    )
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
        transport: Transport[Any],
        builds: Sequence[protocol.Build],
        fingerprint: str,
        limits: Limits,
        replay: bool,
    ) -> None:
        self.posts = [Post(number, build) for number, build in enumerate(builds)]
        self.interrupted = False
        self._transport = transport
        self._expected = protocol.Ready(fingerprint, versions())
        self._limits = limits
        self._replay = replay and limits.max_restarts > 0
        self._owner = os.getpid()
        self.close = weakref.finalize(self, _close, transport, self.posts, self._owner)
        try:
            self.exchange({post: post.build for post in self.posts})
        except BaseException:
            self.close()
            raise
        for post in self.posts:
            post.build = replace(post.build, snapshot=None)

    def exchange(self, commands: Mapping[Post, protocol.Command]) -> dict[Post, Any]:
        """Send each post its command, and return the replies, or raise what a worker raised."""
        if os.getpid() != self._owner:
            raise WorkerError(
                f"these workers belong to process {self._owner}, and cannot be used after fork(): "
                "make the Sampler or environment in the child process"
            )
        replies: dict[Post, Any] = {}
        try:
            for post, command in commands.items():
                self._begin(post, command)
            self._gather(list(commands), replies)
            return {post: replies[post] for post in commands}
        except Exception:
            self._stop_if_closed()  # Another thread may have taken the workers away.
            raise
        finally:
            for post in commands:
                if post.queue:  # Its reply would be taken for that of a later command.
                    self._dismiss(post)

    def note_progress(self) -> None:
        """Say that a whole collect has finished, so earlier losses were no crash loop."""
        for post in self.posts:
            post.losses.clear()
            post.journal = None

    def _begin(self, post: Post, command: protocol.Command) -> None:
        if post.given_up:
            raise WorkerError(post.given_up)
        if post.queue:  # A second Ctrl-C cut the last exchange's cleaning short.
            self._dismiss(post)
        if post.link is None and isinstance(command, protocol.Step | protocol.Render):
            raise WorkerError(f"{post} is down. Call reset() to go on with a new worker.")
        if post.link is None or _begins_afresh(command, post):
            post.journal = []
        elif not self._replay:
            post.journal = None
        if post.link is None:
            self._launch(post, command)
        else:
            post.queue.append((command, None))
            self._send(post)

    def _launch(self, post: Post, command: protocol.Command) -> None:
        self._stop_if_closed()
        before = [] if isinstance(command, protocol.Build) else [(post.build, None)]
        post.queue.extend([*before, *(post.journal or ()), (command, None)])
        post.link = self._transport.start()
        self._send(post)

    def _send(self, post: Post) -> None:
        assert post.link is not None
        command = post.queue[0][0]
        post.link.send(command)
        post.deadline = time.monotonic() + self._patience(command)

    def _patience(self, command: protocol.Command) -> float:
        timeout = self._limits.timeout or math.inf
        return max(timeout, START_TIMEOUT) if isinstance(command, protocol.Build) else timeout

    def _stop_if_closed(self) -> None:
        if self.interrupted:
            raise CancelledError("the workers were closed during this call") from None

    def _gather(self, busy: list[Post], replies: dict[Post, Any]) -> None:
        errors: dict[int, BaseException] = {}
        now, give_up = time.monotonic(), math.inf
        while busy and now < give_up:
            self._stop_if_closed()
            left = min(give_up, *[post.deadline for post in busy]) - now
            ready = set(self._transport.wait([post.link for post in busy], max(left, 0.0)))
            now = time.monotonic()
            for post in busy:
                answered = post.link in ready
                if not answered and now <= post.deadline:
                    continue
                if (error := self._attend(post, answered, replies)) is not None:
                    errors[post.number] = error
                    give_up = min(give_up, now + _ERROR_GRACE)
            busy = [post for post in busy if post.queue and post.number not in errors]
        if errors:
            raise errors[min(errors)]

    def _attend(self, post: Post, answered: bool, replies: dict[Post, Any]) -> BaseException | None:
        """Deal with a worker's reply or silence, and return the error to raise, if there is one."""
        assert post.link is not None
        command, checksum = post.queue[0]
        try:
            if not answered:
                raise Lost(_silence(command, self._patience(command)))
            reply = post.link.receive()
        except Lost as loss:
            return self._replace(post, str(loss))
        if isinstance(reply, Failed):
            post.journal = None
            if not isinstance(command, protocol.Build):
                post.queue.popleft()
            return reply.exception(str(post))
        if mismatch := self._mismatch(post, reply, checksum):
            return mismatch
        post.queue.popleft()
        if post.queue:
            self._send(post)
            return None
        replies[post] = reply
        if isinstance(reply, protocol.Advanced) and self._replay and post.journal is not None:
            post.journal.append((command, reply.checksum))
        return None

    def _mismatch(
        self, post: Post, reply: protocol.Reply, checksum: int | None
    ) -> WorkerError | None:
        if isinstance(reply, protocol.Ready) and reply != self._expected:
            return WorkerError(
                f"{post} has the task set {reply.fingerprint} and runs {reply.versions}, but this "
                f"process has {self._expected.fingerprint} and runs {self._expected.versions}. "
                "Install the same versions on every machine."
            )
        if isinstance(reply, protocol.Advanced) and checksum not in (None, reply.checksum):
            return WorkerError(
                f"{post} was lost in mid-episode, and its environments do not replay exactly: the "
                "same tasks, seeds and actions gave other results. Rather than splice two different "
                "episodes, this collect was dropped. Call collect() again."
            )
        return None

    def _replace(self, post: Post, fate: str) -> WorkerError | None:
        self._stop_if_closed()
        command, journal, now = post.queue[-1][0], post.journal, time.monotonic()
        self._dismiss(post)
        tasks = f", on the tasks {_listed(post.task_ids)}," if post.task_ids else ""
        story = f"{post}{tasks} {fate}."
        often, seconds = CRASH_LOOP
        post.losses = [*(when for when in post.losses if now - when < seconds), now]
        if post.restarts >= self._limits.max_restarts:
            post.given_up = f"{story} It has used up max_restarts={self._limits.max_restarts}."
            return WorkerError(post.given_up)
        if len(post.losses) >= often:
            return WorkerError(
                f"{story} It was lost {len(post.losses)} times within {seconds:g} s without "
                "finishing its work, so another restart is unlikely to help."
            )
        post.restarts += 1
        if journal is None:
            return WorkerError(
                f"{story} Call reset() to go on with a new worker and the same tasks."
            )
        warn(
            f"{story} A new worker is repeating its work (restart {post.restarts} of "
            f"{self._limits.max_restarts})."
        )
        post.journal = journal
        self._launch(post, command)
        return None

    def _dismiss(self, post: Post) -> None:
        link, post.link, post.journal = post.link, None, None
        post.queue.clear()
        if link is not None and os.getpid() == self._owner:
            link.kill()


def _begins_afresh(command: protocol.Command, post: Post) -> bool:
    if isinstance(command, protocol.Reset):
        return len(command.starts.slots) == post.build.size
    return isinstance(command, protocol.Record)


def _silence(command: protocol.Command, seconds: float) -> str:
    if isinstance(command, protocol.Build):
        return f"did not start within {seconds:g} s"
    return f"did not answer within timeout={seconds:g} s (raise that if its work is merely slow)"


def _listed(task_ids: Sequence[int]) -> str:
    more = len(task_ids) - _TASKS_NAMED
    return ", ".join(map(str, task_ids[:_TASKS_NAMED])) + (f" and {more} more" if more > 0 else "")


def _close(transport: Transport[Any], posts: list[Post], owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's workers alone.
        links = [post.link for post in posts if post.link is not None]
        for post in posts:
            post.link, post.given_up = None, f"{post} has been closed"
        transport.close(links)
