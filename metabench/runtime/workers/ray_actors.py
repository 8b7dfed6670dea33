"""Workers as Ray actors, on an instance that is found or started, and left as it was found.

Ray never restarts or retries them: a restarted actor would have lost its environments, so recovery is
the supervisor's job here as it is for processes.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import logging
import os
import pickle
import socket
import sys
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import cloudpickle

from metabench._util.resources import after_fork, never_free, require, usable_cpus
from metabench.errors import ConfigError, WorkerError, warn
from metabench.runtime.policies import PackedPolicy
from metabench.runtime.recording import Request
from metabench.runtime.workers import protocol
from metabench.runtime.workers.protocol import Failed, Link, Transport, WorkerLost

BUSY_SECONDS = 10.0
"""How long a new Sampler waits for CPUs that something else holds, and may be releasing."""
PLACEMENT_SECONDS = 60.0
"""How long an actor waits for CPUs of its own, before it shares those of others."""
PRIVATE = "local"
"""The address that makes Ray start a new instance."""

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.0
_CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
_NICENESS = "RAY_worker_niceness"
_CONNECT_SECONDS = 5.0


class RayLink(Link):
    def __init__(self, transport: RayActors, cpus: int) -> None:
        self.pid = None
        self.reply: Any = None
        self._transport = transport
        self._arguments: list[Any] = []
        self.place(cpus)

    def place(self, cpus: int) -> None:
        """Ask Ray for an actor that reserves `cpus`, and give it the outstanding command."""
        self.cpus, self.requested_at = cpus, time.monotonic()
        # Ray packs actors onto few nodes, which is wrong for those that reserve nothing.
        strategy = "DEFAULT" if cpus else "SPREAD"
        options = self._transport.actor_class.options(num_cpus=cpus, scheduling_strategy=strategy)
        self.actor = options.remote([*map(str, sys.path)])
        self.pid_ref = self.actor.pid.remote()
        if self._arguments:
            self.reply = self.actor.handle.remote(*self._arguments)

    def send(self, command: protocol.Command) -> None:
        self._transport.check_alive()
        self._arguments = self._transport.encode(command)
        self.reply = self.actor.handle.remote(*self._arguments)

    def receive(self) -> protocol.Reply:
        ray = self._transport.session.ray
        reply_ref, self.reply, self._arguments = self.reply, None, []
        try:
            # A large reply lies on its node, which may be lost before it has been fetched.
            reply = ray.get(reply_ref, timeout=PLACEMENT_SECONDS)
            if self.pid is None:
                self.pid = ray.get(self.pid_ref)
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            return _node_failure(error)
        except ray.exceptions.RayError as error:
            reason = " ".join(str(error).split())
            raise WorkerLost(f"was lost by Ray ({type(error).__name__}: {reason:.600})") from None
        decoded: protocol.Reply = pickle.loads(reply) if isinstance(reply, bytes) else reply
        return decoded

    def kill(self) -> None:
        self._transport.links.discard(self)
        if self._transport.session.alive:
            self._transport.session.ray.kill(self.actor)
        self.actor = self.reply = self.pid_ref = None
        self._arguments = []


class RayActors(Transport):
    def __init__(self, workers: int, address: str | None, threads: int) -> None:
        self.threads = threads
        self.session = _join(address)
        self.links: set[RayLink] = set()
        self._tasks: Any = None
        self._policies: weakref.WeakKeyDictionary[PackedPolicy, Any] = weakref.WeakKeyDictionary()
        # Samplers share the CPUs of a private instance, just as those with processes do.
        self._reserved = 0 if self.session.address == PRIVATE else self.threads
        try:
            self._check_capacity(workers)
            as_actor = self.session.ray.remote(max_restarts=0, enable_task_events=False)
            self.actor_class = as_actor(_make_actor_class())
        except BaseException:
            self.session.leave()
            raise
        after_fork(self, never_free)  # Dropping the last handle of an actor would end it.

    def start(self) -> RayLink:
        self.check_alive()
        link = RayLink(self, self._reserved)
        self.links.add(link)
        return link

    def wait(self, links: Sequence[RayLink], timeout: float) -> list[RayLink]:
        self.check_alive()
        by_reply = {link.reply: link for link in links}
        # Waking for each of n replies would take time in proportion to n².
        ready, _ = self.session.ray.wait(
            list(by_reply), num_returns=len(links), timeout=min(timeout, _POLL_SECONDS)
        )
        if not ready:
            self._reschedule_pending([link for link in links if link.pid is None and link.cpus])
        return [by_reply[reply] for reply in ready]

    def close(self, links: Sequence[RayLink]) -> None:
        try:
            if self.session.alive and (idle := [link for link in links if link.reply is None]):
                closing = [link.actor.close.remote() for link in idle]
                self.session.ray.wait(closing, num_returns=len(idle), timeout=_GRACE_SECONDS)
        finally:
            for link in list(self.links):
                link.kill()
            self._tasks = None
            self._policies.clear()
            self.session.leave()

    def check_alive(self) -> None:
        if not self.session.alive:
            raise WorkerError(
                "Ray was shut down, and this Sampler's workers with it. Make a new Sampler, and "
                "give it this one's state_dict()."
            )

    def encode(self, command: protocol.Command) -> list[Any]:
        """The arguments of `run_command`. What workers may share goes into the object store, once."""
        put = self.session.ray.put
        if isinstance(command, protocol.Build):
            self._tasks = put(command.tasks) if self._tasks is None else self._tasks
            return [cloudpickle.dumps(replace(command, tasks=b"")), self._tasks]
        if isinstance(command, Request) and isinstance(command.policy, list):
            for policy in command.policy:
                if policy not in self._policies:  # The entry ends with the collect's snapshot.
                    self._policies[policy] = put(policy.data)
            stored = [self._policies[policy] for policy in command.policy]
            return [cloudpickle.dumps(replace(command, policy=[])), *stored]
        return [(pickle if isinstance(command, protocol.Step) else cloudpickle).dumps(command)]

    def _cpus(self) -> list[float]:
        nodes = self.session.ray.nodes()
        return [node["Resources"].get("CPU", 0) for node in nodes if node["Alive"]]

    def _capacity(self) -> int:
        return sum(int(cpus // self.threads) for cpus in self._cpus())

    def _check_capacity(self, workers: int) -> None:
        """Ray lets actors wait for ever for CPUs that it does not have."""
        need = f"workers={workers} with {self.threads} CPU each"
        if workers > (capacity := self._capacity()):
            raise ConfigError(
                f"{need} do not fit: the Ray cluster has {sum(self._cpus()):g} CPUs, with room for "
                f"{capacity} such workers. Lower workers= or threads=, or add nodes first."
            )
        deadline = time.monotonic() + BUSY_SECONDS
        available = self.session.ray.available_resources
        while (free := available().get("CPU", 0)) < workers * self._reserved:
            if time.monotonic() > deadline:
                raise ConfigError(
                    f"{need} do not fit: only {free:g} of the Ray cluster's {sum(self._cpus()):g} "
                    "CPUs are free. Close other Samplers or jobs, or lower workers= or threads=."
                )
            time.sleep(_POLL_SECONDS)

    def _reschedule_pending(self, starting: list[RayLink]) -> None:
        """Let actors for which no CPUs are left, as after the loss of a node, run beside others."""
        if not starting:
            return
        ray, by_pid_ref = self.session.ray, {link.pid_ref: link for link in starting}
        _, pending = ray.wait(list(by_pid_ref), num_returns=len(by_pid_ref), timeout=0)
        excess = sum(link.cpus > 0 for link in self.links) - self._capacity()
        overdue = time.monotonic() - PLACEMENT_SECONDS
        waiting = sorted(
            (by_pid_ref[pid_ref] for pid_ref in pending), key=lambda link: -link.requested_at
        )
        unschedulable = [
            link for n, link in enumerate(waiting) if n < excess or link.requested_at < overdue
        ]
        for link in unschedulable:
            ray.kill(link.actor)
            link.place(0)
        if unschedulable:
            warn(
                f"The Ray cluster has no CPUs left for {len(unschedulable)} of the workers, which now "
                "share those of others. Rollouts stay the same, but take longer."
            )


def run_command(worker: protocol.Worker, head: bytes, *stored: bytes) -> protocol.Reply:
    """In an actor: have `worker` carry out an encoded command."""

    def decode() -> protocol.Command:
        command: protocol.Command = pickle.loads(head)
        if isinstance(command, protocol.Build):
            return replace(command, tasks=stored[0])
        if isinstance(command, Request):
            return replace(command, policy=list(map(PackedPolicy, stored)))
        return command

    reply = worker.handle(decode)
    # Ray passes bytes as they are, which is quickest for a step; large arrays it does not copy.
    return pickle.dumps(reply) if isinstance(reply, protocol.StepResult | bytes) else reply


def _make_actor_class() -> type:
    """The actor's class. A local class is pickled by value, so it starts even without metabench."""

    class MetabenchWorker:
        def __init__(self, path: list[str]) -> None:
            sys.path += [folder for folder in path if folder not in sys.path]
            self.worker: Any = None

        def pid(self) -> int:
            return os.getpid()

        def handle(self, *arguments: bytes) -> Any:
            if self.worker is None:
                from metabench.runtime.workers import protocol, ray_actors

                self.worker, self.run_command = protocol.Worker(), ray_actors.run_command
            return self.run_command(self.worker, *arguments)

        def close(self) -> None:
            if self.worker is not None:
                self.worker.close()

    return MetabenchWorker


