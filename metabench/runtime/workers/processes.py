"""Workers as processes on this machine, with messages through shared memory.

A message is pickled into an anonymous file that both have mapped, with its arrays laid out raw beside
the pickle. Only the lengths go through a pipe, so sending never blocks. Having no name, the memory
cannot outlive the processes, however they end.

Each is a fresh interpreter that runs `main`. Nothing is forked, so threads in the parent (JAX's,
PyTorch's, MuJoCo's) do no harm, and the user's script is never imported, so it needs no guard.
"""

from __future__ import annotations

import array
import contextlib
import faulthandler
import functools
import mmap
import multiprocessing.connection
import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from metabench._util.resources import after_fork
from metabench.runtime.workers import protocol
from metabench.runtime.workers.protocol import Command, Link, Reply, Transport, WorkerLost

if TYPE_CHECKING:
    from multiprocessing.connection import _ConnectionBase

_ALIGNMENT = 64  # bytes
_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; from metabench.runtime.workers.processes import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]))"
)
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_POLL_SECONDS = 0.5
_GRACE_SECONDS = 1.0
_WAIT_GROUP = 60


def _new_memory() -> int:
    """The descriptor of an empty anonymous file."""
    if hasattr(os, "memfd_create"):  # Not limited by the size of /dev/shm, unlike named memory.
        return os.memfd_create("metabench")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Channel:
    """One end. The two ends take turns, since both write to the same memory."""

    def __init__(self, pipe: _ConnectionBase[Any, Any], memory: int) -> None:
        self.pipe = pipe
        self._memory = memory
        self._view = memoryview(b"")

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickler = pickle if type(message) in (protocol.Step, protocol.StepResult) else cloudpickle
        head = pickler.dumps(message, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(head), *(buffer.raw() for buffer in buffers)]
        lengths = array.array("q", [part.nbytes for part in parts])
        for part, place in zip(parts, self._map_parts(lengths), strict=True):
            place[:] = part
        self.pipe.send_bytes(lengths)

    def read(self, header: bytes, copy: bool) -> Any:
        """The message whose lengths are in `header`. Without `copy`, its arrays last until `send`."""
        head, *buffers = self._map_parts(array.array("q", header))
        return pickle.loads(head, buffers=map(bytearray, buffers) if copy else buffers)

    def close(self) -> None:
        if not self.pipe.closed:
            self.pipe.close()
            self._view = memoryview(b"")
            os.close(self._memory)

    def _map_parts(self, lengths: array.array[int]) -> list[memoryview]:
        spans, end = [], 0
        for length in lengths:
            start = end + -end % _ALIGNMENT
            end = start + length
            spans.append(slice(start, end))
        if end > len(self._view):
            size = 1 << max(end, mmap.ALLOCATIONGRANULARITY).bit_length()
            if sys.platform != "win32" and os.fstat(self._memory).st_size < size:
                os.ftruncate(self._memory, size)  # On Windows, mapping extends the file.
            self._view = memoryview(mmap.mmap(self._memory, size))
        return [self._view[span] for span in spans]


class ProcessLink(Link):
    def __init__(self, threads: int) -> None:
        ours, theirs = multiprocessing.Pipe()
        memory = _new_memory()
        self.channel = Channel(ours, memory)
        handles, options = _share_handles(theirs.fileno(), memory)
        # The last entry finds this package even if the working directory has changed since its import.
        path = [*map(str, sys.path), str(Path(__file__).parents[3])]
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, handles), *path],
                stdin=subprocess.PIPE,  # Never written to: the worker ends when it closes.
                env={**dict.fromkeys(_THREAD_VARIABLES, str(threads)), **os.environ},
                **options,
            )
        except BaseException:
            self.channel.close()
            raise
        finally:
            theirs.close()
        self.pid = self.process.pid
        after_fork(self, ProcessLink._close_pipes)

    def send(self, command: Command) -> None:
        with contextlib.suppress(ConnectionError):
            self.channel.send(command)

    def receive(self) -> Reply:
        try:
            if self.process.returncode is None:
                reply: Reply = self.channel.read(self.channel.pipe.recv_bytes(), copy=False)
                return reply
        except (EOFError, ConnectionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_GRACE_SECONDS)
        raise WorkerLost(_describe_exit(self.process.returncode))

    def kill(self) -> None:
        self.process.kill()
        if sys.platform != "win32":  # Its group holds whatever its environments have started.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_GRACE_SECONDS)
        self._close_pipes()

    def _close_pipes(self) -> None:
        """Close this process's ends. Left open in a fork, they would keep orphans alive."""
        self.channel.close()
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.process.poll()  # Avoids a ResourceWarning in a fork, whose child it is not.


