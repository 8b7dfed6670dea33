"""Running whole episodes under a policy, and recording them as `Rollouts`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from metabench._util.arrays import ALL, Array, Ints, Keys, Rows, rows_where
from metabench._util.resources import check_fits
from metabench.runtime.loop import EpisodeLoop, Memory, Wrapper
from metabench.runtime.policies import Actor, Extras, PackedPolicy, Policy, check_same_extras
from metabench.runtime.randomization import Varied
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.slots import (
    CONSTANT_FACTS,
    Facts,
    LocalSlots,
    Slots,
    facts_dtype,
    info_names,
)
from metabench.tasks.family import dtype_of, for_user
from metabench.tasks.task import Task

Place: TypeAlias = tuple[Rows, Ints | int]
"""Where some slots' next steps are stored: their rows, and a column for each or one for all."""


class Tape:
    """The observations, actions and extras of a loop's slots, each `(slots, length, ...)`."""

    def __init__(self, loop: EpisodeLoop, actor: Actor, length: int) -> None:
        self._loop, self._actor, self._length = loop, actor, length
        # The actor's own array, unless the actions are discrete: it holds those as floats.
        self._action = actor.actions.astype(loop.actions.dtype, copy=False)
        self._obs, self._actions = Track(loop.frame.obs, length), Track(self._action, length)
        self.obs, self.actions = self._obs.kept, self._actions.kept
        self.extras: Extras = {}

    def ask(self, active: Rows, at: Place) -> Array:
        """The actions of all slots, unchecked. Stores what the `active` ones see, and their extras."""
        loop = self._loop
        if loop.slots.interrupted:
            raise CancelledError
        extras = self._actor(loop.frame.obs, None if active is ALL else loop.running)
        self._obs.store(active, at)
        for name, values in extras.items():
            if name not in self.extras:
                self.extras[name] = room(values, self._length)
            self.extras[name][at] = values[active]
        return self._actor.actions

    def accept(self, active: Rows, at: Place) -> None:
        """Store the actions that `ask` returned, now that they have been checked."""
        if self._action is not self._actor.actions:
            self._action[active] = self._actor.actions[active]
        self._actions.store(active, at)


class Track:
    """Stores the rows of `live`, which is overwritten in place, in `kept` `(slots, length, ...)`."""

    def __init__(self, live: Array, length: int) -> None:
        self.kept = room(live, length)
        # As one opaque item, a row is copied several times faster.
        item = np.dtype((np.void, math.prod(live.shape[1:]) * live.itemsize))
        self._live: Array = np.ndarray(len(live), item, live.data)
        self._kept: Array = np.ndarray((len(live), length), item, self.kept.data)

    def store(self, active: Rows, at: Place) -> None:
        self._kept[at] = self._live[active]


def room(like: Array, length: int) -> Array:
    """Zeros for `length` of each row of `like`."""
    return np.zeros((len(like), length, *like.shape[1:]), like.dtype)


@dataclass(frozen=True)
class Order:
    """Everything that a collect depends on, apart from its policies. Arrays have a row per slot."""

    task_indices: Ints
    seeds: Keys
    envs_per_task: int
    episodes: int
    wrappers: tuple[Wrapper, ...]
    varied: tuple[Varied, ...]

    def share(self, slots: slice) -> Order:
        """The part that concerns a range of slots."""
        return replace(self, task_indices=self.task_indices[slots], seeds=self.seeds[slots])


@dataclass(frozen=True)
class Recording:
    """Episodes as arrays `(slots, episodes × horizon, ...)`, with zeros after an early end."""

    obs: Array
    actions: Array
    facts: Facts
    extras: Extras
    last_obs: Array
    """`(slots, episodes, ...)`."""
    memories: list[Memory]


def record_per_task(
    slots: Slots, order: Order, policies: Sequence[PackedPolicy], keys: Sequence[int]
) -> Recording:
    """Run `order` with a copy of its own policy for each task."""
    unpacked = [policy.unpack() for policy in policies]
    return _record(slots, order, unpacked, keys, (order.envs_per_task,))


