"""Running whole episodes under a policy, and recording them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metabench.arrays import ALL, Array, Ints, Keys, rows_where
from metabench.episodes.frame import Facts
from metabench.episodes.local_slots import LocalSlots
from metabench.episodes.loop import EpisodeLoop
from metabench.episodes.policies import Actor, Extras, PackedPolicy, Policy, check_same_extras
from metabench.episodes.randomization import Varied
from metabench.episodes.slots import Slots
from metabench.episodes.tape import Tape, Track, room
from metabench.episodes.wrapper import Memory, Wrapper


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
