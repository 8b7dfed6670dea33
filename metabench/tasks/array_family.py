"""`Family`, the base of families whose state is NumPy arrays, and the simulator that runs them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from metabench._util.arrays import Array, Floats, Ints, Rows
from metabench.errors import ConfigError
from metabench.tasks.family import (
    NOISE_PARAMETERS,
    BaseFamily,
    Outcome,
    Params,
    Settings,
    Simulator,
    View,
)
from metabench.tasks.keyed import Draws

FamilyArrays: TypeAlias = dict[str, Array]
"""A batch's arrays, each `(n, ...)`: the task's parameters, the family's own randomizable
parameters, and whatever `start` returned."""


class Family(BaseFamily):
    """The base of a family written in NumPy, over a leading slot axis.

    Declare `horizon`, `task_space`, `observation_space` and `action_space`, and write `start`,
    `step` and `observe`. Time limits, resets, `info`, workers and copying then come for free.
    Keep everything that changes in `state`, never on `self`.
    """

    @abstractmethod
    def start(self, task: Params, draws: Draws | None) -> FamilyArrays:
        """The arrays `(n, ...)` that episodes begin with. `draws` is None unless `random_init`."""

    @abstractmethod
    def step(self, state: FamilyArrays, actions: Array, draws: Draws) -> Outcome:
        """Apply `actions` `(n, ...)` by changing or replacing the arrays of `state`."""

    @abstractmethod
    def observe(self, state: FamilyArrays) -> Array:
        """The observations `(n, ...)` of `state`."""

    def render(self, state: FamilyArrays, view: View) -> Array:
        """A picture `(height, width, 3)` of one slot, whose `state` has no slot axis."""
        raise NotImplementedError

    def simulator(self, settings: Settings) -> Simulator:
        return ArraySimulator(self, settings)


class ArraySimulator(Simulator):
    """Keeps a `Family`'s arrays for all slots, and hands it the rows of those that move."""

    def __init__(self, family: Family, settings: Settings) -> None:
        self.family = family
        self.settings = settings
        self.state: FamilyArrays = {}

    def start(
        self, family: BaseFamily, slots: Ints, task: Params, draws: Draws, parameters: Params
    ) -> Floats:
        count = len(slots)
        own = self.family.start(task, draws if self.settings.random_init else None)
        tuned = {
            name: parameters.get(name, np.full(count, float(parameter.default)))
            for name, parameter in family.parameters.items()
            if name not in NOISE_PARAMETERS
        }
        for name, values in {**tuned, **task, **own}.items():
            if not isinstance(values, np.ndarray) or values.shape[:1] != (count,):
                raise ConfigError(
                    f"{family.name}: `start` must return arrays with one row for each of the "
                    f"{count} slots, but {name!r} has the shape {np.shape(values)}"
                )
            if name not in self.state:
                self.state[name] = np.zeros((self.settings.size, *values.shape[1:]), values.dtype)
            self.state[name][slots] = values
        flat = [values.reshape(count, -1) for values in own.values()]
        return np.concatenate([np.zeros((count, 1)), *flat], axis=1, dtype=np.float64)

    def step(self, slots: Rows, actions: Array, draws: Draws) -> Outcome:
        state = self._rows(slots)
        handed = dict(state)
        outcome = self.family.step(state, actions, draws)
        for name, values in state.items():
            kept = self.state.get(name)
            if kept is None or not np.can_cast(values.dtype, kept.dtype, "same_kind"):
                raise ConfigError(
                    f"{self.family.name}: `step` stored {values.dtype} values in {name!r}, "
                    "so `start` must return an array of that name and type"
                )
            if not isinstance(slots, slice):
                kept[slots] = values
            elif values is not handed[name]:  # The old array may live on, as a previous position.
                self.state[name] = np.array(np.broadcast_to(values, kept.shape), kept.dtype)
        return outcome

    def observe(self, slots: Rows) -> Array:
        return self.family.observe(self._rows(slots))

    def goal(self, slots: Rows) -> Floats:
        return self.family.goal(self._rows(slots))

    def read_parameter(self, name: str, slots: Rows) -> Floats:
        return self.state[name][slots]

    def render(self, slot: int, view: View) -> Array:
        return self.family.render({name: rows[slot] for name, rows in self.state.items()}, view)

    def state_dict(self) -> dict[str, Any]:
        return {name: values.copy() for name, values in self.state.items()}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.state = {name: values.copy() for name, values in saved.items()}

    def _rows(self, slots: Rows) -> FamilyArrays:
        return {name: values[slots] for name, values in self.state.items()}
