"""The commands that a worker takes, its replies, and the transports that carry both.

Every command gets exactly one reply. A worker keeps nothing that a command did not give it. So a new
one that is sent `Build` and the commands since the last full reset is in the state of the old one.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import pickle
import traceback
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
import numpy as np

from metabench._util import __version__
from metabench._util.arrays import ALL, Array, Rows
from metabench.errors import WorkerError
from metabench.runtime.recording import Recording, Request
from metabench.runtime.slots import LocalSlots, Starts, Stepping
from metabench.tasks.family import View


@dataclass(frozen=True)
class Build:
    """The first command, and the only one that carries tasks. Answered by `Ready`."""

    tasks: bytes
    """The pickled task set: pickled once, however many workers there are."""
    size: int
    first: int
    stepping: Stepping
    threads: int
    checksums: bool
    snapshot: bytes | None = None
    """The reply to `Save`, to continue where another worker was."""


class Step(NamedTuple):
    """Answered by `StepResult`. Both hold plain bytes, which pickle many times faster than arrays."""

    slots: bytes | None
    """None for all."""
    actions: bytes
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, slots: Rows, actions: Array) -> Step:
        numbers = None if isinstance(slots, slice) else slots.astype(np.int64).tobytes()
        return cls(numbers, actions.tobytes(), actions.dtype.str, actions.shape)

    def arrays(self) -> tuple[Rows, Array]:
        slots = ALL if self.slots is None else np.frombuffer(self.slots, np.int64)
        return slots, np.ndarray(self.shape, self.dtype, bytearray(self.actions))


class Infos(NamedTuple):
    """Answered by `Slots.own_infos`."""

    slots: Rows


class Render(NamedTuple):
    """Answered by a picture."""

    slot: int
    view: View


class Fetch(NamedTuple):
    """Answered by the observations that `Held` left out, from the slot `first` on.

    The worker frees them, so fetching from the last slot backwards never needs room for two copies.
    """

    first: int
    end: int


class Save:
    """Answered by the slots' `state_dict`, pickled."""


class Ready(NamedTuple):
    """What the worker really holds and runs, for the parent to compare with its own."""

    fingerprint: str
    versions: dict[str, str]


class StepResult(NamedTuple):
    """The worker's whole frame, with a checksum by which a replay is recognised as exact."""

    obs: bytes
    packed: bytes
    checksum: int | None
    pictures: tuple[Rows, Array] | None
    """The slots that moved, and their newest frames."""


class Held(NamedTuple):
    """A recording whose pictures have no rows: they wait to be fetched."""

    recording: Recording
    checksum: int


class Failed:
    """The reply to a command that raised. The text survives even if the exception does not."""

    def __init__(self, error: BaseException, trace: str = "") -> None:
        self.summary = "".join(traceback.format_exception_only(error)).strip()
        self.traceback = trace or "".join(traceback.format_exception(error)).rstrip()
        self._pickled = b""
        # The second form serves an exception whose constructor does not take its own `args`.
        for form in (error, (type(error), error.args, vars(error))):
            with contextlib.suppress(Exception):
                copy = _unpickle_error(data := cloudpickle.dumps(form))
                if type(copy) is type(error) and str(copy) == str(error):
                    self._pickled = data
                    break

    def exception(self, worker: str) -> BaseException:
        """The exception to raise in the parent, with the worker's traceback as a note."""
        try:
            error = _unpickle_error(self._pickled)
        except Exception:
            error = WorkerError(
                f"{worker} raised an exception that cannot be rebuilt in this process: {self.summary}"
            )
        error.add_note(f"Raised in {worker}:\n{self.traceback}")
        return error


def _unpickle_error(data: bytes) -> BaseException:
    if isinstance(form := pickle.loads(data), BaseException):
        return form
    cls, args, fields = form
    error: BaseException = cls.__new__(cls)
    error.args = args
    vars(error).update(fields)
    return error


