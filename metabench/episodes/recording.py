"""Running whole episodes under a policy, and recording them."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace

import numpy as np

from metabench.arrays import ALL, Array, Ints, Keys, Rows, rows_where
from metabench.episodes.loop import EpisodeLoop
from metabench.episodes.policies import Actor, Extras, PackedPolicy, Policy, check_same_extras
from metabench.episodes.randomization import Varied
from metabench.episodes.slots import Slots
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
    packed: Array
    """The facts of each step, as in `Frame.packed`."""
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

    def joined(mappings: Sequence[dict[str, Array]]) -> dict[str, Array]:
        return {name: np.concatenate([each[name] for each in mappings]) for name in mappings[0]}

    return Recording(
        np.concatenate([part.obs for part in parts]),
        np.concatenate([part.actions for part in parts]),
        np.concatenate([part.packed for part in parts]),
        joined([part.extras for part in parts]),
        np.concatenate([part.last_obs for part in parts]),
        [joined(each) for each in zip(*(part.memories for part in parts), strict=True)],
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
    frame, size, horizon = loop.frame, loop.size, loop.tasks.horizon
    length = order.episodes * horizon

    def room(like: Array, columns: int = length) -> Array:
        return np.zeros((size, columns, *like.shape[1:]), like.dtype)

    actions = np.zeros((size, length, *loop.actions.shape), loop.actions.dtype)
    last_obs = room(frame.obs, order.episodes)
    kept = Recording(
        room(frame.obs), actions, room(frame.packed), {}, last_obs, loop.stack.memories
    )

    loop.set_task(ALL, order.task_indices)
    loop.seed(ALL, order.seeds)
    loop.reset(ALL, order.varied)
    cursors = np.zeros(size, np.intp)
    active: Rows = ALL
    in_step = True  # While all slots are at the same column, storing needs no fancy indexing.
    while not slots.interrupted:
        chosen, extras = actor(frame.obs, None if active is ALL else loop.running)
        at = (ALL, cursors[0]) if in_step else (np.flatnonzero(loop.running), cursors[active])
        kept.obs[at] = frame.obs[active]
        loop.step(active, chosen)
        kept.actions[at] = chosen[active]
        kept.packed[at] = frame.packed[active]
        for name, values in extras.items():
            if name not in kept.extras:
                kept.extras[name] = room(values)
            kept.extras[name][at] = values[active]
        cursors[active] += 1
        if not loop.ended.any():
            continue

        ended = np.flatnonzero(loop.ended)
        finished = -(-cursors[ended] // horizon)
        kept.last_obs[ended, finished - 1] = frame.obs[ended]
        cursors[ended] = finished * horizon
        loop.ended[ended] = False
        if len(again := ended[finished < order.episodes]):
            loop.reset(again, order.varied)
        if not loop.running.any():
            return kept
        active = rows_where(loop.running)
        in_step = active is ALL and bool((cursors == cursors[0]).all())
    raise CancelledError("the Sampler was closed during this collect")
