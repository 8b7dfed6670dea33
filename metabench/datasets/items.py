"""Which episodes make up each item of a data set: trials, or windows of a history."""

from __future__ import annotations

import numpy as np

from metabench._util.arrays import Ints
from metabench.runtime.dataset_format.batches import TRIALS
from metabench.runtime.dataset_format.folder import Folder


class Trials:
    """Each trial is an item.

    Attributes:
        count: the number of items.
        run: how many episodes of an item lie side by side in the table.
    """

    def __init__(self, folder: Folder) -> None:
        assert folder.layout
        self.count, self.run = int(folder.first_trials[-1]), folder.layout.trial_episodes

    def rows(self, items: Ints) -> Ints:
        """The table's row at which each run of these items begins, `(items, runs)`."""
        return items[:, None] * self.run


class Windows:
    """Each episode of a history begins an item, if enough episodes follow it. See `Trials`.

    Attributes:
        longest: the episodes of the longest history.
    """

    run = 1

    def __init__(self, folder: Folder, window: int, stride: int) -> None:
        assert folder.layout
        self._trial_episodes = folder.layout.trial_episodes
        self._steps = np.arange(window) * stride
        self._trials, self._first_trials = _histories(folder)
        lengths = np.diff(self._first_trials, append=len(self._trials)) * self._trial_episodes
        counts = np.maximum(lengths - (window - 1) * stride, 0)
        self._first_items = counts.cumsum() - counts
        self.count, self.longest = int(counts.sum()), int(lengths.max())

    def rows(self, items: Ints) -> Ints:
        history = self._first_items.searchsorted(items, side="right") - 1
        episodes = (items - self._first_items[history])[:, None] + self._steps
        trial, within = np.divmod(episodes, self._trial_episodes)
        trials = self._trials[self._first_trials[history, None] + trial]
        return np.asarray(trials * self._trial_episodes + within)


def _histories(folder: Folder) -> tuple[Ints, Ints]:
    """All trials, one history after another as they began, and where each history begins."""
    ids, numbers = (_of_each_trial(folder, name) for name in ("task_id", "history"))
    first = np.arange(len(ids))
    continuing = np.flatnonzero(numbers >= 0)
    tasks = np.unique(ids[continuing], return_inverse=True)[1]
    keys = tasks << 32 | numbers[continuing]
    _, firsts, history = np.unique(keys, return_index=True, return_inverse=True)
    first[continuing] = continuing[firsts][history]
    order = first.argsort(kind="stable")
    return order, np.flatnonzero(np.diff(first[order], prepend=-1))


def _of_each_trial(folder: Folder, name: str) -> Ints:
    """A column's value in each trial's first row."""
    assert folder.layout
    column, episodes = folder.layout.columns[name], folder.layout.trial_episodes
    values = np.empty(folder.first_trials[-1], column.dtype)
    appends = folder.first_trials[:-1], folder.index[:, TRIALS], folder.positions(name)[1]
    for first, count, position in zip(*(each.tolist() for each in appends), strict=True):
        data = folder.read(position, count * episodes * column.size)
        values[first : first + count] = np.frombuffer(data, column.dtype)[::episodes]
    return values
