"""Collecting rollouts for meta-batches of tasks."""

from __future__ import annotations

import contextlib
import copy
import json
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, Self

import numpy as np

from metabench._util import arguments, files
from metabench.errors import ConfigError, ProtocolError
from metabench.runtime.loop import stepping_for
from metabench.runtime.policies import PackedPolicy, Policy, pack
from metabench.runtime.randomization import Randomization, Randomize
from metabench.runtime.recording import (
    Recording,
    Request,
    assemble,
    check_divergence,
    check_room,
    unwrapped,
)
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.workers.pool import open_slots
from metabench.runtime.workers.supervisor import Limits
from metabench.runtime.wrapping import WrapperStack
from metabench.samplers.calls import CallQueue
from metabench.samplers.options import SamplerOptions
from metabench.samplers.progress import FORMAT, KIND, Progress
from metabench.tasks.curricula import Lesson
from metabench.tasks.keyed import derive, key_of
from metabench.tasks.task import Task
from metabench.tasks.task_set import MAX_TASKS, TaskSet, as_tasks, runnable
from metabench.verification.report import Report
from metabench.verification.sources import verify
from metabench.wrappers.names import WrapperLike, as_wrappers


class Sampler:
    """Draws meta-batches from one task set, runs policies on them, and verifies what comes back.

    Rollouts depend on the seed, and never on `workers`, `threads`, `backend` or lost workers.
    Calls from several threads run one at a time, in order.

    Args:
        meta_batch_size: the tasks in each collect.
        envs_per_task: the environments that run each of them.
        workers: how many processes or Ray actors to start; with 0, all runs here on threads.
        seed: picks the meta-batches, start states and noise. None draws one, kept as `seed`.
        backend: "local", or "ray" for the Ray instance that is running or at `address`.
        threads: a cap on the threads of all workers together; by default, the usable CPUs.
        verify: whether a broken rule raises `ProtocolError`. `report` tells either way.
        wrappers: a list from `mb.wrappers`, or their names.
        randomize: parameters to draw at every episode start, or their curricula.
        action_repeat: hold each action for this many steps, sum their rewards, and observe once.
            Rollouts and `steps` then count these decisions.
        total_steps: this Sampler's step budget, for curricula that advance by progress.
        timeout: the seconds after which a silent worker is replaced; None waits for ever. It
            covers one step or, with a policy for each task, a worker's whole share of a collect.
        max_restarts: how often each worker may be replaced; 0 turns recovery off.
        rank, world_size: make this one of `world_size` Samplers with the same seed, which share out
            each meta-batch of `world_size × meta_batch_size` tasks.

    Attributes:
        observation_space: the space of one environment's observation, after the wrappers.
        action_space: the space of one environment's action.
        observation_parts: where the named parts of a flat observation lie.
        tasks: the task set that the meta-batches are drawn from.
    """

    def __init__(
        self,
        tasks: TaskSet,
        meta_batch_size: int = SamplerOptions.meta_batch_size,
        envs_per_task: int = SamplerOptions.envs_per_task,
        workers: int = SamplerOptions.workers,
        seed: int | None = 0,
        backend: str = SamplerOptions.backend,
        *,
        threads: int | None = SamplerOptions.threads,
        verify: bool = SamplerOptions.verify,
        wrappers: Sequence[WrapperLike] | None = None,
        randomize: Randomize | None = None,
        action_repeat: int = SamplerOptions.action_repeat,
        total_steps: int | None = SamplerOptions.total_steps,
        timeout: float | None = SamplerOptions.timeout,
        max_restarts: int = SamplerOptions.max_restarts,
        address: str | None = SamplerOptions.address,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.tasks = runnable(tasks)
        placement = workers, threads, backend, address
        stepping = verify, action_repeat, total_steps
        SamplerOptions(meta_batch_size, envs_per_task, *placement, *stepping, timeout, max_restarts)
        self.meta_batch_size, self.envs_per_task = int(meta_batch_size), int(envs_per_task)
        self._rank = arguments.integer("rank", rank, minimum=0)
        self._world_size = arguments.integer("world_size", world_size)
        whole = self.meta_batch_size * self._world_size
        arguments.integer("meta_batch_size × world_size", whole, maximum=MAX_TASKS)
        if rank >= world_size:
            raise ConfigError(f"rank must be below world_size={world_size}, got {rank}")
        self.action_repeat, self._verify = int(action_repeat), verify
        self.wrappers = as_wrappers(wrappers)
        stack = WrapperStack(self.wrappers, tasks)
        self.observation_space = copy.deepcopy(stack.observation_space)
        self.action_space = copy.deepcopy(tasks.definitions[0].action_space)
        self.observation_parts = stack.observation_parts
        self._stack = stack
        layout = {
            "meta_batch_size": self.meta_batch_size,
            "envs_per_task": self.envs_per_task,
            "rank": self._rank,
            "world_size": self._world_size,
            "action_repeat": self.action_repeat,
        }
        randomization = Randomization(randomize, tasks)
        randomization.check_seen(stack.pixels is not None)
        seed = arguments.seed_or_entropy(seed)
        budget = None if total_steps is None else int(total_steps)
        self._progress = Progress(tasks, seed, layout, self.wrappers, randomization, budget)
        self._diverged_episodes = 0
        self._unwrapped: list[Rollouts] | None = None
        self._collecting: threading.Thread | None = None
        self._slots = open_slots(
            tasks,
            self.meta_batch_size,
            self.envs_per_task,
            stepping_for(tasks, randomization, self.wrappers, self.action_repeat),
            workers=workers,
            threads=threads,
            limits=Limits(timeout, max_restarts),
            replay=True,
            backend=backend,
            address=address,
        )
        self._calls = CallQueue(self._slots.interrupt, self._progress.scheduler.claim)

    @property
    def seed(self) -> int:
        """The seed in use."""
        return self._progress.seed

    @property
    def steps(self) -> int:
        """The environment steps, or under `action_repeat` the decisions, of all training collects."""
        return self._progress.steps

    @property
    def diverged_episodes(self) -> int:
        """How many episodes have diverged, in all collects since this Sampler was made."""
        return self._diverged_episodes

    @property
    def lessons(self) -> dict[str, Lesson]:
        """Each randomized parameter's current lesson."""
        return self._progress.randomization.lessons

    @property
    def worker_pids(self) -> list[int | None]:
        """The workers' process ids, with None for one that is down."""
        return self._slots.worker_pids

    def sample_tasks(self) -> list[Task]:
        """The next meta-batch: spread evenly over the families, and least used tasks first."""
        self._calls.check_usable()
        return self._draw(None)

    def collect(
        self,
        policy: Policy | Sequence[Policy],
        tasks: Sequence[Task] | None = None,
        episodes: int = 1,
        *,
        training: bool = True,
    ) -> Rollouts:
        """Run `episodes` episodes in every environment. A collect that raises can be repeated.

        Args:
            policy: `policy(obs, rng)` for observations `(tasks, envs_per_task, ...)`, run here. Or
                a list with one for each task, for observations `(envs_per_task, ...)`, of which
                copies run in the workers.
            tasks: up to `meta_batch_size` tasks of the set; by default, `sample_tasks()`.
            training: if False, normalisers, lessons and `steps` stay as they are.
        """
        self._refuse_from_policy("collect")
        with self._calls.turn(draws=tasks is None) as call:
            given = self._given(tasks)
            policies = self._checked(policy, given, episodes, training)
            return self._collect(policies, given or call, episodes, training)

    def submit(
        self,
        policy: Policy | Sequence[Policy],
        tasks: Sequence[Task] | None = None,
        episodes: int = 1,
        *,
        training: bool = True,
    ) -> Future[Rollouts]:
        """Like `collect`, but in the background, on a snapshot of the policies as they are now.

        Submissions run in order, and give what the same calls to `collect` would.
        """
        self._refuse_from_policy("submit")
        self._calls.check_usable()
        given = self._given(tasks)
        policies = self._checked(policy, given, episodes, training, later=True)
        if not isinstance(policies, list):
            policies = pack(policies, "the policy", travels=False, later=True).unpack()
        return self._calls.submit(
            lambda call: self._collect(policies, given or call, episodes, training), tasks is None
        )

    @contextlib.contextmanager
    def fixed_statistics(self) -> Iterator[None]:
        """Within this block, normalisers stay as they are. At its end they learn from all its collects.

        So the collects before and after an inner step are scaled alike. If the block raises, they
        learn nothing from it. The Sampler's state cannot be saved or loaded inside it.
        """
        with self._calls.turn():
            self._progress.defer_learning()
        finished = False
        try:
            yield
            finished = True
        finally:
            with self._calls.turn():
                self._progress.resume_learning(finished)

    @contextlib.contextmanager
    def record_unwrapped(self) -> Iterator[list[Rollouts]]:
        """Gives a list, to which each collect within this block adds its rollouts without wrappers.

        Those have the family's own observations and rewards. An episode that a wrapper ends still
        ends there. What `collect` returns does not change, and nothing is simulated twice.
        """
        with self._calls.turn():
            if self._unwrapped is not None:
                raise ConfigError("this Sampler is inside `with record_unwrapped()` already")
            self._unwrapped = []
        try:
            yield self._unwrapped
        finally:
            with self._calls.turn():
                self._unwrapped = None

    def check(self, data: Any) -> None:
        """Verify data from elsewhere, such as an `mb.Dataset`, as if it had been collected here.

        It takes what `mb.verify` takes. The findings enter `report()`.
        """
        with self._calls.turn():
            self._verify_too(verify(data, self.tasks))

    def report(self) -> Report:
        """The verifier's verdict on everything collected or submitted so far."""
        with self._calls.turn():
            return self._progress.verifier.report()

    def state_dict(self) -> dict[str, Any]:
        """All that an exact resume needs, as data that JSON can hold."""
        with self._calls.turn():
            return self._progress.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue the run that `state` came from, with its seed. The worker count may differ."""
        self._load(state, "this state")

    def save(self, path: files.PathLike) -> None:
        """Write `state_dict()` as JSON, atomically."""
        with self._calls.turn():  # Or an older state could replace a newer one.
            files.write_text(path, json.dumps(self.state_dict()) + "\n")

    def load(self, path: files.PathLike) -> None:
        """Continue from a file that `save` wrote."""
        self._load(files.read_document(path, KIND, FORMAT), f"{path}")

    def close(self) -> None:
        """End the workers, and with them any unfinished collect. `report` still works."""
        self._calls.cancel()
        self._slots.close()

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name in vars(self):
            raise AttributeError(f"a Sampler's {name} is fixed when it is made: make another one")
        super().__setattr__(name, value)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Sampler cannot be pickled or copied: use state_dict() or save(path)")

    def __repr__(self) -> str:
        return (
            f"<Sampler of {self.meta_batch_size} tasks × {self.envs_per_task} environments from "
            f"{self.tasks.describe()}, workers={len(self.worker_pids)}, seed={self.seed}>"
        )

    def _load(self, state: Any, source: str) -> None:
        self._refuse_from_policy("load a state")
        with self._calls.turn():
            self._progress.load_state_dict(state, source)

    def _refuse_from_policy(self, action: str) -> None:
        if self._collecting is threading.current_thread():
            raise ConfigError(f"a Sampler cannot {action} from inside one of its own collects")

    def _checked(
        self,
        policy: Policy | Sequence[Policy],
        tasks: Sequence[Task] | None,
        episodes: int,
        training: bool,
        later: bool = False,
    ) -> Policy | list[PackedPolicy]:
        """The one policy, or snapshots of all. Whatever can be refused early is refused here."""
        if self._slots.interrupted:
            raise ConfigError("this Sampler has been closed: make a new one")
        arguments.flag("training", training)
        count = len(tasks) if tasks else self.meta_batch_size
        episodes = arguments.integer("episodes", episodes)
        check_room(self._slots, self._stack, count * self.envs_per_task, episodes)
        if callable(policy):
            return policy
        if not isinstance(policy, Sequence) or not all(map(callable, policy)) or not policy:
            raise ConfigError(
                f"a policy is a function policy(obs, rng), or a list of those, got {policy!r:.200}"
            )
        if len(policy) != count:
            raise ConfigError(
                f"a list of policies needs one for each of the {count} tasks, got {len(policy)}"
            )
        travels = bool(self.worker_pids)
        packed: dict[int, PackedPolicy] = {}
        for number, each in enumerate(policy):
            if id(each) not in packed:
                packed[id(each)] = pack(each, f"policy {number}", travels, later)
        return [packed[id(each)] for each in policy]

    def _draw(self, claim: Future[Any] | None) -> list[Task]:
        size, positions = self.meta_batch_size, self._progress.scheduler.positions(claim)
        return self.tasks.table.tasks(positions[self._rank * size :][:size])

    def _given(self, tasks: Sequence[Task] | None) -> Sequence[Task] | None:
        if tasks is None:
            return None
        given = as_tasks(tasks)
        self.tasks.positions(given)
        if not 1 <= len(given) <= self.meta_batch_size:
            raise ConfigError(
                f"this Sampler runs 1 to meta_batch_size={self.meta_batch_size} tasks at a time, "
                f"but was given {len(given)}"
            )
        return given

    def _collect(
        self,
        policy: Policy | list[PackedPolicy],
        batch: Sequence[Task] | Future[Any],
        episodes: int,
        training: bool,
    ) -> Rollouts:
        """Run a meta-batch that was given, or claimed from the scheduler."""
        tasks = self._draw(batch) if isinstance(batch, Future) else batch
        recording = self._record(self._request(policy, tasks, episodes))
        rollouts = assemble(recording, self._slots, self._stack, tasks)
        self._check(rollouts)
        self._progress.collects += 1
        self._diverged_episodes += int(rollouts.diverged.sum())
        if training:
            self._progress.learn(rollouts, recording.memories)
        if self._unwrapped is not None:
            self._unwrapped.append(unwrapped(rollouts, recording, self._slots))
        return rollouts

    def _request(
        self, policy: Policy | list[PackedPolicy], tasks: Sequence[Task], episodes: int
    ) -> Request:
        """The next collect, with random streams that follow from the seed and its number."""
        run, first = (self.seed, self._progress.collects), self._rank * self.meta_batch_size
        if isinstance(policy, list):
            keys = [key_of("task policy", *run, first + row) for row in range(len(policy))]
        else:
            keys = [key_of("policy", *run, self._rank)]
        indices = np.repeat(self.tasks.positions(tasks), self.envs_per_task)
        slots = first * self.envs_per_task + np.arange(len(indices))
        seeds, varied = derive(key_of("slots", *run), slots), self._progress.randomization.current()
        raw = self._unwrapped is not None and bool(self.wrappers)
        return Request(
            indices, seeds, self.envs_per_task, episodes, self.wrappers, varied, policy, keys, raw
        )

    def _record(self, request: Request) -> Recording:
        try:
            self._collecting = threading.current_thread()
            recording: Recording = self._slots.record(request)
            return recording
        except Exception:
            if self._slots.interrupted:
                raise CancelledError("the Sampler was closed during this collect") from None
            raise
        finally:
            self._collecting = None

    def _check(self, rollouts: Rollouts) -> None:
        check_divergence(rollouts, self._slots.stepping.randomized)
        self._verify_too(rollouts)

    def _verify_too(self, data: Rollouts | Report) -> None:
        verifier = self._progress.verifier
        verifier.update(data)
        if self._verify and (report := verifier.report()).violations:
            raise ProtocolError(str(report))
