"""The commands that a worker takes, and its replies. Every command gets exactly one reply.

A worker keeps nothing that a command did not give it. So a new one that is sent `Build` and the
commands since the last full `Reset` is in the state of the one that it replaces.
"""

from __future__ import annotations

import contextlib
import pickle
import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import cloudpickle
import numpy as np

from metabench._util.arrays import ALL, Array, Rows
from metabench.errors import WorkerError
from metabench.runtime.policies import PackedPolicy
from metabench.runtime.recording import Order, Recording
from metabench.runtime.slots import Starts
from metabench.tasks.family import View


@dataclass(frozen=True)
class Failed:
    """The reply to a command that raised. The text survives even if the exception does not."""

    pickled: bytes | None
    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Failed:
        summary = "".join(traceback.format_exception_only(error)).strip()
        text = "".join(traceback.format_exception(error)).rstrip()
        return cls(_pickled(error), summary, text)

    def exception(self, worker: str) -> BaseException:
        """The exception to raise in the parent, with the worker's traceback as a note."""
        error: BaseException = WorkerError(
            f"{worker} raised an exception that cannot be rebuilt in this process: {self.summary}"
        )
        if self.pickled is not None:
            with contextlib.suppress(Exception):
                error = pickle.loads(self.pickled)
        error.add_note(f"Raised in {worker}:\n{self.traceback}")
        return error


class _WithoutInit:
    """Pickles an exception whose constructor does not take its own `args`."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self.error), self.error.args, vars(self.error))


def _rebuild(
    cls: type[BaseException], args: tuple[Any, ...], fields: dict[str, Any]
) -> BaseException:
    error = cls.__new__(cls)
    error.args = args
    vars(error).update(fields)
    return error


def _pickled(error: BaseException) -> bytes | None:
    """The first form of the exception that comes back with its type and text unchanged."""
    for form in (error, _WithoutInit(error)):
        with contextlib.suppress(Exception):
            data: bytes = cloudpickle.dumps(form)
            copy = pickle.loads(data)
            if type(copy) is type(error) and str(copy) == str(error):
                return data
    return None


@dataclass(frozen=True)
class Build:
    """The first command, and the only one that carries tasks. Answered by `Ready`."""

    tasks: bytes
    """The pickled task set: pickled once, however many workers there are."""
    size: int
    first: int
    parameters: tuple[str, ...]
    threads: int
    checksums: bool
    snapshot: bytes | None = None
    """From `Saved`, to continue where another worker was."""


@dataclass(frozen=True)
class Reset:
    """Answered by `Advanced`."""

    starts: Starts


class Step(NamedTuple):
    """Answered by `Advanced`. Both hold plain bytes, which pickle many times faster than arrays."""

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


@dataclass(frozen=True)
class Record:
    """Run whole episodes with a policy for each task. Answered by `Recorded`."""

    order: Order
    policies: tuple[PackedPolicy, ...]
    keys: tuple[int, ...]


@dataclass(frozen=True)
class Render:
    """Answered by `Rendered`."""

    slot: int
    view: View


@dataclass(frozen=True)
class Save:
    """Answered by `Saved`."""


@dataclass(frozen=True)
class Ready:
    """What the worker really holds and runs, for the parent to compare with its own."""

    fingerprint: str
    versions: dict[str, str]


class Advanced(NamedTuple):
    """The worker's whole frame, with a checksum by which a replay is recognised as exact."""

    obs: bytes
    packed: bytes
    checksum: int | None


@dataclass(frozen=True)
class Recorded:
    recording: Recording


@dataclass(frozen=True)
class Rendered:
    picture: Array


@dataclass(frozen=True)
class Saved:
    snapshot: bytes


Command: TypeAlias = Build | Reset | Step | Record | Render | Save
Reply: TypeAlias = Ready | Advanced | Recorded | Rendered | Saved | Failed


class Lost(Exception):
    """A worker is gone. The text completes "the worker ...", as in "was killed by SIGKILL"."""


class Link(ABC):
    """The parent's end of one worker. At most one command is outstanding."""

    pid: int | None

    @abstractmethod
    def send(self, command: Command) -> None:
        """Send without waiting. If the worker is gone, the next `receive` says so."""

    @abstractmethod
    def receive(self) -> Reply:
        """The reply that `Transport.wait` announced, or `Lost`.

        Its arrays may be read-only, and are valid only until the next `send`.
        """

    @abstractmethod
    def kill(self) -> None:
        """End the worker at once, and release what it held."""


LinkType = TypeVar("LinkType", bound=Link)


class Transport(ABC, Generic[LinkType]):
    """Starts workers, and waits for them.

    Attributes:
        threads: how many threads each worker may use.
    """

    threads: int

    @abstractmethod
    def start(self) -> LinkType:
        """Launch a worker, without waiting for it to come up."""

    @abstractmethod
    def wait(self, links: Sequence[LinkType], timeout: float) -> list[LinkType]:
        """The links that have replied or are gone. Returns within a second, if need be with none."""

    @abstractmethod
    def close(self, links: Sequence[LinkType]) -> None:
        """End these idle workers, politely if they are quick, and release everything else."""
