"""Calls on one Sampler, from any thread or in the background, one after another."""

from __future__ import annotations

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from metabench._util.resources import CLOSE_GRACE, FORKED_WHILE_BUSY, after_fork
from metabench.errors import WorkerError


class Turns:
    """A queue of calls. Submissions share a thread, which lives while there are any.

    A plain lock would starve a thread beside one that collects in a loop, and a
    `ThreadPoolExecutor` runs its whole queue at exit, even after Ctrl-C.

    Args:
        interrupt: makes the running work give up soon.
        claim: is given the future of each call that `draws` its tasks, in the order of the queue.
    """

    def __init__(self, interrupt: Callable[[], None], claim: Callable[[Future[Any]], None]) -> None:
        self._interrupt, self._claim = interrupt, claim
        self._queue: dict[object, threading.Thread] = {}
        """Each call and the thread that runs it, in order. The first has the turn."""
        self._submitted: dict[Future[Any], Callable[[Future[Any]], Any]] = {}
        self._server: threading.Thread | None = None
        self._changed = threading.Condition()
        self._forked_while_busy = False
        after_fork(self, Turns._drop_other_threads)

    @contextlib.contextmanager
    def take(self, draws: bool = False) -> Iterator[Future[None]]:
        """Wait for all earlier calls, unless this thread has the turn, as in a future's callback.

        The future that it gives succeeds unless the block raises.
        """
        self.check_usable()
        call: Future[None] = Future()
        try:
            with self._changed:
                self._queue[call] = threading.current_thread()
                if draws:
                    self._claim(call)
                self._changed.wait_for(self._is_my_turn)
            yield call
            call.set_result(None)
        finally:
            call.cancel()
            self._leave(call)

    def submit(self, work: Callable[[Future[Any]], Any], draws: bool = False) -> Future[Any]:
        """Run `work`, which is given its own future, in the background after all earlier calls."""
        future: Future[Any] = Future()
        with self._changed:
            if self._server is None:
                thread = threading.Thread(target=self._serve, name="metabench-submit", daemon=True)
                thread.start()
                self._server = thread
                atexit.register(self.cancel)
            self._queue[work], self._submitted[future] = self._server, work
            if draws:
                self._claim(future)
        return future

    def cancel(self) -> None:
        """Drop the waiting submissions, and give the running call a moment to stop."""
        self._interrupt()
        for future in list(self._submitted):
            future.cancel()
        with self._changed:
            self._changed.wait_for(self._is_my_turn, CLOSE_GRACE)

    def check_usable(self) -> None:
        if self._forked_while_busy:
            raise WorkerError(FORKED_WHILE_BUSY)

    def _is_my_turn(self) -> bool:
        return next(iter(self._queue.values()), None) in (None, threading.current_thread())

    def _leave(self, call: object) -> None:
        with self._changed:
            self._queue.pop(call, None)
            self._changed.notify_all()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._submitted:
                    atexit.unregister(self.cancel)
                    self._server = None
                    return
                self._changed.wait_for(self._is_my_turn)
                future, work = next(iter(self._submitted.items()))
            settle: Callable[[Any], None] | None = None
            if future.set_running_or_notify_cancel():
                try:
                    outcome, settle = work(future), future.set_result
                except BaseException as error:
                    outcome, settle = error, future.set_exception
            del self._submitted[future]  # First, since whoever waits for it may fork at once.
            if settle:
                settle(outcome)
            self._leave(work)

    def _drop_other_threads(self) -> None:
        callers = {thread for call, thread in self._queue.items() if isinstance(call, Future)}
        if self._submitted or callers - {threading.current_thread()}:
            self._forked_while_busy = True
        for future in self._submitted:
            Future.__init__(future)  # Its callbacks are the parent's, and its lock may be held.
            future.set_exception(WorkerError(FORKED_WHILE_BUSY))
        self._queue, self._submitted, self._server = {}, {}, None
        self._changed = threading.Condition()
