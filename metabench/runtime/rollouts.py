"""The episodes of one meta-batch as arrays, and their .npz file with its JSON header."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import json
import numbers
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from metabench._util import frames
from metabench._util.arrays import Array, Bools, Floats
from metabench._util.files import Npz, PathLike, atomic_write, check_format, open_npz
from metabench._util.notebook import HasCard
from metabench._util.resources import check_fits
from metabench._util.trees import map_tree
from metabench.errors import ConfigError, FormatError
from metabench.runtime import minari_datasets, stacked
from metabench.runtime.plain_spaces import plain_space, space_from_plain
from metabench.runtime.transitions import Transitions
from metabench.tasks.task import Task, UnregisteredTask

FORMAT = 2
"""The second adds stacked frames. A file without any is written in the first."""
HEADER = "metabench"
INFO_FIELDS = ("env_info", "agent_info")
STEP_FIELDS = ("obs", "actions", "rewards", "terminated", "truncated", "valid")
FIELDS = (*STEP_FIELDS, "last_obs", "returns", *INFO_FIELDS)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rollouts(HasCard):
    """Whole episodes for each task of a meta-batch.

    `rollouts[i]` is one task's part, whose arrays lack the task axis. A slice keeps that axis.
    With `action_repeat`, the `horizon` axis counts decisions.

    Attributes:
        tasks: the task that each row was sent. `env_info["task_id"]` is what it reported.
        obs: what the policy saw, `(tasks, episodes, horizon, ...)`; a dict for a `Dict` space.
        actions: the policy's actions before clipping, `(tasks, episodes, horizon, ...)`.
        rewards: the rewards as the wrappers gave them, `(tasks, episodes, horizon)`.
        terminated: whether a step reached a terminal state, `(tasks, episodes, horizon)`.
        truncated: whether a step reached the time limit or diverged, `(tasks, episodes, horizon)`.
        valid: which steps really happened, `(tasks, episodes, horizon)`. It is false in the padding
            after an early end.
        last_obs: the observation after each episode's last step, `(tasks, episodes, ...)`.
        returns: each episode's sum of rewards, `(tasks, episodes)`, never normalised.
        env_info: the environments' `info`, each entry `(tasks, episodes, horizon, ...)`.
        agent_info: the policy's extras, each entry `(tasks, episodes, horizon, ...)`.
        rules: the task set's `goal_visible`, `random_init` and `horizon`.
        trial_episodes: how many consecutive episodes ran in one environment; None if the file that
            they were loaded from does not say.
        observation_space: the space of one observation. This and the next two may be None too.
        wrappers: the `repr` of each wrapper that the observations came through.
        action_repeat: the steps for which each action was held.
    """

    tasks: list[Task]
    obs: Any
    actions: Array
    rewards: Floats
    terminated: Bools
    truncated: Bools
    valid: Bools
    last_obs: Any
    returns: Floats
    env_info: dict[str, Array]
    agent_info: dict[str, Array]
    rules: dict[str, Any]
    trial_episodes: int | None = None
    observation_space: Space[Any] | None = None
    wrappers: tuple[str, ...] | None = None
    action_repeat: int | None = None

    @property
    def diverged(self) -> Bools:
        """Whether the simulation failed, which truncated the episode, `(tasks, episodes)`."""
        flags = self.env_info.get("diverged", False)  # Older files have none.
        return np.asarray(np.logical_and(flags, self.valid).any(axis=-1))

    @property
    def success(self) -> Bools | None:
        """Whether any step succeeded, `(tasks, episodes)`; None if the family has no success.

        An episode that `diverged` is unsolved.
        """
        if "success" not in self.env_info:
            return None
        solved = self.env_info.get("repeat_success", self.env_info["success"])
        return np.asarray(np.logical_and(solved, self.valid).any(axis=-1) & ~self.diverged)

    @property
    def final_success(self) -> Bools | None:
        """Whether the last step succeeded, `(tasks, episodes)`; None like `success`."""
        if "success" not in self.env_info:
            return None
        last = self.valid.sum(axis=-1, keepdims=True) - 1
        at_end = np.take_along_axis(self.env_info["success"], last, axis=-1)
        return np.asarray(np.logical_and(at_end, last >= 0)[..., 0])

    @property
    def next_obs(self) -> Any:
        """The observation after each step, like `obs`. An episode's last is its `last_obs`.

        The padding is zero. Every access builds a new array.
        """
        with self._copying("next_obs", 2 * size_of(self.obs)):  # One copy is temporary.
            return map_tree(functools.partial(_shift_obs, self.valid), self.obs, self.last_obs)

    def transitions(self) -> Transitions:
        """A copy of the valid steps as flat arrays `(steps, ...)`, each with its task."""
        valid, names = self.valid, ("actions", "rewards", "terminated", "truncated", "agent_info")
        share = np.count_nonzero(valid) / max(valid.size, 1)
        others = sum(size_of(getattr(self, name)) for name in (*names, "env_info"))
        with self._copying("transitions()", (2 * size_of(self.obs) + others) * share):
            steps = {name: _rows(getattr(self, name), valid) for name in ("obs", *names)}
            steps["next_obs"] = map_tree(
                functools.partial(_next_rows, valid), steps["obs"], self.last_obs
            )
            env_info = copy.copy(self.env_info)  # Keeps the class, which explains hidden entries.
            env_info.update(_rows(env_info, valid))
            task_row, episode, _ = np.nonzero(valid if valid.ndim == 3 else valid[None])
        return Transitions(**steps, task_row=task_row, episode=episode, env_info=env_info)

    @contextlib.contextmanager
    def _copying(self, what: str, size: float) -> Iterator[None]:
        """Explain a copy of `size` bytes that does not fit. Stacked frames grow when copied."""
        what = f"{what} of these {self._title()}"
        remedy = "Take one task at a time, as in `for part in rollouts`, or collect less at once."
        check_fits(int(size), what, remedy)
        try:
            yield
        except MemoryError:
            raise ConfigError(
                f"{what} would need {size / 1e9:,.1f} GB, which this process has not left. {remedy}"
            ) from None

    def save(self, path: PathLike) -> None:
        """Write an .npz file to exactly `path`, atomically. Opening it needs no pickle."""
        _write(path, self)

    @classmethod
    def load(cls, path: PathLike) -> Rollouts:
        """Read a file that `save` wrote.

        A task whose family is not registered in this process comes back as an
        `UnregisteredTask`, which has its `id`, `family`, `params` and `options` but cannot run.
        """
        with open_npz(path) as npz:
            stored = Archive(npz)
            about = {"rules": stored.rules, "trial_episodes": stored.trial_episodes}
            about |= stored.sampling
            return cls(tasks=stored.tasks(), **about, **map_tree(stored.read, stored.fields))

    def to_minari(self, dataset_id: str, **metadata: Any) -> Any:
        """Write a new local Minari dataset, such as "lab/push-v0", and return it.

        Each episode's `infos` and metadata have its `task_id`, `trial` and `trial_episode`.
        Pictures are stored without loss, and actions as the simulator applied them. Its
        `recover_environment()` gives an environment on these tasks.

        Args:
            metadata: `algorithm_name`, `author`, `author_email`, `code_permalink`, `description`.
                `overwrite=True` replaces a dataset of that id.
        """
        header = _describe(dict.fromkeys(self.tasks), self.rules)
        return minari_datasets.write(self, dataset_id, metadata, header)

    def to_frame(self) -> frames.DataFrame:
        """A pandas row for each of the `tasks × episodes` episodes.

        The columns are `row` and `episode` (the first two axes), `task_id`, `family` and `goal_0`,
        ... as the environment reported them, `steps`, `return`, `success` and `final_success` where
        they are defined, `diverged`, and `parameters/...` for what was randomized.
        """
        axes = self.returns.ndim
        row, episode = np.indices(np.atleast_2d(self.returns).shape).reshape(2, -1)
        scores = {
            "steps": self.valid.sum(axis=-1),
            "return": self.returns,
            "success": self.success,
            "final_success": self.final_success,
            "diverged": self.diverged,
        }
        reported = [name for name in ("task_id", "family", "goal") if name in self.env_info]
        drawn = [name for name in self.env_info if name.startswith("parameters/")]
        first = {name: self.env_info[name].take(0, axis=axes) for name in (*reported, *drawn)}
        columns = {"row": row, "episode": episode}
        for name in (*reported, *scores, *drawn):
            if (values := (first | scores)[name]) is not None:
                columns |= frames.spread(name, values.reshape(len(row), *values.shape[axes:]))
        return frames.frame(columns)

    def _title(self) -> str:
        episodes, horizon = self.valid.shape[-2:]
        tasks = "one task's" if self.valid.ndim == 2 else f"{len(self)} tasks ×"
        return f"Rollouts of {tasks} {episodes} episodes × {horizon} steps"

    def __len__(self) -> int:
        return len(self.tasks)

    def __iter__(self) -> Iterator[Rollouts]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice) -> Rollouts:
        if self.valid.ndim == 2:
            raise ConfigError(
                "these rollouts are one task's part already. For an episode, index the arrays, "
                "as in part.obs[0]."
            )
        if isinstance(index, slice):
            tasks = self.tasks[index]
        elif isinstance(index, bool) or not isinstance(index, numbers.Integral):
            raise ConfigError(
                f"rollouts are indexed by a task's position or a slice, got {index!r}"
            )
        elif not -len(self) <= index < len(self):
            raise IndexError(f"these rollouts have {len(self)} tasks, so there is no row {index}")
        else:
            tasks = [self.tasks[index]]
        parts = {name: _rows(getattr(self, name), index) for name in FIELDS}
        return dataclasses.replace(self, tasks=tasks, **parts)

    def __repr__(self) -> str:
        mean = f", mean return {self.returns.mean():.4g}" if self.returns.size else ""
        return f"<{self._title()}{mean}>"


def _rows(value: Any, index: int | slice | Bools) -> Any:
    return map_tree(lambda array: array[index], value)


def size_of(value: Any, copied: bool = True) -> int:
    """The bytes of an array, or of a dict of those. Stacked frames overlap until they are copied."""
    if isinstance(value, Mapping):
        return sum(size_of(part, copied) for part in value.values())
    return int(value.nbytes) // (1 if copied else stacked.frame_count(value))


def _next_rows(valid: Bools, obs: Array, last_obs: Array) -> Array:
    """What follows each of the valid steps' observations `(steps, ...)`."""
    lengths = valid.sum(axis=-1)
    next_obs = np.roll(obs, -1, axis=0)
    next_obs[lengths[lengths > 0].cumsum() - 1] = last_obs[lengths > 0]
    return next_obs


