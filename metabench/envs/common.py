"""What the single and the vector environment share."""

from __future__ import annotations

import contextlib
import copy
import functools
import numbers
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar, cast

import numpy as np
from gymnasium import Space

from metabench._util import arguments, migration
from metabench._util.arrays import ALL, Keys, Rows
from metabench._util.pickling import PickledByKind
from metabench._util.resources import CLOSE_GRACE, FORKED_WHILE_BUSY, after_fork
from metabench.envs.display import Display
from metabench.envs.trials import TrialLoop, trial_steps
from metabench.errors import ConfigError, ForeignTaskError, WorkerError
from metabench.runtime.loop import EpisodeLoop, Player, Resample, StopPlaying, stepping_for
from metabench.runtime.randomization import Randomization, Randomize
from metabench.runtime.slots import Slots, Stepping, info_names
from metabench.runtime.workers.pool import restore_slots
from metabench.runtime.wrapping import Wrapper
from metabench.tasks.curricula import Lesson
from metabench.tasks.keyed import HALF_BITS
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet, runnable
from metabench.wrappers.names import WrapperLike, as_wrappers

Method = TypeVar("Method", bound=Callable[..., Any])

_MINARI_OPTIONS = ("minari_autoseed", "metabench")
"""Minari's DataCollector passes the first on, and our datasets' episodes store the second."""

_REBUILT = {
    "_lock",
    "_live_loop",
    "_randomization",
    "_display",
    "_open",
    "_family_names",
    "_reported",
    "_trial_info",
}
"""The attributes that a pickle describes in its own way. It holds all others as they are."""


