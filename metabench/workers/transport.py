"""What the pool needs from a way of running workers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from metabench.workers.protocol import Command, Reply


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
