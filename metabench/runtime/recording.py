"""Running whole episodes under a policy, and recording them as `Rollouts`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metabench._util.arrays import ALL, Array, Ints, Keys, Rows, rows_where
from metabench._util.resources import check_fits
from metabench.runtime.loop import EpisodeLoop, Memory, Wrapper
from metabench.runtime.policies import Actor, Extras, PackedPolicy, Policy, check_same_extras
from metabench.runtime.randomization import Varied
from metabench.runtime.rollouts import Rollouts
from metabench.runtime.slots import CONSTANT_FACTS, Facts, Slots, info_names
from metabench.tasks.family import dtype_of, for_user
from metabench.tasks.task import Task

Place: TypeAlias = tuple[Rows, Ints | int]
"""Where some slots' next steps are stored: their rows, and a column for each or one for all."""


@dataclass(frozen=True)
class Request:
    """Everything that a collect depends on. Arrays have a row for each slot."""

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

    def share(self, slots: slice) -> Request:
        """The part that concerns a range of slots. It needs a policy for each task."""
        assert isinstance(self.policy, list)
        tasks = slice(slots.start // self.envs_per_task, slots.stop // self.envs_per_task)
        part = replace(self, policy=self.policy[tasks], keys=self.keys[tasks])
        return replace(part, task_indices=self.task_indices[slots], seeds=self.seeds[slots])

    def run(self, slots: Slots) -> Recording:
        """Run the episodes, with the policies in this process."""
        leading: tuple[int, ...] = (slots.size // self.envs_per_task, self.envs_per_task)
        if isinstance(self.policy, list):
            policies, leading = [each.unpack() for each in self.policy], (self.envs_per_task,)
        else:
            policies = [self.policy]
        loop = EpisodeLoop(slots, self.wrappers, online=False)
        actor = Actor(policies, self.keys, leading, loop.actions)
        buffer = RolloutBuffer(loop, actor, self.episodes)
        loop.set_task(ALL, self.task_indices)
        loop.seed(ALL, self.seeds)
        # Only wrappers read a reward before the collect is over.
        play = _whole_episodes if slots.scores_late and not self.wrappers else _step_by_step
        facts = play(loop, self, buffer)
        return Recording(
            buffer.obs, buffer.actions, facts, buffer.extras, buffer.last_obs, loop.stack.memories
        )


class Recording(NamedTuple):
    """Episodes as arrays `(slots, episodes × horizon, ...)`, with zeros after an early end."""

    obs: Array
    actions: Array
    facts: Facts
    extras: Extras
    last_obs: Array
    """`(slots, episodes, ...)`."""
    memories: list[Memory]


class RolloutBuffer:
    """What a loop's slots saw and did, in the arrays of a `Recording`."""

    def __init__(self, loop: EpisodeLoop, actor: Actor, episodes: int) -> None:
        self._loop, self._actor = loop, actor
        self.length = length = episodes * loop.tasks.horizon
        # The actor's own array, unless the actions are discrete: it holds those as floats.
        self._action = actor.actions.astype(loop.actions.dtype, copy=False)
        self._obs, self._actions = _History(loop.frame.obs, length), _History(self._action, length)
        self.obs, self.actions = self._obs.kept, self._actions.kept
        self.last_obs = _zeros(loop.frame.obs, episodes)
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
                self.extras[name] = _zeros(values, self.length)
            self.extras[name][at] = values[active]
        return self._actor.actions

    def accept(self, active: Rows, at: Place) -> None:
        """Store the actions that `ask` returned, now that they have been checked."""
        if self._action is not self._actor.actions:
            self._action[active] = self._actor.actions[active]
        self._actions.store(active, at)


class _History:
    """Stores the rows of `live`, which is overwritten in place, in `kept` `(slots, length, ...)`."""

    def __init__(self, live: Array, length: int) -> None:
        self.kept = _zeros(live, length)
        # As one opaque item, a row is copied several times faster.
        item = np.dtype((np.void, math.prod(live.shape[1:]) * live.itemsize))
        self._live: Array = np.ndarray(len(live), item, live.data)
        self._kept: Array = np.ndarray((len(live), length), item, self.kept.data)

    def store(self, active: Rows, at: Place) -> None:
        self._kept[at] = self._live[active]


def _zeros(like: Array, length: int) -> Array:
    """Zeros for `length` of each row of `like`."""
    return np.zeros((len(like), length, *like.shape[1:]), like.dtype)


def _step_by_step(loop: EpisodeLoop, request: Request, buffer: RolloutBuffer) -> Facts:
    frame, horizon = loop.frame, loop.tasks.horizon
    packed = _History(frame.packed, buffer.length)
    cursors = np.zeros(loop.size, np.intp)
    loop.reset(ALL, request.varied)
    while loop.running.any():
        active = rows_where(loop.running)
        # While all slots are at the same column, storing needs no fancy indexing.
        in_step = active is ALL and (cursors == cursors[0]).all()
        rows = ALL if in_step else np.flatnonzero(loop.running)
        column = int(cursors[0]) if in_step else cursors[rows]
        while not np.count_nonzero(loop.ended):
            at = (rows, column)
            loop.step(active, buffer.ask(active, at))
            buffer.accept(active, at)
            packed.store(active, at)
            column += 1
        cursors[active] = column

        ended = np.flatnonzero(loop.ended)
        finished = -(-cursors[ended] // horizon)
        buffer.last_obs[ended, finished - 1] = frame.obs[ended]
        cursors[ended] = finished * horizon
        loop.ended[ended] = False
        if len(again := ended[finished < request.episodes]):
            loop.reset(again, request.varied)
    facts = packed.kept.view(frame.facts.dtype)[..., 0]
    return {name: facts[name].copy() for name in facts.dtype.names or ()}


def _whole_episodes(loop: EpisodeLoop, request: Request, buffer: RolloutBuffer) -> Facts:
    """Gives what `_step_by_step` would, with less work between the steps of the physics."""
    columns = itertools.count()

    def act() -> Array:
        at = (ALL, next(columns))
        actions = loop.actions.prepare(buffer.ask(ALL, at), ALL, loop.name)
        buffer.accept(ALL, at)
        return actions

    played: list[Facts] = []
    for episode in range(request.episodes):
        loop.reset(ALL, request.varied)
        played.append(loop.slots.play(act))
        buffer.last_obs[:, episode] = loop.frame.obs
    return played[0] if len(played) == 1 else _joined(played, axis=1)


def join(parts: Sequence[Recording]) -> Recording:
    """Recordings of consecutive ranges of slots as one, in new arrays."""
    kinds = [{name: (v.shape[2:], v.dtype) for name, v in part.extras.items()} for part in parts]
    for kind in kinds[1:]:
        check_same_extras(kinds[0], kind)
    return Recording(*(_joined(field) for field in zip(*parts, strict=True)))


def _joined(parts: Sequence[Any], axis: int = 0) -> Any:
    """Concatenate arrays, or those inside dicts and lists of the same form."""
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts], axis) for name in parts[0]}
    if isinstance(parts[0], list):
        return [_joined(each, axis) for each in zip(*parts, strict=True)]
    return np.concatenate(parts, axis)