def locked(method: Method) -> Method:
    """Make calls of an environment's method from several threads run one at a time."""

    @functools.wraps(method)
    def call(self: BoundToTasks, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return method(self, *args, **kwargs)

    return cast(Method, call)


class BoundToTasks(PickledByKind):
    """An environment that runs the tasks of one set, and no others."""

    _forked_while_busy = False
    _info_kind = "full"
    """Or "numeric"; or "torchrl", which is like it, but keeps the ids whole."""

    def __init__(
        self,
        tasks: TaskSet,
        open_slots: Callable[[Stepping], Slots],
        render_mode: str | None,
        resample: Resample,
        randomize: Randomize | None,
        wrappers: Sequence[WrapperLike] | None,
        action_repeat: int,
        trial: int | None,
        info: str,
        **view: Any,
    ) -> None:
        self._randomization = Randomization(randomize, runnable(tasks))
        self._display = Display(tasks, render_mode, **view)
        self._info_kind = arguments.one_of("info", info, ("full", "numeric"))
        trial = None if trial is None else arguments.integer("trial", trial)
        self._start(
            tasks, open_slots, as_wrappers(wrappers), check_resample(resample), action_repeat, trial
        )

    def _start(
        self,
        tasks: TaskSet,
        open_slots: Callable[[Stepping], Slots],
        wrappers: tuple[Wrapper, ...],
        resample: Resample,
        action_repeat: int,
        trial: int | None,
    ) -> None:
        self._make_lock()
        slots = open_slots(stepping_for(tasks, self._randomization, wrappers, action_repeat))
        try:
            self._make_loop(slots, wrappers, resample, trial)
            self._randomization.check_seen(bool(self._live_loop.stack.pixels or self._display.mode))
        except BaseException:
            slots.close()
            raise
        self._open = True
        if action_repeat > 1:
            self._display.metadata["render_fps"] /= action_repeat
        self.render_mode, self.metadata = self._display.mode, dict(self._display.metadata)
        names = np.array([family.name for family in self.tasks.definitions], object)
        self._family_names = names[self.tasks.family_indices]

    def _make_loop(
        self, slots: Slots, wrappers: tuple[Wrapper, ...], resample: Resample, trial: int | None
    ) -> None:
        if trial is None:
            loop = EpisodeLoop(slots, wrappers, online=True, resample=resample)
        else:
            loop = TrialLoop(slots, wrappers, resample, trial, self._randomization)
        loop.seed(ALL, slot_seeds(arguments.seed_or_entropy(None), slots.size))
        self._live_loop = loop
        self._trial_info = loop.info if isinstance(loop, TrialLoop) else {}
        self._reported = {name: loop.frame.records[name] for name in info_names(slots)}
        self._reported |= self._trial_info

    @property
    def tasks(self) -> TaskSet:
        """The set that the environment is bound to, for good."""
        return self._live_loop.tasks

    @property
    def wrappers(self) -> tuple[Wrapper, ...]:
        """The wrappers that it was made with, and with `trial` also `EpisodeEnd`."""
        return self._live_loop.stack.wrappers

    @property
    def trial(self) -> int | None:
        """How many episodes of one task look like one, or None if it was made without `trial`."""
        return self._live_loop.trial if isinstance(self._live_loop, TrialLoop) else None

    @property
    def max_path_length(self) -> int:
        """The most calls of `step` after a reset. That is the horizon, under Meta-World's name for it.

        It counts decisions under `action_repeat`, and with `trial` the steps of a whole trial.
        """
        return trial_steps(self.trial or 1, self._live_loop.slots.horizon)

    @max_path_length.setter
    def max_path_length(self, steps: int) -> None:
        raise ConfigError(f"the horizon is a rule of the tasks: give the benchmark horizon={steps}")

    @property
    def observation_parts(self) -> Mapping[str, slice]:
        """Where the named parts of a flat observation lie, such as "hand.position" and "goal"."""
        return dict(self._live_loop.stack.observation_parts)

    @property
    def lessons(self) -> dict[str, Lesson]:
        """Each randomized parameter's current lesson. Only a Sampler advances them by itself."""
        return self._randomization.lessons

    @locked
    def set_lesson(self, parameter: str, lesson: int) -> None:
        """Draw `parameter` from its curriculum's `lesson`-th lesson, from the next reset on."""
        self._randomization.set_lesson(parameter, lesson)

    @locked
    def sample_tasks(self, count: int, seed: int | None = None) -> list[Task]:
        """Draw `count` tasks from the environment's set; by default with its `np_random`."""
        generator: np.random.Generator = self.np_random  # type: ignore[attr-defined]
        return self.tasks.sample(count, int(generator.integers(2**48)) if seed is None else seed)

    @property
    def _loop(self) -> EpisodeLoop:
        if self._forked_while_busy:
            raise WorkerError(FORKED_WHILE_BUSY)
        if not self._open:
            raise ConfigError("this environment has been closed: make a new one")
        return self._live_loop

    def _own_spaces(self) -> tuple[Space[Any], Space[Any]]:
        """Copies, because a space holds a random generator that environments must not share."""
        spaces = (self._loop.stack.observation_space, self.tasks.definitions[0].action_space)
        copies = copy.deepcopy(spaces)
        for space in copies:
            space.seed()
        return copies

    def _as_numeric(self, info: dict[str, Any]) -> dict[str, Any]:
        """`info` without text. "numeric" also halves the ids, since JAX's integers have 32 bits."""
        del info["family"]
        for name in info.keys() & {"task_id", "start_id"} if self._info_kind == "numeric" else ():
            info[name] = np.stack(np.divmod(info[name], 2**HALF_BITS), axis=-1).astype(np.int32)
        if not all(family.reads_task for family in self.tasks.definitions):
            info["task_unread"] = np.ones_like(info["step"], bool)  # `family` told the verifier.
        return info

    def _own_infos(self, slots: Rows) -> list[dict[str, Any]]:
        """The entries that adapted environments add to `info`."""
        infos = self._live_loop.slots.own_infos(slots)
        if taken := self._trial_info:
            infos = [{f"env_{k}" if k in taken else k: v for k, v in own.items()} for own in infos]
        if self._info_kind == "full":
            return infos
        return [{name: v for name, v in info.items() if _is_numeric(v)} for info in infos]

    def _reset(self, slots: Rows) -> None:
        self._loop.reset(slots, self._randomization.current())

    def _play(self, player: Player, episodes: int | None, seed: int | None) -> None:
        """Run whole episodes of the current tasks; with `episodes=None`, until the player stops."""
        loop = self._loop
        if seed is not None:
            loop.seed(ALL, slot_seeds(seed, loop.size))
        each = np.full(loop.size, episodes or sys.maxsize)
        with contextlib.suppress(StopPlaying):
            loop.play(player, each, self._randomization.current())

    def _release(self) -> None:
        self._open = False
        self._live_loop.slots.interrupt()
        if self._lock.acquire(timeout=CLOSE_GRACE):  # From now on, calls are refused.
            self._lock.release()
        self._live_loop.slots.close()
        self._display.close()

    def _make_lock(self) -> None:
        self._lock = threading.RLock()
        after_fork(self, BoundToTasks._replace_lock)

    def _replace_lock(self) -> None:
        self._forked_while_busy |= not self._lock.acquire(blocking=False)
        self._lock = threading.RLock()

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # Two environments cannot share one simulation.

    def __getstate__(self) -> dict[str, Any]:
        return _LockedState(self)

    def _state(self) -> dict[str, Any]:
        loop = self._live_loop
        return {
            "tasks": loop.tasks,
            "action_repeat": loop.slots.stepping.action_repeat,
            "trial": self.trial,
            "resample": loop.resample,
            "randomize": self._randomization.state_dict(),
            "wrappers": loop.stack.wrappers,
            "display": self._display.state_dict(),
            "slots": loop.slots.state_dict(),
            "loop": loop.state_dict(),
            "attributes": {name: v for name, v in vars(self).items() if name not in _REBUILT},
            "open": self._open,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        saved = migration.environment_state(saved)
        tasks = saved["tasks"]
        self._randomization = Randomization.from_state_dict(saved["randomize"], tasks)
        self._display = Display(tasks, **saved["display"])
        open_slots = functools.partial(restore_slots, tasks, saved=saved["slots"])
        options = saved["wrappers"], saved["resample"], saved["action_repeat"], saved.get("trial")
        self._start(tasks, open_slots, *options)
        self._live_loop.load_state_dict(saved["loop"])
        for name, value in saved["attributes"].items():
            setattr(self, name, value)
        if not saved["open"]:
            self._release()


class _LockedState(dict[str, Any]):
    """Pickles and copies as the environment's state, with its lock held until the last entry is done.

    The wrappers are not copied beforehand, so that objects which share one go on sharing it.
    """

    def __init__(self, env: BoundToTasks) -> None:
        self._env = env

    def __reduce__(self) -> Any:
        def items() -> Iterator[tuple[str, Any]]:
            with self._env._lock:
                yield from self._env._state().items()

        return dict, (), None, None, items()


def check_resample(resample: object) -> Resample:
    """`resample`, if it is one of its four values."""
    if not isinstance(resample, str):
        return arguments.flag("resample", resample)
    if resample not in ("within_family", "until_set"):
        raise ConfigError(
            f'resample must be True or False, "within_family" or "until_set", got {resample!r}'
        )
    return cast(Resample, resample)


def _is_numeric(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float)


def slot_seeds(seed: int, count: int) -> Keys:
    """`seed`, `seed + 1`, ..., as Gymnasium's vector environments seed theirs."""
    first = arguments.integer("seed", seed, minimum=0) % 2**64
    return np.arange(count, dtype=np.uint64) + np.uint64(first)


def reset_options(options: object) -> Mapping[str, Any]:
    """`options`, if a reset understands all of them."""
    if options is not None and not isinstance(options, Mapping):
        raise ConfigError(f"options must be a dict, such as {{'task': task}}, got {options!r}")
    known = ("task", "reset_mask")
    for name in options or ():
        if name not in (*known, *_MINARI_OPTIONS):
            raise ConfigError(f"reset has no option {name!r}. It has {arguments.quoted(known)}.")
    return options or {}


def find_task(tasks: TaskSet, task: object) -> int:
    """The position of a `Task`, or of the task with this index or id, as `reset` takes them."""
    if isinstance(task, np.ndarray) and task.ndim == 0:
        task = task.item()
    if isinstance(task, Task):
        return tasks.position(task)
    if isinstance(task, bool) or not isinstance(task, numbers.Integral):
        raise ConfigError(f"expected a Task, or its index or id, got {task!r:.80}")
    if 0 <= (number := int(task)) < len(tasks):
        return number
    if len(found := np.flatnonzero(tasks.ids == number)):
        return int(found[0])
    other = " It is the id of a task of another split." * (number in tasks.other_ids)
    raise ForeignTaskError(
        f"{number} is neither an index from 0 to {len(tasks) - 1} nor the id of a task of "
        f"{tasks.describe()}.{other}"
    )


def spread_over_families(tasks: TaskSet, count: int) -> Sequence[int]:
    """Positions for `count` slots: an even share for each family, which takes its tasks in order."""
    share, rest = divmod(count, len(tasks.members))
    shares = [np.resize(own, share + (n < rest)) for n, own in enumerate(tasks.members)]
    return list(np.concatenate(shares).tolist())
