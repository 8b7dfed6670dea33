"""The commands that a worker takes, and its replies. Every command gets exactly one reply.

A worker keeps nothing that a command did not give it. So a new one that is sent `Build` and the
commands since the last full `Reset` is in the state of the one that it replaces.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from metabench.arrays import ALL, Array, Rows
from metabench.episodes.policies import PackedPolicy
from metabench.episodes.recording import Order, Recording
from metabench.episodes.slots import Starts
from metabench.families.base import View
from metabench.workers.failures import Failed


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
