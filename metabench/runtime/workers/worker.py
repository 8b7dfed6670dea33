"""What runs inside a worker, under every transport."""

from __future__ import annotations

import functools
import importlib.metadata
import pickle
import zlib
from typing import assert_never

import cloudpickle

from metabench._util import __version__
from metabench.runtime.recording import record_per_task
from metabench.runtime.slots import LocalSlots
from metabench.runtime.workers import protocol
from metabench.runtime.workers.protocol import Failed


@functools.cache
def versions() -> dict[str, str]:
    """The versions on which results depend."""
    return {"metabench": __version__, "mujoco": importlib.metadata.version("mujoco")}


class Worker:
    """Owns a range of slots, and answers commands about them."""

    def __init__(self) -> None:
        self._slots: LocalSlots | None = None
        self._checksums = False

    def handle(self, command: protocol.Command) -> protocol.Reply:
        """Carry out a command. An exception becomes the reply, and the worker lives on."""
        try:
            return (
                self._build(command) if isinstance(command, protocol.Build) else self._run(command)
            )
        except BaseException as error:
            return Failed.of(error)

    def close(self) -> None:
        if self._slots is not None:
            self._slots.close()

    def _build(self, command: protocol.Build) -> protocol.Ready:
        if command.snapshot is None:
            tasks = pickle.loads(command.tasks)
            slots = LocalSlots(
                tasks, command.size, command.parameters, command.threads, command.first
            )
        else:
            slots = pickle.loads(command.snapshot)
        self._slots, self._checksums = slots, command.checksums
        return protocol.Ready(slots.tasks.fingerprint, versions())

    def _run(
        self,
        command: protocol.Reset | protocol.Step | protocol.Record | protocol.Render | protocol.Save,
    ) -> protocol.Reply:
        slots = self._slots
        assert slots is not None, "the first command must be Build"
        match command:
            case protocol.Step():
                slots.step(*command.arrays())
            case protocol.Reset():
                slots.reset(command.starts)
            case protocol.Record():
                return protocol.Recorded(
                    record_per_task(slots, command.order, command.policies, command.keys)
                )
            case protocol.Render():
                return protocol.Rendered(slots.render(command.slot, command.view))
            case protocol.Save():
                return protocol.Saved(cloudpickle.dumps(slots))
            case _:
                assert_never(command)
        obs, packed = slots.frame.obs.tobytes(), slots.frame.packed.tobytes()
        checksum = zlib.crc32(obs, zlib.crc32(packed)) if self._checksums else None
        return protocol.Advanced(obs, packed, checksum)
