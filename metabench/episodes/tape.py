"""Asking policies for actions, and storing what they saw and did."""

from __future__ import annotations

import math
from concurrent.futures import CancelledError
from typing import TypeAlias

import numpy as np

from metabench.arrays import ALL, Array, Ints, Rows
from metabench.episodes.loop import EpisodeLoop
from metabench.episodes.policies import Actor, Extras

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
