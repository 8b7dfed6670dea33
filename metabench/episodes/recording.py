"""Running whole episodes under a policy, and recording them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace

import numpy as np

from metabench.arrays import ALL, Array, Ints, Keys, rows_where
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
    actions = np.zeros((size, length, *loop.actions.shape), loop.actions.dtype)
    obs, last_obs = _room(frame.obs, length), _room(frame.obs, order.episodes)
    kept = Recording(obs, actions, _room(frame.packed, length), {}, last_obs, loop.stack.memories)

    loop.set_task(ALL, order.task_indices)
    loop.seed(ALL, order.seeds)
    loop.reset(ALL, order.varied)
    recorder = _Recorder(loop, actor, kept)
    cursors = np.zeros(size, np.intp)
    while loop.running.any():
        recorder.run_until_an_end(cursors)
        ended = np.flatnonzero(loop.ended)
        finished = -(-cursors[ended] // horizon)
        kept.last_obs[ended, finished - 1] = frame.obs[ended]
        cursors[ended] = finished * horizon
        loop.ended[ended] = False
        if len(again := ended[finished < order.episodes]):
            loop.reset(again, order.varied)
    return kept


class _Recorder:
    """Steps a loop under an actor, and stores every step in `kept`."""

    def __init__(self, loop: EpisodeLoop, actor: Actor, kept: Recording) -> None:
        self._loop, self._actor, self._extras = loop, actor, kept.extras
        self._length = kept.packed.shape[1]
        # Discrete actions come as floats, and are converted here once they have been checked.
        self._action = np.zeros_like(kept.actions[:, 0], order="C")
        self._now = [_as_items(a, 1) for a in (loop.frame.obs, self._action, loop.frame.packed)]
        self._kept = [_as_items(a, 2) for a in (kept.obs, kept.actions, kept.packed)]

    def run_until_an_end(self, cursors: Ints) -> None:
        """Step the running slots until an episode ends, storing each from its cursor on."""
        loop, actor = self._loop, self._actor
        (obs, action, packed), (kept_obs, kept_actions, kept_packed) = self._now, self._kept
        active = rows_where(loop.running)
        # While all slots are at the same column, storing needs no fancy indexing.
        in_step = active is ALL and (cursors == cursors[0]).all()
        rows = ALL if in_step else np.flatnonzero(loop.running)
        column = int(cursors[0]) if in_step else cursors[rows]
        while not np.count_nonzero(loop.ended):
            if loop.slots.interrupted:
                raise CancelledError("the Sampler was closed during this collect")
            chosen, extras = actor(loop.frame.obs, None if active is ALL else loop.running)
            at = (rows, column)
            kept_obs[at] = obs[active]
            loop.step(active, chosen)
            self._action[active] = chosen[active]
            kept_actions[at] = action[active]
            kept_packed[at] = packed[active]
            for name, values in extras.items():
                if name not in self._extras:
                    self._extras[name] = _room(values, self._length)
                self._extras[name][at] = values[active]
            column += 1
        cursors[active] = column


def _room(like: Array, columns: int) -> Array:
    return np.zeros((len(like), columns, *like.shape[1:]), like.dtype)


def _as_items(array: Array, axes: int) -> Array:
    """A view in which all behind the first `axes` is one opaque item, which NumPy copies at once."""
    leading, count = array.shape[:axes], math.prod(array.shape[axes:])
    return np.ndarray(leading, np.dtype((np.void, count * array.itemsize)), array.data)
