"""Messages between two processes, through shared memory.

A message is pickled into a nameless file that both have mapped, with its arrays laid out raw beside
the pickle. Only the lengths go through a pipe, so sending never blocks. Having no name, the memory
cannot outlive the processes, however they end.
"""

from __future__ import annotations

import array
import mmap
import os
import pickle
import sys
import tempfile
from typing import TYPE_CHECKING, Any

import cloudpickle

from metabench.workers.protocol import Advanced, Step

if TYPE_CHECKING:
    from multiprocessing.connection import _ConnectionBase

_ALIGNMENT = 64  # bytes


def new_memory() -> int:
    """The descriptor of an empty file that has no name."""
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
        dumps = pickle.dumps if type(message) in (Step, Advanced) else cloudpickle.dumps
        head = dumps(message, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(head), *(buffer.raw() for buffer in buffers)]
        lengths = array.array("q", [part.nbytes for part in parts])
        for part, place in zip(parts, self._places(lengths), strict=True):
            place[:] = part
        self.pipe.send_bytes(lengths)

    def receive(self, copy: bool) -> Any:
        """Wait for a message. Without `copy`, its arrays last until this end next sends."""
        head, *buffers = self._places(array.array("q", self.pipe.recv_bytes()))
        return pickle.loads(head, buffers=map(bytearray, buffers) if copy else buffers)

    def close(self) -> None:
        if not self.pipe.closed:
            self.pipe.close()
            self._view = memoryview(b"")
            os.close(self._memory)

    def _places(self, lengths: array.array[int]) -> list[memoryview]:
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
