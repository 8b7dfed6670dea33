"""Checking and clipping actions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from metabench.arrays import Array, Rows, row_numbers
from metabench.errors import ActionError, ConfigError
from metabench.families.spaces import dtype_of


class ActionRules:
    """Checks and clips the actions of one space."""

    def __init__(self, space: Space[Any], clip: bool) -> None:
        if isinstance(space, spaces.Dict):
            raise ConfigError(f"Dict action spaces are not supported, got {space}")
        self.shape: tuple[int, ...] = dtype_of(space).shape
        self.dtype = dtype_of(space).base
        self._continuous = self.dtype.kind == "f"
        self._clip = clip
        self.low, self.high = _bounds(space)

    def convert(self, actions: Any, leading: tuple[int, ...], who: str) -> Array:
        """`actions` as an array of numbers shaped `(*leading, *shape)`."""
        try:
            array = np.asarray(actions)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ActionError(
                self._uneven(actions, leading, who)
                or f"{who} must be an array or, from a policy, a tuple (array, dict of extras): {error}"
            ) from None
        if array.dtype.kind not in "fiub":
            raise ActionError(f"{who} must be numbers, got {actions!r:.200}")
        if array.shape != (*leading, *self.shape):
            raise ActionError(
                f"{who} must have the shape {(*leading, *self.shape)}, got {array.shape}: "
                f"each slot, from slot 0 on, takes an action of shape {self.shape}"
            )
        return array

    def prepare(self, actions: Array, slots: Rows, name: Callable[[int], str]) -> Array:
        """The rows `slots` of converted actions, checked, as a simulator takes them."""
        chosen: Array = actions[slots]
        if not self._continuous:
            wrong = ~((chosen >= self.low) & (chosen <= self.high) & (chosen == chosen.round()))
            fault = f"must be whole numbers from {self.low} to {self.high}"
        elif np.count_nonzero(np.isnan(chosen)):
            wrong, fault = np.isnan(chosen), "contains NaN"
        elif self._clip:
            return np.asarray(np.minimum(np.maximum(chosen, self.low), self.high), self.dtype)
        else:
            return chosen.astype(chosen.dtype if chosen.dtype == float else self.dtype)
        if wrong.any():
            slot = int(row_numbers(slots, len(actions))[np.nonzero(wrong)[0][0]])
            raise ActionError(f"the action of {name(slot)} {fault}: {actions[slot]}")
        return chosen.astype(self.dtype)

    def _uneven(self, actions: Any, leading: tuple[int, ...], who: str) -> str | None:
        if len(leading) == 1 and isinstance(actions, list | tuple):
            for slot, action in enumerate(actions):
                if (shape := np.asarray(action, object).shape) != self.shape:
                    return f"{who}: slot {slot} needs the shape {self.shape}, got {shape}"
        return None


def _bounds(space: Space[Any]) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        # NumPy applies one number to a batch much faster than a short vector.
        low, high = (b.flat[0] if (b == b.flat[0]).all() else b for b in (space.low, space.high))
        return low, high
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return 0, 1