def _shift_obs(valid: Bools, obs: Array, last_obs: Array) -> Array:
    continues, has_predecessor = np.zeros_like(valid), valid.copy()
    continues[..., :-1], has_predecessor[..., 0] = valid[..., 1:], False
    next_obs = np.zeros(obs.shape, obs.dtype)
    next_obs[continues] = obs[has_predecessor]
    next_obs[valid & ~continues] = last_obs[valid.any(axis=-1)]
    return next_obs


def unread_families(tasks: Iterable[Any]) -> list[str]:
    """The families among `tasks` that report what they were given, and not what they ran."""
    return sorted({t.family for t in tasks if not getattr(t, "definition", t).reads_task})


def _describe(tasks: Collection[Any], rules: Mapping[str, Any]) -> dict[str, Any]:
    """What a file or a dataset says of its tasks."""
    return {
        "rules": dict(rules),
        "tasks": [
            {"id": t.id, "family": t.family, "options": dict(t.options), "params": dict(t.params)}
            for t in tasks
        ],
        "without_get_task": unread_families(tasks),
    }


def _write(path: PathLike, rollouts: Rollouts) -> None:
    arrays: dict[str, Array] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    stacks: dict[str, int] = {}

    def store(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): store(f"{name}/{key}", part) for key, part in value.items()}
        array = np.asarray(value)
        if array.dtype.hasobject:
            raise ConfigError(f"cannot save {name}: it holds Python objects, not numbers or text")
        while name in arrays:
            name += "_"
        if (count := stacked.frame_count(array)) > 1:
            array, stacks[name] = stacked.as_frames(array), count
        shapes[name] = array.shape
        if array.dtype.kind == "U":
            array = _without_repeats(array)
        arrays[name] = np.ascontiguousarray(array) if array.flags.f_contiguous else array
        return name

    space = rollouts.observation_space
    header = {
        "format": 1,
        **_describe(rollouts.tasks, rollouts.rules),
        "fields": {name: store(name, getattr(rollouts, name)) for name in FIELDS},
        "shapes": shapes,
        "trial_episodes": rollouts.trial_episodes,
        "observation_space": None if space is None else plain_space(space),
        "wrappers": rollouts.wrappers,
        "action_repeat": rollouts.action_repeat,
    }
    if stacks:
        header |= {"format": FORMAT, "stacks": stacks}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {HEADER: np.array(json.dumps(header).encode()), **arrays}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _without_repeats(text: Array) -> Array:
    """`text` with length 1 on each axis after the first along which it does not change."""
    for axis in reversed(range(1, text.ndim)):
        first = text[(slice(None),) * axis + (slice(0, 1),)]
        if text.strides[axis] == 0 or (text == first).all():
            text = first
    return text


