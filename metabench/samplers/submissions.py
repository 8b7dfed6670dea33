"""Collects that run in the background, one after another."""

from __future__ import annotations

import atexit
import collections
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future

from metabench.rollouts.rollouts import Rollouts

_GRACE_SECONDS = 2.0


class Submissions:
    """A queue of work, with a thread that lives while the queue holds any.

    A `ThreadPoolExecutor` would not do: at exit, even after Ctrl-C, it runs its whole queue.

    Args:
        interrupt: makes the running work give up soon.
    """

    def __init__(self, interrupt: Callable[[], None]) -> None:
        self._interrupt = interrupt
        self._waiting: collections.deque[tuple[Future[Rollouts], Callable[[], Rollouts]]] = (
            collections.deque()
        )
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._cancelled = False

    def add(self, work: Callable[[], Rollouts]) -> Future[Rollouts]:
        future: Future[Rollouts] = Future()
        with self._changed:
            self._waiting.append((future, work))
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="metabench-submit", daemon=True)
                thread.start()
                self._thread = thread
                atexit.register(self.cancel)
        return future

    def finish(self, timeout: float | None = None) -> None:
        """Wait for all work so far. A future's callback, which runs between two pieces, need not."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._thread in (None, threading.current_thread()), timeout
            )

    def cancel(self) -> None:
        """Drop the waiting work, and give the running work a moment to stop."""
        self._cancelled = True
        with self._changed:
            dropped = [future for future, _ in self._waiting]
        for future in dropped:
            future.cancel()
        self._interrupt()
        self.finish(_GRACE_SECONDS)

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    atexit.unregister(self.cancel)
                    self._thread = None
                    self._changed.notify_all()
                    return
                future, work = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                self._run(future, work)

    def _run(self, future: Future[Rollouts], work: Callable[[], Rollouts]) -> None:
        try:
            rollouts = work()
        except BaseException as error:
            closed = CancelledError("the Sampler was closed during this collect")
            future.set_exception(closed if self._cancelled else error)
        else:
            future.set_result(rollouts)
