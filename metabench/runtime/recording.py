"""Running whole episodes under a policy, and recording them as `Rollouts`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from metabench._util.arrays import ALL, Array, Bools, Ints, Keys, Rows, as_items, row_numbers
from metabench._util.resources import check_fits
from metabench._util.trees import map_tree
from metabench.runtime import divergence
from metabench.runtime.loop import EpisodeLoop
from metabench.runtime.policies import (
    Actor,
    Extras,
    LoopAware,
    PackedPolicy,
    Policy,
    check_same_extras,
)
from metabench.runtime.randomization import Varied
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.slots import Slots, info_names
from metabench.runtime.stacked import as_stacks
from metabench.runtime.wrapping import Memory, Wrapper, WrapperStack
from metabench.runtime.wrapping.state import Packed
from metabench.tasks.family import dtype_of, for_user
from metabench.tasks.task import Task

_CONSTANT_FIELDS = ("task_id", "task_index", "start_id", "parameters", "goal")
"""Those that stay the same through an episode."""


@dataclass(frozen=True)
class Request:
    """Everything that a collect depends on. Arrays have a row for each slot that it uses."""

    task_indices: Ints
    seeds: Keys
    envs_per_task: int
    episodes: int
    wrappers: tuple[Wrapper, ...]
    varied: tuple[Varied, ...]
    policy: Policy | list[PackedPolicy]
    """One that sees all tasks at once, or a snapshot for each task."""
    keys: list[int]
    """One for each policy's `rng`."""
    keeps_raw: bool = False
    """Whether to record what the wrappers are given, too."""

    def share(self, slots: slice) -> Request:
        """What to send to the worker of a range of slots. It needs a policy for each task."""
        assert isinstance(self.policy, list)
        tasks = slice(slots.start // self.envs_per_task, slots.stop // self.envs_per_task)
        wrappers = cast(tuple[Wrapper, ...], tuple(map(Packed, self.wrappers)))
        part = replace(self, policy=self.policy[tasks], keys=self.keys[tasks], wrappers=wrappers)
        return replace(part, task_indices=self.task_indices[slots], seeds=self.seeds[slots])

    def run(self, slots: Slots) -> Recording:
        """Run the episodes, with the policies in this process."""
        used = np.arange(len(self.task_indices))
        leading: tuple[int, ...] = (len(used) // self.envs_per_task, self.envs_per_task)
        if isinstance(self.policy, list):
            policies, leading = [each.unpack() for each in self.policy], (self.envs_per_task,)
        else:
            policies = [self.policy]
        loop = EpisodeLoop(slots, self.wrappers, online=False)
        loop.set_task(ALL, np.resize(self.task_indices, slots.size))
        loop.seed(ALL, np.resize(self.seeds, slots.size))
        for policy, own in zip(policies, np.split(used, len(policies)), strict=True):
            if isinstance(policy, LoopAware):
                policy.attach(loop, own)
        actor = Actor(policies, self.keys, leading, loop.actions)
        buffer = (_RawBuffer if self.keeps_raw else RolloutBuffer)(loop, actor, self.episodes)
        episodes = np.zeros(slots.size, int)
        episodes[used] = self.episodes
        loop.play(buffer, episodes, self.varied)
        return buffer.recording()


class Recording(NamedTuple):
    """Episodes as arrays `(slots, episodes × horizon, ...)`, with zeros after an early end."""

    obs: Any
    """For a Dict space a dict. Stacked pictures are kept as in `_FrameHistory`."""
    actions: Array
    records: dict[str, Array]
    """The fields of `Frame.records`."""
    extras: Extras
    last_obs: Array
    """`(slots, episodes, ...)`."""
    memories: list[Memory]
    own_info: dict[str, Array]
    """The single numbers of adapted environments' `info`, with 0 at a step that lacks one."""
    raw: dict[str, Array]
    """If they were asked for, "obs", "rewards" and "last_obs" before the wrappers."""


class RolloutBuffer:
    """The `Player` of a collect: asks the actor, and stores what its slots saw and did."""

    def __init__(self, loop: EpisodeLoop, actor: Actor, episodes: int) -> None:
        self._loop, self._actor = loop, actor
        self._size = size = len(actor.actions)
        self._length = length = episodes * loop.slots.horizon
        self._live_obs = loop.frame.obs[:size]
        # The actor's own array, unless the actions are discrete: it holds those as floats.
        self._action = actor.actions.astype(loop.actions.dtype, copy=False)
        self._actions, self._records = (
            _History(live, length) for live in (self._action, loop.frame.packed[:size])
        )
        self._obs: dict[str, _History | _FrameHistory] = {}
        """By the name of each field of a Dict observation."""
        pictures, frames = loop.slots.pictures, loop.stack.stacked_frames
        for name in self._live_obs.dtype.names or [""]:
            if pictures and frames > 1 and name in pictures.names:
                shape = (episodes, loop.slots.horizon, frames)
                self._obs[name] = _FrameHistory(pictures.newest[name][:size], *shape)
            else:
                self._obs[name] = _History(self._live_obs[name] if name else self._live_obs, length)
        self._last_obs = _zeros(self._live_obs, episodes)
        self._extras: Extras = {}
        self._own_info: dict[str, Array] = {}
        self._cursors = np.zeros(size, np.intp)
        """The column in which each slot's next step will be stored."""
        self._rows: Rows = ALL
        self._columns: Any = 0

    def begin(self, starting: Bools, active: Rows) -> None:
        # While all slots are at the same column, storing needs no fancy indexing.
        cursors = self._cursors[active]
        if len(cursors) == self._size and (cursors == cursors[0]).all():
            self._rows, self._columns = ALL, int(cursors[0])
        else:
            self._rows, self._columns = np.flatnonzero(self._loop.running), cursors.copy()
        self._actor.begin(starting[: self._size])

    def act(self, active: Rows) -> Array:
        loop, rows, columns = self._loop, self._rows, self._columns
        if loop.slots.interrupted:
            raise CancelledError
        wanted = None if rows is ALL else (loop.running | loop.closing)[: self._size]
        extras = self._actor(self._live_obs, wanted)
        for history in self._obs.values():
            history.store(rows, columns)
        for name, values in extras.items():
            if name not in self._extras:
                self._extras[name] = _zeros(values, self._length)
            self._extras[name][rows, columns] = values[rows]
        return self._actor.actions

    def observe(self, active: Rows) -> None:
        rows, columns = self._rows, self._columns
        if self._action is not self._actor.actions:  # Only now are they known to be whole numbers.
            self._action[rows] = self._actor.actions[rows]
        self._actions.store(rows, columns)
        self._records.store(rows, columns)
        if self._loop.slots.has_own_info:
            self._store_own_info(row_numbers(rows, self._size), columns)
        self._columns = columns + 1

    def _store_own_info(self, slots: Ints, columns: Ints | int) -> None:
        infos = self._loop.slots.own_infos(slots)
        for at, info in zip(np.broadcast(slots, columns), infos, strict=True):
            for name, value in info.items():
                if name.isidentifier() and isinstance(value, numbers.Real | np.bool_):
                    if name not in self._own_info:
                        self._own_info[name] = np.zeros((self._size, self._length))
                    self._own_info[name][at] = value

    def end(self, ended: Ints) -> None:
        horizon = self._loop.slots.horizon
        self._cursors[self._rows] = self._columns
        episode = (self._cursors[ended] - 1) // horizon
        self._last_obs[ended, episode] = self._live_obs[ended]
        self._cursors[ended] = (episode + 1) * horizon

    def recording(self) -> Recording:
        """All that has been stored, and the wrappers' memories."""
        stored = self._records.kept.view(self._loop.frame.records.dtype)[..., 0]
        records = {name: stored[name] for name in stored.dtype.names or ()}
        # A long goal is nearly all of the record, so a copy of it would free next to nothing.
        records |= {k: x.copy() for k, x in records.items() if x.nbytes < 0.75 * stored.nbytes}
        memories = [
            {name: values[: self._size] for name, values in memory.items()}
            for memory in self._loop.stack.memories
        ]
        fields = {name: history.kept for name, history in self._obs.items()}
        obs, actions = fields if self._live_obs.dtype.names else fields[""], self._actions.kept
        return Recording(
            obs, actions, records, self._extras, self._last_obs, memories, self._own_info, {}
        )


class _RawBuffer(RolloutBuffer):
    """Also stores the observations and rewards as they are before the wrappers."""

    def __init__(self, loop: EpisodeLoop, actor: Actor, episodes: int) -> None:
        super().__init__(loop, actor, episodes)
        raw = loop.slots.frame
        self._live_raw_obs = raw.obs[: self._size]
        self._raw_obs = _History(self._live_raw_obs, self._length)
        self._raw_last_obs = _zeros(self._live_raw_obs, episodes)
        self._raw_rewards = _zeros(raw.reward[: self._size], self._length)

    def act(self, active: Rows) -> Array:
        self._raw_obs.store(self._rows, self._columns)
        return super().act(active)

    def observe(self, active: Rows) -> None:
        rewards = self._loop.slots.frame.reward[: self._size]
        self._raw_rewards[self._rows, self._columns] = rewards[self._rows]
        super().observe(active)

    def end(self, ended: Ints) -> None:
        super().end(ended)
        episode = self._cursors[ended] // self._loop.slots.horizon - 1
        self._raw_last_obs[ended, episode] = self._live_raw_obs[ended]

    def recording(self) -> Recording:
        raw = {
            "obs": self._raw_obs.kept,
            "rewards": self._raw_rewards,
            "last_obs": self._raw_last_obs,
        }
        return super().recording()._replace(raw=raw)


class _History:
    """Stores the rows of `live`, which is overwritten in place, in `kept` `(slots, length, ...)`."""

    def __init__(self, live: Array, length: int) -> None:
        self.kept = _zeros(live, length)
        self._live = as_items(live.reshape(len(live), -1))
        self._kept = as_items(self.kept.reshape(len(live), length, -1))

    def store(self, rows: Rows, columns: Ints | int) -> None:
        is_whole = isinstance(rows, slice) or len(rows) == len(self._live)
        self._kept[rows, columns] = self._live if is_whole else self._live[rows]


class _FrameHistory:
    """Stores pictures `(slots, height, width, channels)` of which observations stack `count`.

    Attributes:
        kept: `(slots, episodes, horizon + count - 1, channels, height, width)`.
    """

    def __init__(self, newest: Array, episodes: int, horizon: int, count: int) -> None:
        self._planes, self._horizon, self._count = newest.transpose(0, 3, 1, 2), horizon, count
        shape = (len(newest), episodes, horizon + count - 1, *self._planes.shape[1:])
        self.kept = np.zeros(shape, newest.dtype)

    def store(self, rows: Rows, columns: Ints | int) -> None:
        episodes, steps = divmod(columns, self._horizon)
        self.kept[rows, episodes, steps + self._count - 1] = self._planes[rows]
        if np.any(steps == 0):  # An episode begins with copies of its first frame.
            for slot, column in np.broadcast(row_numbers(rows, len(self.kept)), columns):
                if column % self._horizon == 0:
                    self.kept[slot, column // self._horizon, : self._count] = self._planes[slot]


def _zeros(like: Array, length: int) -> Array:
    """Zeros for `length` of each row of `like`."""
    return np.zeros((len(like), length, *like.shape[1:]), like.dtype)


def join(parts: Sequence[Recording]) -> Recording:
    """Recordings of consecutive ranges of slots as one, in new arrays."""
    kinds = [{name: (v.shape[2:], v.dtype) for name, v in part.extras.items()} for part in parts]
    for kind in kinds[1:]:
        check_same_extras(kinds[0], kind)
    for name in {name for part in parts for name in part.own_info}:
        for part in parts:
            part.own_info.setdefault(name, np.zeros(part.actions.shape[:2]))
    return Recording(*(_joined(field) for field in zip(*parts, strict=True)))


def _joined(parts: Sequence[Any]) -> Any:
    """Concatenate arrays, or those inside dicts and lists of the same form."""
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    if isinstance(parts[0], list):
        return [_joined(each) for each in zip(*parts, strict=True)]
    return np.concatenate(parts)


def check_room(slots: Slots, stack: WrapperStack, size: int, episodes: int) -> None:
    """Refuse a collect in `size` of the slots whose arrays cannot fit in memory."""
    tasks = slots.tasks
    action = dtype_of(tasks.definitions[0].action_space)
    obs, pixels = stack.obs_dtype, slots.pictures
    # Stacked frames are stored once, but an episode also keeps a first and a last stack.
    shared = 0
    if pixels and (count := stack.stacked_frames) > 1:
        shared = sum(obs[name].itemsize for name in pixels.names) // count * (count - 1)
    step_bytes = obs.itemsize - shared + action.itemsize + 2 * slots.frame.records.itemsize
    remedy = ", raise action_repeat, or reduce the size or cameras of Pixels" if pixels else ""
    check_fits(
        size * episodes * (slots.horizon * step_bytes + 2 * obs.itemsize + shared),
        f"{size:,} environments × {episodes:,} episodes × {slots.horizon:,} steps",
        f"Collect fewer episodes or environments at a time{remedy}.",
    )


def check_divergence(rollouts: Rollouts, randomized: Sequence[str]) -> None:
    """Raise a `SimulationError` if too many episodes of a collect diverged."""
    diverged, info = rollouts.diverged, rollouts.env_info
    if divergence.too_often(info["task_index"][diverged, 0].tolist(), diverged.size):
        row, episode, step = np.argwhere(info["diverged"])[0].tolist()
        drawn = {name: info[f"parameters/{name}"][row, episode, 0].item() for name in randomized}
        raise divergence.error(diverged.sum(), diverged.size, rollouts.tasks[row], step + 1, drawn)


def assemble(
    recording: Recording, slots: Slots, stack: WrapperStack, sent: Sequence[Task]
) -> Rollouts:
    """Shape a recording as `(tasks, episodes, horizon, ...)`."""
    tasks = slots.tasks
    shape = (len(sent), math.prod(recording.last_obs.shape[:2]) // len(sent), slots.horizon)

    def shaped(array: Array) -> Array:
        return array.reshape(*shape, *array.shape[2:])

    def observed(stored: Array, last: Array) -> Any:
        if stored.ndim == last.ndim:
            return for_user(shaped(stored))
        frames = stored.reshape(*shape[:2], *stored.shape[2:])
        return as_stacks(frames, frames.shape[2] - slots.horizon + 1)

    records = {name: shaped(values) for name, values in recording.records.items()}
    valid = records["step"] > 0
    last = (*np.indices(shape[:2]), np.count_nonzero(valid, axis=2) - 1)
    if not valid.all():
        # Repeated through the padding, so that `np.unique` finds no task or goal that never ran.
        padding = rows, episodes, _ = np.nonzero(~valid)
        for name in _CONSTANT_FIELDS:
            records[name][padding] = records[name][rows, episodes, last[2][rows, episodes]]
    env_info = {name: records[name] for name in info_names(slots)}
    env_info |= {name: shaped(recording.own_info[name]) for name in sorted(recording.own_info)}
    for number, name in enumerate(slots.parameters):
        env_info[f"parameters/{name}"] = records["parameters"][..., number].copy()
    names = np.array([family.name for family in tasks.definitions])
    families = tasks.family_indices[records["task_index"][..., :1]]
    env_info["family"] = np.broadcast_to(names[families], shape)
    return Rollouts(
        tasks=list(sent),
        obs=map_tree(observed, recording.obs, recording.last_obs),
        actions=shaped(recording.actions),
        rewards=records["reward"],
        terminated=records["terminated"],
        truncated=records["truncated"],
        valid=valid,
        last_obs=for_user(recording.last_obs.reshape(*shape[:2], *recording.last_obs.shape[2:])),
        returns=records["earned"][last],
        env_info=env_info,
        agent_info={name: shaped(values) for name, values in recording.extras.items()},
        rules=tasks.rules,
        trial_episodes=recording.last_obs.shape[1],
        observation_space=stack.observation_space,
        wrappers=tuple(map(repr, stack.wrappers)),
        action_repeat=slots.stepping.action_repeat,
    )


def unwrapped(rollouts: Rollouts, recording: Recording, slots: Slots) -> Rollouts:
    """The assembled `rollouts`, with any raw observations and rewards of their `recording`."""
    parts: dict[str, Any] = {}
    for name, raw in recording.raw.items():
        leading = (rollouts.returns if name == "last_obs" else rollouts.valid).shape
        parts[name] = for_user(raw.reshape(*leading, *raw.shape[2:]))
    space = slots.tasks.definitions[0].observation_space
    return replace(rollouts, observation_space=space, wrappers=(), **parts)
