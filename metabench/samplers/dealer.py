"""Dealing meta-batches to calls that may yet fail."""

from __future__ import annotations

import copy
import threading
from concurrent.futures import Future
from typing import Any

from metabench.resources import after_fork
from metabench.tasks.meta_batch import TaskStream


class Dealer:
    """Gives each claim `size` positions from `stream`, as if those that fail had not been made.

    A claim is the future of a call that draws its tasks, or None for a meta-batch handed out at once.
    """

    def __init__(self, stream: TaskStream, size: int) -> None:
        self._stream = stream
        self._claims: list[Future[Any] | None] = []
        self._size = size
        self._make_lock()
        after_fork(self, Dealer._make_lock)

    def claim(self, call: Future[Any]) -> None:
        with self._lock:
            self._claims.append(call)

    def restart(self, stream: TaskStream) -> None:
        with self._lock:
            self.settle()
            self._stream = stream

    def deal(self, claim: Future[Any] | None) -> list[int]:
        """The positions of `claim`, supposing that the unfinished claims before it succeed."""
        with self._lock:
            stream = copy.deepcopy(self.settle())
            for _ in range(self._claims.index(claim) if claim else len(self._claims)):
                stream.draw(self._size)
            if claim is None:
                self._claims.append(None)
        return stream.draw(self._size)

    def settle(self) -> TaskStream:
        """Forget the claims that failed, and move the stream up to the first unfinished one."""
        with self._lock:
            stream, unsettled = copy.deepcopy(self._stream), list[Future[Any] | None]()
            for claim in self._claims:
                done = claim is None or claim.done()
                if claim and done and (claim.cancelled() or claim.exception() is not None):
                    continue
                if unsettled or not done:
                    unsettled.append(claim)
                else:
                    stream.draw(self._size)
            self._stream, self._claims = stream, unsettled
            return stream

    def _make_lock(self) -> None:
        self._lock = threading.RLock()