class Processes(Transport):
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def start(self) -> ProcessLink:
        return ProcessLink(self.threads)

    def wait(self, links: Sequence[ProcessLink], timeout: float) -> list[ProcessLink]:
        if ready := _readable(links, min(timeout, _POLL_SECONDS)):
            return ready
        # A dead worker's pipe stays open if a process that it forked is still alive.
        return [link for link in links if link.process.poll() is not None]

    def close(self, links: Sequence[ProcessLink]) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        try:
            for link in links:
                link.channel.close()
            for link in links:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    link.process.wait(max(deadline - time.monotonic(), 0))
        finally:
            for link in links:
                link.kill()


def _readable(links: Sequence[ProcessLink], timeout: float) -> list[ProcessLink]:
    if sys.platform == "win32":
        return _wait_in_groups(links, timeout)
    by_number = {link.channel.pipe.fileno(): link for link in links}
    poll = select.poll()  # This runs at every step, and is far cheaper than the portable form.
    for number in by_number:
        poll.register(number, select.POLLIN)
    return [by_number[number] for number, _ in poll.poll(timeout * 1000)]


def _wait_in_groups(links: Sequence[ProcessLink], timeout: float) -> list[ProcessLink]:
    """Before Python 3.13, Windows waits for at most 63 pipes at once."""
    by_pipe: dict[Any, ProcessLink] = {link.channel.pipe: link for link in links}
    pipes, wait = list(by_pipe), multiprocessing.connection.wait
    first, *others = (pipes[at : at + _WAIT_GROUP] for at in range(0, len(pipes), _WAIT_GROUP))
    ready = wait(first, timeout) + [pipe for group in others for pipe in wait(group, 0)]
    return [by_pipe[pipe] for pipe in ready]


def _share_handles(pipe: int, memory: int) -> tuple[list[int], dict[str, Any]]:
    """The handles that a worker is told, and the `Popen` options that pass them on.

    It gets a process group of its own, so that Ctrl-C reaches the parent alone.
    """
    if sys.platform == "win32":
        import msvcrt

        handles = [pipe, msvcrt.get_osfhandle(memory)]
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        return handles, {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
        }
    return [pipe, memory], {"pass_fds": (pipe, memory), "start_new_session": True}


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "closed its connection"
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    name = names.get(-status, f"signal {-status}")
    hint = " (as when the system runs out of memory)" if name == "SIGKILL" else ""
    return f"was killed by {name}{hint}"


def main(pipe: int, memory: int) -> None:
    """The program of a worker: answer commands until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _end_with_parent()
    if sys.stderr:  # A crash in C code then shows where in Python it happened.
        faulthandler.enable()
    channel, worker = _open_channel(pipe, memory), protocol.Worker()
    with contextlib.suppress(EOFError, ConnectionError), contextlib.closing(worker):
        while True:
            reply = worker.handle(functools.partial(channel.read, channel.pipe.recv_bytes(), True))
            try:  # noqa: SIM105
                sys.stdout.flush()
            except (AttributeError, OSError):  # Having nowhere to print is no reason to stop.
                pass
            channel.send(reply)


def _open_channel(pipe: int, memory: int) -> Channel:
    if sys.platform == "win32":
        import msvcrt

        connection = multiprocessing.connection.PipeConnection(pipe)
        return Channel(connection, msvcrt.open_osfhandle(memory, os.O_RDWR))
    for descriptor in (pipe, memory):
        os.set_inheritable(descriptor, False)
    return Channel(multiprocessing.connection.Connection(pipe), memory)


def _end_with_parent() -> None:
    """Exit when standard input closes, which it does however the parent ends."""
    parent_pipe = os.dup(0)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(parent_pipe, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":
        # The thread cannot run while stuck C code holds the GIL. SIGIO ends the process even then.
        import fcntl

        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)
