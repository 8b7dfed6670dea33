"""The program that a worker process runs."""

from __future__ import annotations

import contextlib
import faulthandler
import multiprocessing.connection
import os
import signal
import sys
import threading

from metabench.runtime.workers.processes import Channel
from metabench.runtime.workers.protocol import Failed
from metabench.runtime.workers.worker import Worker


def main(pipe: int, memory: int) -> None:
    """Answer commands until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _end_with_parent()
    if sys.stderr:  # A crash in C code then shows where in Python it happened.
        faulthandler.enable()
    channel, worker = _inherited(pipe, memory), Worker()
    with contextlib.suppress(EOFError, ConnectionError), contextlib.closing(worker):
        while True:
            try:
                command = channel.receive(copy=True)
            except (EOFError, ConnectionError):
                raise
            except Exception as error:  # It holds something that cannot be imported here.
                channel.send(Failed.of(error))
                continue
            reply = worker.handle(command)
            _flush_prints()
            channel.send(reply)


def _flush_prints() -> None:
    try:  # noqa: SIM105
        sys.stdout.flush()
    except (AttributeError, OSError):  # Having nowhere to print is no reason to stop working.
        pass


def _inherited(pipe: int, memory: int) -> Channel:
    if sys.platform == "win32":
        import msvcrt

        connection = multiprocessing.connection.PipeConnection(pipe)
        return Channel(connection, msvcrt.open_osfhandle(memory, os.O_RDWR))
    for descriptor in (pipe, memory):
        os.set_inheritable(descriptor, False)
    return Channel(multiprocessing.connection.Connection(pipe), memory)


def _end_with_parent() -> None:
    """Exit when standard input closes, which it does however the parent ends."""
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":
        # The thread cannot run while stuck C code holds the GIL. SIGIO ends the process even then.
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
