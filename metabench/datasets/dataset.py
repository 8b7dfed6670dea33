"""`mb.Dataset`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from metabench._util import arguments, files
from metabench._util.arrays import Array, Ints, as_array
from metabench._util.resources import check_fits
from metabench._util.text import counted
from metabench.datasets.items import Trials, Windows
from metabench.errors import ConfigError, FormatError
from metabench.runtime.dataset_format import batches
from metabench.runtime.dataset_format.folder import TABLE, Folder
from metabench.runtime.dataset_format.layout import flatten, unflatten
from metabench.tasks.task_set import TaskSet

_STEP_FIELDS = ("actions", "labels", "rewards", "terminated", "truncated", "success")


class Dataset:
    """The trials that a `DatasetWriter` stored, or windows of their histories.

    `data[i]` is a dict of arrays over the `data.length` steps of one item: `obs` (a dict for a
    `Dict` space), `actions` as they were applied, `rewards`, `terminated`, `truncated`, `valid`,
    and `success` and `labels` if there are any. Its episodes follow one another without gaps. The
    padding after them is zero, and `valid` is false there. `last_obs` `(episodes, ...)` has the
    observation after each episode, and `task_id` is one number.

    `data[indices]` gives the same with a leading batch axis. The data set stays on disk, and works
    in PyTorch's `DataLoader`, with workers too. It needs the extra `data`.

    Args:
        path: the data set's folder. Appends that are finished later are not seen.
        window: make each item this many episodes of one history, as Algorithm Distillation does.
            Every episode begins a window, if enough episodes follow it.
        stride: a window takes every `stride`-th episode.

    Attributes:
        episodes: the number of episodes in an item.
        length: the number of steps that an item is padded to.
        trials: the number of trials in the data set.
        steps: the number of valid steps in the data set.
        observation_space: the space of one observation, after the wrappers.
        action_space: the space of one action or label.
        rules: the task set's `goal_visible`, `random_init` and `horizon`.
        wrappers: the `repr` of each wrapper that the observations came through, or None if the
            rollouts did not say.
        action_repeat: the simulator's steps for each action, or None if the rollouts did not say.
        has_labels: whether items have `labels`.
        metadata: what the writer was given.
        fingerprint: a hash of the tasks and of all appends. It does not depend on `metadata`,
            `window` or `stride`.
    """

    def __init__(self, path: files.PathLike, window: int | None = None, stride: int = 1) -> None:
        stride = arguments.integer("stride", stride)
        window = None if window is None else arguments.integer("window", window)
        if stride > 1 and (window or 1) == 1:
            raise ConfigError(
                "stride= spaces the episodes of a window, so it needs window=2 or more"
            )
        self._folder = folder = Folder(path)
        if folder.layout is None:
            raise FormatError(f"the data set {path} has no trials yet")
        self._layout = layout = folder.layout
        self._items = Trials(folder) if window is None else Windows(folder, window, stride)
        if isinstance(self._items, Windows) and not self._items.count:
            raise ConfigError(
                f"window={window} with stride={stride} does not fit in any history of {path}: the "
                f"longest has {counted(self._items.longest, 'episode')}"
            )
        self.episodes = window or layout.trial_episodes
        self.length = self.episodes * layout.decisions
        self.trials = int(folder.first_trials[-1])
        self.steps = int(folder.index[:, batches.STEPS].sum())
        self.observation_space, self.action_space = layout.observation_space, layout.action_space
        self.rules: dict[str, Any] = dict(folder.header["tasks"]["rules"])
        self.wrappers, self.action_repeat = layout.wrappers, layout.action_repeat
        self.has_labels = "labels" in layout.columns
        self.metadata: dict[str, Any] = folder.header["metadata"]
        self.fingerprint: str = folder.header["fingerprint"]
        self._fields = [name for name in _STEP_FIELDS if name in layout.columns]
        self._observed = [
            name
            for kind in ("obs", "last_obs")
            for name, _ in flatten(kind, self.observation_space)
        ]
        columns = [layout.columns[name] for name in (*self._observed, *self._fields)]
        self._item_size = sum(
            each.size * (self.length if each.per == "step" else self.episodes) for each in columns
        )

    @functools.cached_property
    def tasks(self) -> TaskSet:
        """The task set that the trials were drawn from. Only this needs its families registered."""
        return self._folder.tasks()

    def __len__(self) -> int:
        return self._items.count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> dict[str, Any]:
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(self)))
        items = as_array(index)
        is_whole = items.dtype.kind in "iu" or not items.size
        if items.ndim > 1 or isinstance(index, tuple) or not is_whole:
            raise ConfigError(
                f"a data set is indexed by a position, a list of those or a slice, got {index!r:.200}"
            )
        items = items.astype(np.int64)
        if (outside := (items < -len(self)) | (items >= len(self))).any():
            raise IndexError(
                f"this data set has {counted(len(self), 'item')}, so there is no {items[outside][0]}"
            )
        check_fits(items.size * self._item_size, f"{items.size:,} items", "Read fewer at a time.")
        with self._folder.reading(f"{TABLE} is invalid"):
            batch = self._read(items.reshape(-1) % len(self))
        return batch if items.ndim else _split(batch)[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """How PyTorch's `DataLoader` asks for the items of a batch."""
        return _split(self[indices])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tasks"}

    def __repr__(self) -> str:
        items = counted(len(self), "trial" if isinstance(self._items, Trials) else "window")
        return (
            f"<Dataset of {items} of {counted(self.episodes, 'episode')} in {self._folder.name}, "
            f"fingerprint={self.fingerprint}>"
        )

    def _read(self, items: Ints) -> dict[str, Any]:
        reader = _Reader(self._folder, self._items.rows(items), self._items.run)
        observed = {name: reader.column(name) for name in self._observed}
        return {
            "obs": unflatten("obs", self.observation_space, observed),
            **{name: reader.column(name) for name in self._fields},
            "valid": np.arange(self.length) < reader.lengths.sum(axis=1, keepdims=True),
            "last_obs": unflatten("last_obs", self.observation_space, observed),
            "task_id": reader.first_values("task_id"),
        }


