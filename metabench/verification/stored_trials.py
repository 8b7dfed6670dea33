"""What the trials of a data set reported, and whether their observations gave a goal away."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from metabench._util.arrays import Array, Bools, Ints
from metabench.runtime.dataset_format.batches import Cells
from metabench.runtime.wrapping.pixels import state_parts
from metabench.tasks.task_set import TaskSet
from metabench.verification.goals import are_equal

REPORTED = "reported/"
"""The beginning of the names of the columns that hold entries of `env_info`."""


class StoredTrials:
    """One append of a data set, whose trials have `episodes` episodes each.

    Attributes:
        sent: the task that each trial was sent.
    """

    def __init__(self, cells: Mapping[str, Cells], episodes: int) -> None:
        self._cells, self._episodes = cells, episodes
        steps, (within, changes) = cells["rewards"].offsets, cells[f"{REPORTED}step"]
        assert steps is not None
        assert changes is not None
        self._first_steps, self._lengths = steps[:-1], np.diff(steps)
        self._changes = np.repeat(self._first_steps, np.diff(changes)) + within
        """The number, among all steps, of each one at which the reports changed."""
        sent = cells["task_id"].values.reshape(-1, episodes)
        self.sent: list[int] = sent[:, 0].tolist()
        inside = (within >= 0) & (within < np.repeat(self._lengths, np.diff(changes)))
        ordered = inside.all() and (np.diff(self._changes) > 0).all()
        if not (ordered and np.isin(self._first_steps[::episodes], self._changes).all()):
            raise ValueError("a trial does not say what its steps reported")
        if (sent != sent[:, :1]).any():
            raise ValueError("the episodes of a trial were sent different tasks")

    def reports(self, names: list[str]) -> tuple[Bools, dict[str, Array]]:
        """`valid`, and these entries of `env_info`, `(trials, episodes, steps, ...)`.

        An axis along which nothing changes has the length 1.
        """
        first, lengths = (
            x.reshape(-1, self._episodes, 1) for x in (self._first_steps, self._lengths)
        )
        if len(self._changes) == len(first):
            first, lengths = first[:, :1], lengths[:, :1]
        steps = np.arange(lengths.max() if self._cells[f"{REPORTED}step"].values.any() else 1)
        latest = self._latest(first + np.minimum(steps, lengths - 1))
        return steps < lengths, {
            name: self._cells[REPORTED + name].values[latest] for name in names
        }

    def as_sent(self) -> tuple[Bools, dict[str, Array]]:
        """What `reports` would give if each trial had reported the task that it was sent."""
        ids = np.reshape(self.sent, (-1, 1, 1))
        return np.ones(ids.shape, bool), {"task_id": ids}

    def first_with_goal(self, places: Mapping[str, slice]) -> int | None:
        """The first trial with an observation that holds its goal, in one of `goal_places`."""
        if f"{REPORTED}goal" not in self._cells:
            return None
        goals = self._cells[f"{REPORTED}goal"].values
        for name in sorted(places.keys() & self._cells.keys()):
            obs = self._cells[name].values
            if obs.ndim != 2 or not (shown := obs[:, places[name]]).any():
                continue
            rows = np.flatnonzero(shown.any(axis=1))
            steps = self._first_steps[rows] if name.startswith("last_obs") else rows
            own = goals[self._latest(steps), : shown.shape[1]]
            if len(found := steps[are_equal(shown[rows], own)]):
                episode = self._first_steps.searchsorted(found[0], side="right") - 1
                return int(episode) // self._episodes
        return None

    def _latest(self, steps: Ints) -> Ints:
        """The report that holds at each of these steps."""
        return self._changes.searchsorted(steps, side="right") - 1


def goal_places(tasks: TaskSet) -> dict[str, slice]:
    """Where each column of observations would show the goal, with `Pixels` or without."""
    family = tasks.definitions[0]
    if (place := family.observation_parts.get("goal")) is None:
        return {}
    places = {"obs": place, "obs/full_state": place}
    if family.pixel_support:
        kept = state_parts({"goal": place}, family.observation_space, tasks)
        places |= {"obs/state": kept["goal"]} if kept else {}
    return places | {f"last_{name}": each for name, each in places.items()}
