"""Many environments stepped together."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import Space, vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from metabench._util import arguments
from metabench._util.arrays import ALL, Array, Bools, Floats, Ints, any_true, rows_where
from metabench.envs.common import (
    BoundToTasks,
    find_task,
    locked,
    reset_options,
    slot_seeds,
    spread_over_families,
)
from metabench.envs.single import make
from metabench.errors import ConfigError, warn
from metabench.runtime.workers.pool import open_slots
from metabench.runtime.workers.supervisor import DEFAULT_RESTARTS, DEFAULT_TIMEOUT, Limits
from metabench.tasks.family import copy_for_user
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet, as_tasks


def make_vec(
    tasks: TaskSet,
    num_envs: int = 1,
    workers: int = 0,
    *,
    threads: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    timeout: float | None = DEFAULT_TIMEOUT,
    max_restarts: int = DEFAULT_RESTARTS,
    **options: Any,
) -> VectorEnv:
    """A `gymnasium.vector.VectorEnv` whose slots start spread evenly over the set's families.

    Args:
        workers: how many processes to start; with 0 the slots run here, on threads.
        threads: a cap on the threads of all workers together; by default, the usable CPUs.
        autoreset_mode: one of Gymnasium's three, or "next_step", "same_step" or "disabled".
        timeout: the seconds after which a silent worker counts as hung; None waits for ever.
        max_restarts: how often `reset` may replace each lost worker.
        options: any keyword of `make`, such as `resample`, `trial`, `wrappers` or `render_mode`.
    """
    num_envs, limits = arguments.integer("num_envs", num_envs), Limits(timeout, max_restarts)
    given = inspect.signature(make).bind(tasks, **options)
    given.apply_defaults()
    open_all = functools.partial(
        open_slots,
        tasks,
        num_envs,
        1,
        workers=workers,
        threads=threads,
        limits=limits,
        replay=False,
    )
    return VectorEnv(_autoreset_mode(autoreset_mode), open_slots=open_all, **given.arguments)


class VectorEnv(BoundToTasks, vector.VectorEnv[Any, Any, Any]):
    """What `mb.make_vec` returns. Every array that it takes or gives has a row for each slot.

    Attributes:
        num_envs: the number of sub-environments.
        autoreset_mode: Gymnasium's `AutoresetMode`, which says when an episode that has ended is
            reset.
        single_observation_space: the space of one slot's observation, after the wrappers.
        single_action_space: the space of one slot's action.
        observation_space: the space of the batched observations.
        action_space: the space of the batched actions.
    """

    single_observation_space: Space[Any]
    single_action_space: Space[Any]
    observation_space: Space[Any]
    action_space: Space[Any]

    def __init__(self, autoreset_mode: AutoresetMode, **options: Any) -> None:
        BoundToTasks.__init__(self, **options)
        self.num_envs = self._loop.size
        self._make_spaces()
        self.autoreset_mode = self.metadata["autoreset_mode"] = autoreset_mode
        self._loop.task_indices[:] = spread_over_families(self.tasks, self.num_envs)
        names = self.tasks.families
        if self._loop.resample == "within_family" and self.num_envs < len(names):
            warn(
                f"num_envs={self.num_envs} runs only {', '.join(names[: self.num_envs])}, of "
                f"{len(names)} families. Pass num_envs={len(names)} or more, or resample=True."
            )

    @property
    def task(self) -> tuple[Task, ...]:
        """Each slot's current task. Assigning to it is `set_task`."""
        return tuple(self.tasks[index] for index in self._live_loop.task_indices.tolist())

    @task.setter
    def task(self, tasks: Task | Sequence[Task]) -> None:
        self.set_task(tasks)

    @property
    def worker_pids(self) -> list[int | None]:
        """The workers' process ids, with None for one that is down."""
        return self._live_loop.slots.worker_pids

    @locked
    def set_task(self, tasks: Task | Sequence[Task]) -> None:
        """Give all slots one task, each slot its own, or each equal group of slots its own.

        `reset` must come before `step`. If one task is refused, no slot changes.
        """
        given = (tasks,) if isinstance(tasks, Task) else as_tasks(tasks)
        self._loop.set_task(ALL, self._share(self.tasks.positions(given).tolist()))

    @locked
    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode in every slot, or in those of `options["reset_mask"]`.

        Slot `i` is seeded with `seed + i`, or with `seed[i]`. `options["task"]` takes what
        `set_task` takes, or indices or ids in its place, and applies to the slots that are reset.

        Returns the observations `(num_envs, ...)` and `info`, whose arrays have a row for each slot.
        """
        loop, chosen = self._loop, reset_options(options)
        mask = self._mask(chosen.get("reset_mask"))
        positions = self._positions(chosen["task"]) if "task" in chosen else None
        if seed is not None:
            self._seed(seed, mask)
        if positions is not None:
            loop.set_task(rows_where(mask), positions[mask])
        if mask.any():
            self._reset(rows_where(mask))
        return self._observations(), self._info(mask)

    @locked
    def step(self, actions: Any) -> tuple[Any, Floats, Bools, Bools, dict[str, Any]]:
        """Apply actions `(num_envs, ...)`, clipped to the action space.

        Returns the observations `(num_envs, ...)`; the rewards, `terminated` and `truncated`, each
        `(num_envs,)`; and `info`.
        """
        loop, frame = self._loop, self._loop.frame
        actions = loop.actions.convert(actions, (self.num_envs,), "the actions")
        if self.autoreset_mode is AutoresetMode.NEXT_STEP and any_true(loop.ended):
            ended = loop.ended.copy()
            if not ended.all():
                loop.step(np.flatnonzero(~ended), actions)
            self._reset(rows_where(ended))
        else:
            loop.step(ALL, actions)
        outcome = frame.reward.copy(), frame.terminated.copy(), frame.truncated.copy()
        final = {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and any_true(loop.ended):
            ended = loop.ended.copy()
            final = {"final_obs": self._final_observations(ended), "_final_obs": ended.copy()}
            final |= {"final_info": self._info(ended), "_final_info": ended.copy()}
            self._reset(rows_where(ended))
        info = self._info(np.ones(self.num_envs, bool)) | final
        return self._observations(), *outcome, info

    @locked
    def render(self) -> tuple[Array, ...] | None:
        """For each slot, a picture `(height, width, 3)` or depths `(height, width)` in metres."""
        pictures = self._display.render(self._loop.slots)
        return tuple(pictures) if pictures else None

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self, "_live_loop"):  # Gymnasium 1.1 also closes one whose making failed.
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _make_spaces(self) -> None:
        self.single_observation_space, self.single_action_space = self._own_spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @locked
    def _run_trials(self, trial: int) -> None:
        """Go on as if made with `trial`, on the current tasks. `reset` must come before `step`."""
        trial, before = arguments.integer("trial", trial), self._loop
        if self.trial not in (None, trial):
            raise ConfigError(
                f"trial={trial}, but the environment was made with trial={self.trial}"
            )
        self._make_loop(before.slots, self.wrappers, before.resample, trial)
        self._loop.take_over(before)
        self._make_spaces()

    def _observations(self) -> Any:
        if self.render_mode == "human":
            self.render()
        return copy_for_user(self._live_loop.frame.obs)

    def _final_observations(self, ended: Bools) -> Any:
        obs = self._live_loop.frame.obs
        if self._info_kind != "full":  # No tensor holds Gymnasium's array of objects.
            return copy_for_user(obs)
        final_obs = np.full(self.num_envs, None, object)
        for slot in np.flatnonzero(ended):
            final_obs[slot] = copy_for_user(obs[slot])
        return final_obs

    def _info(self, mask: Bools) -> dict[str, Any]:
        loop = self._live_loop
        columns: dict[str, Any] = {name: values.copy() for name, values in self._reported.items()}
        if names := loop.slots.parameters:
            columns["parameters"] = dict(zip(names, loop.frame.parameters.T.copy(), strict=True))
        columns["family"] = self._family_names.take(columns["task_index"])
        info = _masked(columns if self._info_kind == "full" else self._as_numeric(columns), mask)
        if loop.slots.has_own_info:
            slots = np.flatnonzero(mask)
            for slot, own in zip(slots.tolist(), self._own_infos(slots), strict=True):
                self._add_info(info, own, slot)
        return info

    @locked
    def _set_slot_tasks(self, tasks: Mapping[int, object]) -> None:
        """`set_task` for some slots, with what `reset` takes as a task. The others go on drawing."""
        positions = [find_task(self.tasks, task) for task in tasks.values()]
        self._loop.set_task(np.array(list(tasks), np.intp), np.array(positions, np.intp))

    def _positions(self, tasks: Any) -> Ints:
        tasks = tasks.tolist() if isinstance(tasks, np.ndarray) else tasks
        several = isinstance(tasks, Iterable) and not isinstance(tasks, str | bytes | Mapping)
        given = tasks if several else [tasks]
        return self._share([find_task(self.tasks, task) for task in given])

    def _share(self, given: Sequence[int]) -> Ints:
        if not given or self.num_envs % len(given):
            raise ConfigError(
                f"{len(given)} tasks cannot be shared equally among {self.num_envs} slots: give one "
                "task, one for each slot, or one for each equal group of slots"
            )
        return np.repeat(given, self.num_envs // len(given))

    def _mask(self, given: object) -> Bools:
        mask = np.ones(self.num_envs, bool) if given is None else np.array(given)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ConfigError(f"reset_mask must be {self.num_envs} bools, got {given!r}")
        return mask

    def _seed(self, seed: Any, mask: Bools) -> None:
        if isinstance(seed, np.ndarray):
            seed = seed.tolist()
        if not isinstance(seed, list | tuple):
            self._loop.seed(rows_where(mask), slot_seeds(seed, self.num_envs)[mask])
            super().reset(seed=int(seed))
            return
        if len(seed) != self.num_envs:
            raise ConfigError(f"a list of seeds needs {self.num_envs} entries, got {len(seed)}")
        slots = [slot for slot in np.flatnonzero(mask) if seed[slot] is not None]
        if slots:
            seeds = np.concatenate([slot_seeds(seed[slot], 1) for slot in slots])
            self._loop.seed(np.array(slots), seeds)


def _masked(columns: dict[str, Any], mask: Bools) -> dict[str, Any]:
    """Add Gymnasium's mask `_name` beside every entry."""
    info: dict[str, Any] = {}
    for name, values in columns.items():
        info[name] = _masked(values, mask) if isinstance(values, dict) else values
        info[f"_{name}"] = mask.copy()
    return info


def _autoreset_mode(mode: object) -> AutoresetMode:
    for known in AutoresetMode:
        if mode in (known, known.value, known.name.lower(), known.name.lower().replace("_", "-")):
            return known
    raise ConfigError(
        f"autoreset_mode must be 'next_step', 'same_step' or 'disabled', got {mode!r}"
    )