def _node_failure(error: Exception) -> Failed:
    """A worker catches its own exceptions, so one that reaches Ray is a problem of the node."""
    cause = getattr(error, "cause", error)
    advice = " Install it on every machine." if isinstance(cause, ImportError) else ""
    message = f"a Ray actor cannot run metabench ({type(cause).__name__}: {cause}).{advice}"
    return Failed(WorkerError(message), str(error))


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

    def check_address(self, address: str | None) -> None:
        if address in (None, self.address) or (address == "auto" and self.address != PRIVATE):
            return
        if address != (current := self.ray.get_runtime_context().gcs_address):
            raise ConfigError(
                f"this process is connected to the Ray instance at {current}, and cannot also use "
                f"address={address!r}. Leave address= out, or first close whatever uses that instance."
            )

    def leave(self) -> None:
        """Undo one `_join`."""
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


def _join(address: str | None) -> Session:
    """The Ray instance that is initialised, or else the one at `address`, or else a private one."""
    global _session
    if _session is not None and _session.inherited:
        raise WorkerError('Ray cannot be used after fork(): start this process with "spawn"')
    with _lock:
        if _session is None or not _session.alive:
            if sys.modules.get("ray") is not None and require("ray", "ray").is_initialized():
                _session = Session(None)
            else:
                _connect(address or PRIVATE)
                _session = Session(address or PRIVATE)
        _session.check_address(address)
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
        nodes: Any = node.Node
        start_api_server, nodes.start_api_server = nodes.start_api_server, lambda *_, **__: None
        try:
            yield
        finally:
            nodes.start_api_server = start_api_server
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