Command: TypeAlias = Build | Starts | Step | Request | Fetch | Infos | Render | Save
"""`Starts` is a reset, answered by `StepResult`. A `Request` is answered by a `Recording` or `Held`."""
Reply: TypeAlias = (
    Ready | StepResult | Recording | Held | Array | dict[str, Array] | list[Any] | bytes | Failed
)


@functools.cache
def versions() -> dict[str, str]:
    """The versions on which results depend."""
    return {"metabench": __version__, "mujoco": importlib.metadata.version("mujoco")}


class Worker:
    """Owns a range of slots, and answers commands about them, under every transport."""

    _slots: LocalSlots
    _checksums: bool
    _held: dict[str, Array]

    def handle(self, decode: Callable[[], Command]) -> Reply:
        """Carry out a command. An exception becomes the reply, and the worker lives on.

        Decoding can raise too, if the command holds something that cannot be imported here.
        """
        try:
            return self._run(decode())
        except BaseException as error:
            return Failed(error)

    def close(self) -> None:
        if hasattr(self, "_slots"):
            self._slots.close()

    def _run(self, command: Command) -> Reply:
        match command:
            case Step():
                moved, actions = command.arrays()
                self._slots.step(moved, actions)
            case Starts():
                moved = command.slots
                self._slots.reset(command)
            case Request():
                return self._record(command)
            case Fetch(first, end):
                return {name: _take_rows(values, first, end) for name, values in self._held.items()}
            case Infos(slots):
                return self._slots.own_infos(slots)
            case Render(slot, view):
                return self._slots.render(slot, view)
            case Save():
                return bytes(cloudpickle.dumps(self._slots.state_dict()))
            case Build(tasks, size, first, stepping, threads, checksums, snapshot):
                self._slots = LocalSlots(pickle.loads(tasks), size, stepping, threads, first)
                if snapshot is not None:
                    self._slots.load_state_dict(pickle.loads(snapshot))
                self._checksums = checksums
                return Ready(self._slots.tasks.fingerprint, versions())
        obs, packed = self._slots.frame.obs.tobytes(), self._slots.frame.packed.tobytes()
        checksum = zlib.crc32(obs, zlib.crc32(packed)) if self._checksums else None
        pictures = self._slots.pictures
        return StepResult(
            obs, packed, checksum, (moved, pictures.newest[moved]) if pictures else None
        )

    def _record(self, request: Request) -> Recording | Held:
        self._held = {}
        recording = request.run(self._slots)
        if not (self._slots.pictures and isinstance(recording.obs, dict)):
            return recording
        self._held = recording.obs
        empty = {name: values[:0].copy() for name, values in self._held.items()}
        return Held(recording._replace(obs=empty), zlib.crc32(recording.actions.data))


def _take_rows(array: Array, first: int, end: int) -> Array:
    """Copy some rows, and give back the memory from those on. `array` must have no views in use."""
    rows = array[first:end].copy()
    array.resize((first, *array.shape[1:]), refcheck=False)
    return rows


class WorkerLost(Exception):
    """A worker is gone. The text completes "the worker ...", as in "was killed by SIGKILL"."""


class Link(ABC):
    """The parent's end of one worker. At most one command is outstanding."""

    pid: int | None

    @abstractmethod
    def send(self, command: Command) -> None:
        """Send without waiting. If the worker is gone, the next `receive` says so."""

    @abstractmethod
    def receive(self) -> Reply:
        """The reply that `Transport.wait` found ready, or `WorkerLost`.

        Its arrays may be read-only, and are valid only until the next `send`.
        """

    @abstractmethod
    def kill(self) -> None:
        """End the worker at once, and release what it held."""


class Transport(ABC):
    """Starts workers that may each use `threads` threads, and waits for them."""

    @abstractmethod
    def start(self) -> Link:
        """Launch a worker, without waiting for it. The other methods take only these links."""

    @abstractmethod
    def wait(self, links: Sequence[Any], timeout: float) -> Sequence[Link]:
        """The links that have replied or are gone. Returns within a second, if need be with none."""

    @abstractmethod
    def close(self, links: Sequence[Any]) -> None:
        """Shut these idle workers down gracefully, kill slow ones, and release everything else."""