class Archive:
    """An open rollouts file.

    Attributes:
        records: what the header says about each task.
        fields: the name of each field's array, in nested dicts like the fields themselves.
        shape: that of `valid`.
        sampling: the rollouts' `observation_space`, `wrappers` and `action_repeat`.
    """

    def __init__(self, npz: Npz) -> None:
        if HEADER not in npz.names:
            raise FormatError(
                f"{npz.path} was not written by Rollouts.save: it has no {HEADER!r} entry. "
                "`metabench verify` and numpy.load read other .npz files."
            )
        self._npz = npz
        try:
            header = json.loads(npz.read(HEADER).item())
        except FormatError:
            raise
        except (ValueError, TypeError, RecursionError):
            raise self._damaged("its header is not JSON") from None
        check_format(header, npz.path, "rollouts file", FORMAT)
        try:
            self.rules = dict(header["rules"])
            unread = header.get("without_get_task", ())
            self.records = [
                UnregisteredTask(**record, reads_task=record["family"] not in unread)
                for record in header["tasks"]
            ]
            self.fields = {name: header["fields"][name] for name in FIELDS}
            self.fields |= {name: dict(self.fields[name]) for name in INFO_FIELDS}
            self._shapes = {name: tuple(shape) for name, shape in header["shapes"].items()}
            self._stacks = dict(header.get("stacks", {}))
            self.shape = self._shapes[self.fields["valid"]]
            self.trial_episodes = header.get("trial_episodes")
            space, wrappers = header.get("observation_space"), header.get("wrappers")
            self.sampling = {
                "observation_space": None if space is None else space_from_plain(space),
                "wrappers": None if wrappers is None else tuple(wrappers),
                "action_repeat": header.get("action_repeat"),
            }
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise self._damaged(f"its header is incomplete: {error}") from None
        rows = self.shape[0] if len(self.shape) == 3 else 1
        if len(self.shape) not in (2, 3) or rows != len(self.records):
            raise self._damaged(f"{len(self.records)} tasks do not fit arrays of {self.shape}")
        trial = 1 if self.trial_episodes is None else self.trial_episodes
        if type(trial) is not int or trial < 1 or self.shape[-2] % trial:
            raise self._damaged(f"trials of {trial!r} episodes do not fit arrays of {self.shape}")

    def tasks(self) -> list[Any]:
        """The tasks that were sent, each an `UnregisteredTask` if its family is unknown here."""
        tasks: list[Task | UnregisteredTask] = []
        for record in self.records:
            try:
                task = Task(record.family, record.params, record.options)
            except (ConfigError, ImportError):
                tasks.append(record)
                continue
            if task.id != record.id:
                raise self._damaged(f"{task!r} does not have the stored id {record.id}")
            tasks.append(task)
        return tasks

    def read(self, name: str) -> Array:
        """The array that a leaf of `fields` names."""
        array, shape = self._checked(name, self._npz.read(name)), self._shapes[name]
        if (count := self._stacks.get(name)) is not None:
            if array.ndim < 4 or count != array.shape[-4] - self.shape[-1] + 1 or count < 2:
                raise self._damaged(f"{name} of the shape {shape} cannot stack {count} frames")
            return stacked.as_stacks(array, array.shape[-4] - self.shape[-1] + 1)
        return array if array.shape == shape else np.broadcast_to(array, shape)

    def task_part(self, name: str, row: int) -> Array:
        """One task's part `(1, episodes, horizon, ...)` of the per-step array called `name`."""
        stored = self._checked(name, self._npz.mapped(name))
        if stored.shape[: len(self.shape)] != self.shape:
            raise self._damaged(f"{name} has the shape {stored.shape}, and valid {self.shape}")
        return stored[row : row + 1] if len(self.shape) == 3 else stored[None]

    def _checked(self, name: str, stored: Array) -> Array:
        shape = self._shapes.get(name, ())
        fits = len(shape) == stored.ndim and all(
            size == full or (size == 1 and stored.dtype.kind == "U")
            for size, full in zip(stored.shape, shape, strict=True)
        )
        if not fits:
            raise self._damaged(f"{name} has the shape {stored.shape} instead of {shape}")
        return stored

    def _damaged(self, cause: str) -> FormatError:
        return FormatError(f"the rollouts file {self._npz.path} is damaged or edited: {cause}")
