"""Calls on one Sampler, from any thread or in the background, one after another, and their tasks."""

from __future__ import annotations

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from metabench._util.arrays import Ints
from metabench._util.resources import CLOSE_GRACE, FORKED_WHILE_BUSY, after_fork
from metabench.errors import WorkerError
from metabench.tasks.meta_batches import TaskStream


class CallQueue:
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
        after_fork(self, CallQueue._drop_other_threads)

    @contextlib.contextmanager
    def turn(self, draws: bool = False) -> Iterator[Future[None]]:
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


class TaskScheduler:
    """Gives each claim a meta-batch from `stream`, as if those that fail had not been made.

    A claim is the future of a call that draws its tasks, or None for a meta-batch handed out at once.
    """

    def __init__(self, stream: TaskStream) -> None:
        self._stream = stream
        self._claims: list[Future[Any] | None] = []
        self._settled = 0
        """How many of the stream's meta-batches went to claims that are no longer listed."""
        self._make_lock()
        after_fork(self, TaskScheduler._make_lock)

    def claim(self, call: Future[Any]) -> None:
        with self._lock:
            self._claims.append(call)

    def restart(self, stream: TaskStream) -> None:
        with self._lock:
            self._settle()
            self._stream, self._settled = stream, 0

    def positions(self, claim: Future[Any] | None) -> Ints:
        """The positions of `claim`, supposing that the unfinished claims before it succeed."""
        with self._lock:
            self._settle()
            before = self._claims.index(claim) if claim else len(self._claims)
            positions = self._stream.batch(self._settled + before)
            if claim is None:
                self._claims.append(None)
            return positions

    def state_dict(self) -> dict[str, Any]:
        """The stream's state before the first unfinished claim."""
        with self._lock:
            self._settle()
            return self._stream.state_dict(self._settled)

    def _settle(self) -> None:
        """Forget the claims that failed, and count those before the first unfinished one."""
        settled, unsettled = self._settled, list[Future[Any] | None]()
        for claim in self._claims:
            done = claim is None or claim.done()
            if claim and done and (claim.cancelled() or claim.exception() is not None):
                continue
            if unsettled or not done:
                unsettled.append(claim)
            else:
                settled += 1
        self._settled, self._claims = settled, unsettled
        self._stream.forget(settled)

    def _make_lock(self) -> None:
        self._lock = threading.RLock()