def record_together(slots: Slots, order: Order, policy: Policy, key: int) -> Recording:
    """Run `order` with one policy that sees all tasks at once."""
    leading = (slots.size // order.envs_per_task, order.envs_per_task)
    return _record(slots, order, [policy], [key], leading)


def join(parts: Sequence[Recording]) -> Recording:
    """Recordings of consecutive ranges of slots as one, in new arrays."""
    kinds = [{name: (v.shape[2:], v.dtype) for name, v in part.extras.items()} for part in parts]
    for kind in kinds[1:]:
        check_same_extras(kinds[0], kind)

    return Recording(
        np.concatenate([part.obs for part in parts]),
        np.concatenate([part.actions for part in parts]),
        _joined([part.facts for part in parts]),
        _joined([part.extras for part in parts]),
        np.concatenate([part.last_obs for part in parts]),
        [_joined(each) for each in zip(*(part.memories for part in parts), strict=True)],
    )


def _record(
    slots: Slots,
    order: Order,
    policies: Sequence[Policy],
    keys: Sequence[int],
    leading: tuple[int, ...],
) -> Recording:
    loop = EpisodeLoop(slots, order.wrappers)
    actor = Actor(policies, keys, leading, loop.actions)
    tape = Tape(loop, actor, order.episodes * loop.tasks.horizon)
    last_obs = room(loop.frame.obs, order.episodes)
    loop.set_task(ALL, order.task_indices)
    loop.seed(ALL, order.seeds)
    # Only wrappers read a reward before the collect is over.
    if not order.wrappers and isinstance(slots, LocalSlots) and slots.scores_late:
        facts = _whole_episodes(loop, slots, order, tape, last_obs)
    else:
        facts = _step_by_step(loop, order, tape, last_obs)
    return Recording(tape.obs, tape.actions, facts, tape.extras, last_obs, loop.stack.memories)


def _step_by_step(loop: EpisodeLoop, order: Order, tape: Tape, last_obs: Array) -> Facts:
    frame, horizon = loop.frame, loop.tasks.horizon
    packed = Track(frame.packed, order.episodes * horizon)
    cursors = np.zeros(loop.size, np.intp)
    loop.reset(ALL, order.varied)
    while loop.running.any():
        active = rows_where(loop.running)
        # While all slots are at the same column, storing needs no fancy indexing.
        in_step = active is ALL and (cursors == cursors[0]).all()
        rows = ALL if in_step else np.flatnonzero(loop.running)
        column = int(cursors[0]) if in_step else cursors[rows]
        while not np.count_nonzero(loop.ended):
            at = (rows, column)
            loop.step(active, tape.ask(active, at))
            tape.accept(active, at)
            packed.store(active, at)
            column += 1
        cursors[active] = column

        ended = np.flatnonzero(loop.ended)
        finished = -(-cursors[ended] // horizon)
        last_obs[ended, finished - 1] = frame.obs[ended]
        cursors[ended] = finished * horizon
        loop.ended[ended] = False
        if len(again := ended[finished < order.episodes]):
            loop.reset(again, order.varied)
    facts = packed.kept.view(frame.facts.dtype)[..., 0]
    return {name: facts[name].copy() for name in facts.dtype.names or ()}


def _whole_episodes(
    loop: EpisodeLoop, slots: LocalSlots, order: Order, tape: Tape, last_obs: Array
) -> Facts:
    """Gives what `_step_by_step` would, with less work between the steps of the physics."""
    columns = itertools.count()

    def act() -> Array:
        at = (ALL, next(columns))
        actions = loop.actions.prepare(tape.ask(ALL, at), ALL, loop.name)
        tape.accept(ALL, at)
        return actions

    played = []
    for episode in range(order.episodes):
        loop.reset(ALL, order.varied)
        played.append(slots.play(act))
        last_obs[:, episode] = loop.frame.obs
    return played[0] if len(played) == 1 else _joined(played, axis=1)


def _joined(mappings: Sequence[dict[str, Array]], axis: int = 0) -> dict[str, Array]:
    return {name: np.concatenate([each[name] for each in mappings], axis) for name in mappings[0]}


_IDENTITY = (*CONSTANT_FACTS, "goal")
"""Repeated through the padding, so that `np.unique` finds no task or goal that never ran."""


def check_room(slots: Slots, obs: np.dtype[Any], episodes: int) -> None:
    """Refuse a collect whose arrays cannot fit in memory."""
    tasks = slots.tasks
    action = dtype_of(tasks.definitions[0].action_space)
    step_bytes = obs.itemsize + action.itemsize + 2 * facts_dtype(tasks, slots.parameters).itemsize
    check_fits(
        slots.size * episodes * tasks.horizon * step_bytes,
        f"{slots.size:,} environments × {episodes:,} episodes × {tasks.horizon:,} steps",
        "Collect fewer episodes or environments at a time.",
    )


def assemble(recording: Recording, order: Order, slots: Slots, sent: Sequence[Task]) -> Rollouts:
    """Shape a recording as `(tasks, episodes, horizon, ...)`."""
    tasks = slots.tasks
    shape = (len(sent), order.envs_per_task * order.episodes, tasks.horizon)

    def shaped(array: Array) -> Array:
        return array.reshape(*shape, *array.shape[2:])

    facts = {name: shaped(values) for name, values in recording.facts.items()}
    valid = facts["step"] > 0
    last = (*np.indices(shape[:2]), np.count_nonzero(valid, axis=2) - 1)
    if not valid.all():
        for name in _IDENTITY:
            values = facts[name]
            values[~valid] = np.broadcast_to(values[last][:, :, None], values.shape)[~valid]
    env_info = {name: facts[name] for name in info_names(tasks)}
    for number, name in enumerate(slots.parameters):
        env_info[f"parameters/{name}"] = facts["parameters"][..., number].copy()
    names = np.array([family.name for family in tasks.definitions])
    families = tasks.family_indices[facts["task_index"][..., :1]]
    env_info["family"] = np.broadcast_to(names[families], shape)
    return Rollouts(
        tasks=list(sent),
        obs=for_user(shaped(recording.obs)),
        actions=shaped(recording.actions),
        rewards=facts["reward"],
        terminated=facts["terminated"],
        truncated=facts["truncated"],
        valid=valid,
        last_obs=for_user(recording.last_obs.reshape(*shape[:2], *recording.last_obs.shape[2:])),
        returns=facts["earned"][last],
        env_info=env_info,
        agent_info={name: shaped(values) for name, values in recording.extras.items()},
        rules=tasks.rules,
    )