class _Reader:
    """Reads the columns of some items, with one call to the system for each run of episodes.

    Args:
        rows: the table's row at which each run begins, `(items, runs)`.
        run: the episodes in a run.

    Attributes:
        lengths: the steps of each episode, `(items, episodes)`.
    """

    def __init__(self, folder: Folder, rows: Ints, run: int) -> None:
        assert folder.layout
        self._folder, self._columns, self._run = folder, folder.layout.columns, run
        self._count, self._runs = rows.shape
        self._length = self._runs * run * folder.layout.decisions
        first_rows = folder.first_trials * folder.layout.trial_episodes
        self._appends = first_rows.searchsorted(rows.ravel(), side="right") - 1
        self._rows = rows.ravel() - first_rows[self._appends]
        offsets = self._offsets("rewards")
        self.lengths = np.diff(offsets).reshape(self._count, self._runs * run)
        if ((self.lengths < 1) | (self.lengths > folder.layout.decisions)).any():
            raise ValueError("an episode has an impossible length")
        self._first_steps, self._steps = offsets[:, 0], offsets[:, -1] - offsets[:, 0]
        before = self.lengths.cumsum(axis=1) - self.lengths
        self._places = (before + self._length * np.arange(self._count)[:, None]).ravel()
        """Where each episode begins among the steps of all the items."""

    def column(self, name: str) -> Array:
        """`(items, length, ...)`, or `(items, episodes, ...)` for a value of each episode."""
        column = self._columns[name]
        size, values = column.size, self._folder.positions(name)[1][self._appends]
        per_step = column.per == "step"
        shape = (self._count, self._length) if per_step else self.lengths.shape
        out = np.zeros((*shape, *column.shape), column.dtype)
        if column.frames:
            self._decompress(name, values, out.reshape(-1, *column.shape))
        elif per_step:
            starts, positions = self._places[:: self._run] * size, values + self._first_steps * size
            self._folder.read_into(out, starts, self._steps * size, positions)
        else:
            self._fill(out, values + self._rows * size)
        return out

    def first_values(self, name: str) -> Array:
        """A column's value in each item's first episode, `(items,)`."""
        column, values = self._columns[name], self._folder.positions(name)[1][self._appends]
        out = np.zeros(self._count, column.dtype)
        self._fill(out, (values + self._rows * column.size)[:: self._runs])
        return out

    def _offsets(self, name: str) -> Ints:
        """Where each episode of each run begins in a column, and where the last one ends."""
        out = np.zeros((len(self._rows), self._run + 1), batches.offset_type(self._columns[name]))
        self._fill(out, self._folder.positions(name)[0][self._appends] + self._rows * out.itemsize)
        return out.astype(np.int64)

    def _fill(self, out: Array, positions: Ints) -> None:
        """Fill `out` in equal parts, one from each of `positions`."""
        size = out.nbytes // max(len(positions), 1)
        starts = np.arange(len(positions)) * size
        self._folder.read_into(out, starts, np.full(len(positions), size), positions)

    def _decompress(self, name: str, values: Ints, out: Array) -> None:
        column, offsets = self._columns[name], self._offsets(name)
        positions, sizes = (values[:, None] + offsets[:, :-1]).ravel(), np.diff(offsets).ravel()
        places, lengths = self._places, self.lengths.ravel()
        if column.per == "episode":
            places, lengths = np.arange(len(out)), np.ones(len(out), int)
        if (sizes > 2 * lengths * column.size + 1024).any():
            raise ValueError("an episode's pictures have an impossible size")
        episodes = (each.tolist() for each in (positions, sizes, places, lengths))
        for position, size, place, length in zip(*episodes, strict=True):
            data = self._folder.read(position, size)
            out[place : place + length] = batches.decompress(column, data, length)


def _split(batch: dict[str, Any]) -> list[dict[str, Any]]:
    """The items of a batch."""
    fields = [_split(value) if isinstance(value, dict) else value for value in batch.values()]
    return [dict(zip(batch, values, strict=True)) for values in zip(*fields, strict=True)]
