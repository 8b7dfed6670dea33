"""Turning rollouts into the columns of a data set."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from typing import Any, Literal

import numpy as np

from metabench._util.arrays import ALL, Array, Bools, Ints
from metabench.errors import ConfigError
from metabench.runtime import stacked
from metabench.runtime.dataset_format import batches
from metabench.runtime.dataset_format.batches import Cells
from metabench.runtime.dataset_format.layout import Column, Layout, flatten
from metabench.runtime.minari_datasets import space_like
from metabench.runtime.policies import ActionRules
from metabench.runtime.rollouts import Rollouts
from metabench.tasks.task_set import TaskSet

Part = tuple[str, Column, Cells]
_PICTURE_AXES = 3
_REPORTED = ("task_id", "goal", "start_id")


def tabulate(
    rollouts: Rollouts, tasks: TaskSet, labels: Any, continues: bool, threads: Executor
) -> tuple[Layout, dict[str, Cells]]:
    """The rollouts as a batch, which shares no memory with them. `threads` compress pictures."""
    _check(rollouts, tasks)
    assert rollouts.trial_episodes
    trials = _Trials(rollouts, threads)
    families = tasks.definitions
    rules = ActionRules(families[0].action_space, any(family.clips_actions for family in families))
    labels = rollouts.agent_info.get("labels") if labels is None else labels
    parts = [
        *trials.origins(continues),
        *(trials.steps(name, values) for name, values in flatten("obs", rollouts.obs)),
        *(trials.episodes(name, values) for name, values in flatten("last_obs", rollouts.last_obs)),
        trials.actions("actions", rollouts.actions, rules),
        *([] if labels is None else [trials.actions("labels", labels, rules)]),
        *trials.outcomes(),
        *trials.reports(),
    ]
    columns = {name: column for name, column, _ in parts}
    space, wrappers = rollouts.observation_space, rollouts.wrappers
    seen, last = (
        [(name, *columns[kind + name][:2]) for name, _ in flatten("", getattr(rollouts, kind))]
        for kind in ("obs", "last_obs")
    )
    if seen != last:
        raise ConfigError(f"last_obs must be like obs, whose parts are {seen}, but it has {last}")
    if space is None or seen != [(name, f"{x.dtype}", x.shape) for name, x in flatten("", space)]:
        # They come from an old file, or their observations have been replaced.
        space, wrappers = space_like(rollouts.obs, rollouts.valid.ndim), None
    sizes = rollouts.trial_episodes, rollouts.valid.shape[-1]
    layout = Layout(
        *sizes, rollouts.action_repeat, wrappers, space, families[0].action_space, columns
    )
    return layout, {name: cells for name, _, cells in parts}


def _check(rollouts: Rollouts, tasks: TaskSet) -> None:
    if not isinstance(rollouts, Rollouts):
        raise ConfigError(
            f"append takes the Rollouts of one collect, got a {type(rollouts).__name__}"
        )
    if not rollouts.tasks:
        raise ConfigError("these rollouts have no tasks, so there are no trials to append")
    if rollouts.trial_episodes is None:
        raise ConfigError(
            "these rollouts do not say how long their trials are. Tell them, with "
            "dataclasses.replace(rollouts, trial_episodes=...)."
        )
    if rollouts.trial_episodes < 1 or rollouts.valid.shape[-2] % rollouts.trial_episodes:
        raise ConfigError(
            f"each task has {rollouts.valid.shape[-2]} episodes, which are no whole trials of "
            f"{rollouts.trial_episodes}"
        )
    for rule, value in tasks.rules.items():
        if rollouts.rules.get(rule) != value:
            raise ConfigError(
                f"these rollouts were collected with {rule}={rollouts.rules.get(rule)}, but the "
                f"data set's tasks have {rule}={value}"
            )
    tasks.positions(rollouts.tasks)
    valid = rollouts.valid
    if not valid[..., 0].all() or (valid[..., 1:] & ~valid[..., :-1]).any():
        raise ConfigError(
            "`valid` must mark whole episodes, from their first step and without gaps"
        )


class _Trials:
    """Makes columns from the arrays of some rollouts."""

    def __init__(self, rollouts: Rollouts, threads: Executor) -> None:
        self._rollouts, self._threads = rollouts, threads
        self._leading = rollouts.valid.shape[:-1]
        self._valid: Bools = rollouts.valid.reshape(-1, rollouts.valid.shape[-1])
        self._lengths = np.count_nonzero(self._valid, axis=1)
        self._offsets = _offsets(self._lengths, np.int32)
        self._trial_episodes = rollouts.trial_episodes or 1

    def origins(self, continues: bool) -> Iterator[Part]:
        """Each episode's task, and which of that task's histories it belongs to."""
        ids = [task.id for task in self._rollouts.tasks]
        episodes = self._leading[-1]
        yield _part("task_id", "episode", np.repeat(np.array(ids, np.int64), episodes))
        history = np.full((len(ids), episodes), -1, np.int32)
        if continues:  # A meta-batch may hold a task twice.
            earlier: Counter[int] = Counter()
            for row, task_id in enumerate(ids):
                history[row] = earlier[task_id]
                earlier[task_id] += episodes // self._trial_episodes
            history += np.arange(episodes, dtype=np.int32) // self._trial_episodes
        yield _part("history", "episode", history.ravel())

    def steps(self, name: str, values: Any) -> Part:
        """A column with a value for each step."""
        values = self._rows(name, values, self._valid.shape[1:])
        if values.ndim - 2 != _PICTURE_AXES:
            return _part(name, "step", values[self._valid], self._offsets)
        episodes = [episode[:length] for episode, length in zip(values, self._lengths, strict=True)]
        return self._pictures(name, "step", episodes, stacked.frame_count(values))

    def episodes(self, name: str, values: Any) -> Part:
        """A column with a value for each episode."""
        values = self._rows(name, values, ())
        if values.ndim - 1 != _PICTURE_AXES:
            return _part(name, "episode", values.copy())
        return self._pictures(name, "episode", list(values[:, None]), 1)

    def actions(self, name: str, given: Any, rules: ActionRules) -> Part:
        """Actions or labels, as the simulator would take them."""
        converted = rules.convert(given, self._rollouts.valid.shape, f"the {name}")
        values = self._rows(name, converted, self._valid.shape[1:])[self._valid]
        taken = rules.prepare(values, ALL, lambda step: f"valid step {step} in the {name}")
        return _part(name, "step", taken.astype(rules.dtype, copy=False), self._offsets)

    def outcomes(self) -> Iterator[Part]:
        """The rewards, how each episode ended, and under which randomized parameters it ran."""
        rollouts, info = self._rollouts, self._rollouts.env_info
        for name in ("rewards", "terminated", "truncated"):
            yield self.steps(name, getattr(rollouts, name))
        if "success" in info:
            yield self.steps("success", info.get("repeat_success", info["success"]))
        yield self.episodes("return", rollouts.returns)
        yield self.episodes("diverged", rollouts.diverged)
        for name in sorted(name for name in info if name.startswith("parameters/")):
            yield self.episodes(name, info[name].take(0, axis=len(self._leading)))

    def reports(self) -> Iterator[Part]:
        """What the environment said that it ran: at a trial's first step, and at every change."""
        info: Mapping[str, Array] = self._rollouts.env_info
        reported = {
            name: self._rows(f"env_info[{name!r}]", info[name], self._valid.shape[1:])
            for name in _REPORTED
            if name in info
        }
        changed = np.zeros(self._offsets[-1], bool)
        changed[self._offsets[: -1 : self._trial_episodes]] = True
        for values in reported.values():
            trials = values.reshape(-1, self._trial_episodes, *values.shape[1:])
            if (trials != trials[:, :1, :1]).any():
                steps = values[self._valid].reshape(len(changed), -1)
                changed[1:] |= (steps[1:] != steps[:-1]).any(axis=1)
        places = np.flatnonzero(changed)
        episode = self._offsets.searchsorted(places, side="right") - 1
        step = (places - self._offsets[episode]).astype(np.int32)
        offsets = _offsets(np.bincount(episode, minlength=len(self._valid)), np.int32)
        yield _part("reported/step", "change", step, offsets)
        for name, values in reported.items():
            yield _part(f"reported/{name}", "change", values[episode, step], offsets)

    def _rows(self, name: str, given: Any, steps: tuple[int, ...]) -> Array:
        """`given` with one axis for all episodes."""
        values, leading = np.asarray(given), (*self._leading, *steps)
        if values.shape[: len(leading)] != leading or values.dtype.kind not in "biuf":
            raise ConfigError(
                f"{name} must be numbers whose shape begins with {leading}, got {values.dtype} of "
                f"the shape {values.shape}"
            )
        return values.reshape(math.prod(self._leading), *values.shape[len(self._leading) :])

    def _pictures(
        self, name: str, per: Literal["step", "episode"], episodes: list[Array], frames: int
    ) -> Part:
        share = math.ceil(len(episodes) / 16)  # A thread takes several, which costs less.
        shares = self._threads.map(
            lambda at: [batches.compress(each, frames) for each in episodes[at : at + share]],
            range(0, len(episodes), share),
        )
        packed = [each for done in shares for each in done]
        offsets = _offsets(np.array(list(map(len, packed))), np.int64)
        column = Column(episodes[0].dtype.name, episodes[0].shape[1:], per, frames)
        return name, column, Cells(np.frombuffer(b"".join(packed), np.uint8), offsets)


def _part(
    name: str, per: Literal["episode", "step", "change"], values: Array, offsets: Ints | None = None
) -> Part:
    return name, Column(values.dtype.name, values.shape[1:], per), Cells(values, offsets)


def _offsets(sizes: Ints, dtype: type[np.integer[Any]]) -> Ints:
    return np.concatenate([[0], sizes.cumsum()]).astype(dtype)
