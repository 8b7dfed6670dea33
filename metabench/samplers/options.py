"""The options of a Sampler that are plain values: their defaults and their checks."""

from __future__ import annotations

from dataclasses import dataclass

from metabench._util import arguments
from metabench.runtime.workers.pool import check_placement
from metabench.runtime.workers.supervisor import Limits


@dataclass(frozen=True)
class SamplerOptions:
    """`mb.Sampler` describes these. They are also the keys of an experiment file's `sampler`."""

    meta_batch_size: int = 20
    envs_per_task: int = 10
    workers: int = 0
    threads: int | None = None
    backend: str = "local"
    address: str | None = None
    verify: bool = True
    action_repeat: int = 1
    total_steps: int | None = None
    timeout: float | None = Limits.timeout
    max_restarts: int = Limits.max_restarts

    def __post_init__(self) -> None:
        for name in ("meta_batch_size", "envs_per_task", "action_repeat"):
            arguments.integer(name, getattr(self, name))
        if self.total_steps is not None:
            arguments.integer("total_steps", self.total_steps)
        arguments.flag("verify", self.verify)
        Limits(self.timeout, self.max_restarts)
        placement = self.workers, self.threads, self.backend, self.address
        check_placement(self.meta_batch_size, self.envs_per_task, *placement)