def check_room(slots: Slots, obs: np.dtype[Any], episodes: int) -> None:
    """Refuse a collect whose arrays cannot fit in memory."""
    tasks = slots.tasks
    action = dtype_of(tasks.definitions[0].action_space)
    step_bytes = obs.itemsize + action.itemsize + 2 * slots.frame.facts.itemsize
    check_fits(
        slots.size * episodes * tasks.horizon * step_bytes,
        f"{slots.size:,} environments × {episodes:,} episodes × {tasks.horizon:,} steps",
        "Collect fewer episodes or environments at a time.",
    )


def assemble(recording: Recording, slots: Slots, sent: Sequence[Task]) -> Rollouts:
    """Shape a recording as `(tasks, episodes, horizon, ...)`."""
    tasks = slots.tasks
    shape = (len(sent), math.prod(recording.last_obs.shape[:2]) // len(sent), tasks.horizon)

    def shaped(array: Array) -> Array:
        return array.reshape(*shape, *array.shape[2:])

    facts = {name: shaped(values) for name, values in recording.facts.items()}
    valid = facts["step"] > 0
    last = (*np.indices(shape[:2]), np.count_nonzero(valid, axis=2) - 1)
    if not valid.all():
        # Repeated through the padding, so that `np.unique` finds no task or goal that never ran.
        for name in (*CONSTANT_FACTS, "goal"):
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
