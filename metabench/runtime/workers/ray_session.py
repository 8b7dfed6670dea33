"""Finding or starting Ray, and leaving it as it was found."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterator
from unittest import mock
from urllib.parse import urlsplit

from metabench._util.resources import after_fork, never_free, require, usable_cpus
from metabench.errors import ConfigError, WorkerError

PRIVATE = "local"
"""Ray's word for the address of a new instance."""

_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_NICENESS = "RAY_worker_niceness"
_CONNECT_SECONDS = 5.0


class Session:
    """One connection of this process to Ray, shared by all Samplers that use it.

    Attributes:
        address: what we connected to; None if the user did, and will also disconnect.
    """

    def __init__(self, address: str | None) -> None:
        self.ray = require("ray", "ray")
        self.address = address
        self.users = 0
        self.inherited = False
        self._identity = self._connection()
        after_fork(self, Session._abandon)

    @property
    def alive(self) -> bool:
        """Ask before any call to Ray, or it may start a new instance, open to the network."""
        return bool(self.ray.is_initialized()) and self._connection() == self._identity

    def leave(self) -> None:
        """Undo one `join`."""
        with _lock:
            self.users -= 1
            if not self.users and self.address is not None and self.alive:
                self.ray.shutdown()

    def _abandon(self) -> None:
        """In a fork, Ray's own clean-up would hang, or disconnect the parent."""
        if self.ray.is_initialized():
            self.inherited, worker = True, self.ray._private.worker
            never_free((worker.global_worker, self.ray._private.state.state))
            atexit.unregister(worker.shutdown)
            if sys.excepthook is worker.custom_excepthook:
                sys.excepthook = worker.normal_excepthook
            if sys.platform == "linux":  # Leave before its C++ exit handlers, with the same status.
                libc = ctypes.CDLL(None)
                libc.on_exit(libc._exit, None)

    def _connection(self) -> tuple[str, str]:
        context = self.ray.get_runtime_context()
        return context.get_node_id(), context.get_job_id()


_lock = threading.RLock()
_session: Session | None = None


def join(address: str | None) -> Session:
    """The Ray instance that is initialised, or else the one at `address`, or else a private one."""
    global _session
    if address is not None and not (isinstance(address, str) and address):
        raise ConfigError(
            f"address must be a string such as 'head:6379' or 'auto', got {address!r}"
        )
    if _session is not None and _session.inherited:
        raise WorkerError('Ray cannot be used after fork(): start this process with "spawn"')
    with _lock:
        if _session is None or not _session.alive:
            if sys.modules.get("ray") is not None and require("ray", "ray").is_initialized():
                _session = Session(None)
            else:
                _connect(address or PRIVATE)
                _session = Session(address or PRIVATE)
        _check_same_instance(_session, address)
        _session.users += 1
        return _session


@contextlib.contextmanager
def on_loopback() -> Iterator[None]:
    """Make Ray nodes that are started in this block keep to this machine."""
    settings = {_CLUSTER_SWITCH: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Ray lowers its workers' priority, so that a busy learner would starve them.
    settings[_NICENESS] = os.environ.get(_NICENESS, "0")
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        require("ray", "ray")
        from ray._private import node, ray_constants

        # Ray reads the switch when it is first imported, which may have been earlier.
        ray_constants.ENABLE_RAY_CLUSTER = False
        # Even without a dashboard and with statistics off, its API server would run, only to ask
        # the cloud providers' metadata addresses where it is. No option leaves it out.
        with mock.patch.object(node.Node, "start_api_server"):
            yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        if constants := sys.modules.get("ray._private.ray_constants"):
            switch = constants.env_bool(_CLUSTER_SWITCH, not constants.IS_WINDOWS_OR_OSX)
            vars(constants)["ENABLE_RAY_CLUSTER"] = switch


def _connect(address: str) -> None:
    if address == PRIVATE:
        with on_loopback():
            require("ray", "ray").init(
                address=PRIVATE,
                include_dashboard=False,
                num_cpus=usable_cpus(),
                resources={"TPU": 0},  # On finding one, Ray would ask a metadata server about it.
                logging_level=logging.WARNING,
            )
        return
    ray = require("ray", "ray")
    try:
        if address != "auto":  # Ray itself keeps trying a wrong address for minutes.
            place = urlsplit(address if "://" in address else f"//{address}")
            if place.port is not None or not place.scheme:
                socket.create_connection(
                    (place.hostname, place.port or 6379), _CONNECT_SECONDS
                ).close()
        ray.init(address=address, logging_level=logging.WARNING)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"cannot join a Ray cluster at address={address!r}: {error}. Give the host and port that "
            "`ray start --head` printed, or leave address= out to start a private instance."
        ) from error


def _check_same_instance(session: Session, address: str | None) -> None:
    if address in (None, session.address) or (address == "auto" and session.address != PRIVATE):
        return
    if address != (current := session.ray.get_runtime_context().gcs_address):
        raise ConfigError(
            f"this process is connected to the Ray instance at {current}, and cannot also use "
            f"address={address!r}. Leave address= out, or first close whatever uses that instance."
        )
