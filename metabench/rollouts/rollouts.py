"""The episodes of one meta-batch, as arrays."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from metabench import cards, frames
from metabench.arrays import Array, Bools, Floats
from metabench.errors import ConfigError
from metabench.files import PathLike
from metabench.rollouts import archive
from metabench.rollouts.npz import open_npz
from metabench.tasks.task import Task


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rollouts:
    """Whole episodes for each task of a meta-batch.

    `rollouts[i]` is one task's part, whose arrays lack the task axis. A slice keeps that axis.

    Attributes:
        tasks: the task that each row was sent. `env_info["task_id"]` is what it reported.
        obs: what the policy saw, `(tasks, episodes, horizon, ...)`; a dict for a `Dict` space.
        actions: `(tasks, episodes, horizon, ...)`.
        rewards: `(tasks, episodes, horizon)`, as the wrappers gave them.
        terminated: `(tasks, episodes, horizon)`.
        truncated: `(tasks, episodes, horizon)`.
        valid: `(tasks, episodes, horizon)`, false in the padding after an early end.
        last_obs: the observation after each episode's last step, `(tasks, episodes, ...)`.
        returns: each episode's sum of rewards, `(tasks, episodes)`, never normalised.
        env_info: the environments' `info`, each entry `(tasks, episodes, horizon, ...)`.
        agent_info: the policy's extras, each entry `(tasks, episodes, horizon, ...)`.
        rules: the task set's `goal_visible`, `random_init` and `horizon`.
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

    @property
    def success(self) -> Bools | None:
        """Whether any step succeeded, `(tasks, episodes)`; None if the family has no success."""
        if "success" not in self.env_info:
            return None
        return np.asarray(np.logical_and(self.env_info["success"], self.valid).any(axis=-1))

    @property
    def final_success(self) -> Bools | None:
        """Whether the last step succeeded, `(tasks, episodes)`; None like `success`."""
        if "success" not in self.env_info:
            return None
        last = self.valid.sum(axis=-1, keepdims=True) - 1
        at_end = np.take_along_axis(self.env_info["success"], last, axis=-1)
        return np.asarray(np.logical_and(at_end, last >= 0)[..., 0])

    def save(self, path: PathLike) -> None:
        """Write an .npz file to exactly `path`, atomically. Opening it needs no pickle."""
        fields = {name: getattr(self, name) for name in archive.FIELDS}
        archive.write(path, self.tasks, self.rules, fields)

    @classmethod
    def load(cls, path: PathLike) -> Rollouts:
        """Read a file that `save` wrote.

        A task whose family is not registered in this process comes back as an
        `UnregisteredTask`, which has its `id`, `family`, `params` and `options` but cannot run.
        """
        with open_npz(path) as npz:
            stored = archive.Archive(npz)
            return cls(tasks=stored.tasks(), rules=stored.rules, **stored.read(stored.fields))

    def to_frame(self) -> frames.DataFrame:
        """A pandas row for each of the `tasks × episodes` episodes.

        The columns are `row` and `episode` (the first two axes), `task_id`, `family` and `goal_0`,
        ... as the environment reported them, `steps`, `return`, `success` and `final_success` where
        they are defined, and `parameters/...` for what was randomized.
        """
        axes = self.returns.ndim
        row, episode = np.indices(np.atleast_2d(self.returns).shape).reshape(2, -1)
        scores = {
            "steps": self.valid.sum(axis=-1),
            "return": self.returns,
            "success": self.success,
            "final_success": self.final_success,
        }
        reported = [name for name in ("task_id", "family", "goal") if name in self.env_info]
        drawn = [name for name in self.env_info if name.startswith("parameters/")]
        first = {name: self.env_info[name].take(0, axis=axes) for name in (*reported, *drawn)}
        columns = {"row": row, "episode": episode}
        for name in (*reported, *scores, *drawn):
            if (values := (first | scores)[name]) is not None:
                columns |= frames.spread(name, values.reshape(len(row), *values.shape[axes:]))
        return frames.frame(columns)

    def _repr_html_(self) -> str:
        scores = {"mean return": (self.returns, ".4g")}
        if self.success is not None and self.final_success is not None:
            scores["success"] = (self.success.astype(float), ".0%")
            scores["final success"] = (self.final_success.astype(float), ".0%")
        rows = (
            [row, task.family, task.id]
            + [f"{np.atleast_2d(values)[row].mean():{form}}" for values, form in scores.values()]
            for row, task in enumerate(self.tasks[:5])
        )
        means = {name: f"{x.mean():{form}}" for name, (x, form) in scores.items() if x.size}
        table = cards.table(("row", "family", "task id", *scores), rows, len(self))
        return cards.card(self._title(), means, table)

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
        parts = {name: _rows(getattr(self, name), index) for name in archive.FIELDS}
        return dataclasses.replace(self, tasks=tasks, **parts)

    def __repr__(self) -> str:
        mean = f", mean return {self.returns.mean():.4g}" if self.returns.size else ""
        return f"<{self._title()}{mean}>"


def _rows(value: Any, index: int | slice) -> Any:
    if isinstance(value, Mapping):
        return {key: _rows(part, index) for key, part in value.items()}
    return value[index]
