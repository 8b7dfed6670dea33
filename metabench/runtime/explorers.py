"""The scripted policies that adapt, for one family or for a set of several."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from metabench._util.arrays import Array, Bools, Floats, Ints
from metabench.errors import ConfigError
from metabench.runtime.loop import EpisodeLoop
from metabench.runtime.policies import LoopAware, Policy, RandomPolicy, ZeroPolicy, check_made_for
from metabench.runtime.slots import LocalSlots, Starts, Stepping
from metabench.tasks.family import BaseFamily, dtype_of
from metabench.tasks.keyed import derive
from metabench.tasks.registry import families_with_explorer, find_family
from metabench.tasks.task_set import TaskSet, runnable

_KNOWN_STARTS = 32
"""For each family, the first observations by which it is recognised."""


def explorer(family: str | TaskSet | BaseFamily, **options: Any) -> Any:
    """A puzzle's or lockbox's scripted policy that adapts, `policy(obs, rng=None)`. It is told no task.

    It takes unnormalised observations with any leading axes. Each slot remembers its earlier
    episodes until `reset()`, which a Sampler calls before every collect.

    Args:
        family: its name, with its `options`; or a task set of a lockbox, or of one or several puzzles.
    """
    if isinstance(family, TaskSet | BaseFamily) and options:
        raise ConfigError(f"{family!r} has its options already, so it takes no {list(options)}")
    if isinstance(family, TaskSet):
        families = runnable(family).definitions
    else:
        families = (family if isinstance(family, BaseFamily) else find_family(family, options),)
    for each in families:
        if not each.has_explorer:
            names = ", ".join(name.removesuffix("-v1") for name in families_with_explorer())
            raise ConfigError(f"{each.name} has no explorer. These families have one: {names}.")
    if isinstance(family, TaskSet) and len(families) > 1:
        return SuiteExplorer(family)
    return FamilyExplorer(families[0], families[0].explorer())


TOLD_NO_TASK: dict[str, Callable[[TaskSet], Policy]] = {
    "explorer": explorer,
    "random": RandomPolicy,
    "zero": ZeroPolicy,
}
"""The built-in policies beside the expert, by the names that commands give them."""


class FamilyExplorer(LoopAware):
    """One family's explorer, which refuses a collect on another family or with other options."""

    def __init__(self, family: BaseFamily, policy: Any) -> None:
        self._family, self._policy = family, policy

    def attach(self, loop: EpisodeLoop, slots: Ints) -> None:
        _match([self._family], loop, slots)

    def reset(self) -> None:
        """Forget everything, as before another task."""
        self._policy.reset()

    def on_episode_start(self, mask: Bools) -> None:
        if callable(notify := getattr(self._policy, "on_episode_start", None)):
            notify(mask)

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> Any:
        return self._policy(obs, rng)


class SuiteExplorer(LoopAware):
    """Gives each slot its family's explorer.

    A collect tells it the families. In an environment it recognises them by the first observation.
    """

    def __init__(self, tasks: TaskSet) -> None:
        self._families = tasks.definitions
        self._known_starts = _first_observations(tasks)
        self._told: Ints | None = None
        self.reset()

    def attach(self, loop: EpisodeLoop, slots: Ints) -> None:
        self._told = _match(self._families, loop, slots)

    def reset(self) -> None:
        """Forget everything, as before another task."""
        self._policies = [family.explorer() for family in self._families]
        self._numbers: Ints | None = None

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> Array:
        if isinstance(obs, Mapping) and "full_state" not in obs:
            raise ConfigError("an explorer needs the objects' poses: use Pixels(full_state=True)")
        obs = np.asarray(obs["full_state"] if isinstance(obs, Mapping) else obs)
        rows = obs.reshape(-1, *obs.shape[-1:])
        if self._numbers is None:
            self._numbers = self._recognise(rows) if self._told is None else self._told
            self._told = None
        if len(rows) != len(self._numbers):
            raise ConfigError(
                f"this explorer remembers {len(self._numbers)} slots, and was given observations of "
                f"{len(rows)}. Call its reset() first."
            )
        actions = np.zeros((len(rows), *dtype_of(self._families[0].action_space).shape))
        for number in np.unique(self._numbers):
            own = self._numbers == number
            actions[own] = self._policies[number](rows[own], rng)
        return actions.reshape(*obs.shape[:-1], *actions.shape[1:])

    def _recognise(self, rows: Floats) -> Ints:
        """For each row, the family with the nearest first observation."""
        known = self._known_starts
        if rows.shape[-1] < (size := known.shape[-1]):
            raise ConfigError(f"this explorer needs observations (..., {size}), got {rows.shape}")
        distances = np.square(rows[:, None, None, :size] - known).sum(axis=-1)
        return np.asarray(distances.min(axis=2).argmin(axis=1))


def _match(families: Sequence[BaseFamily], loop: EpisodeLoop, slots: Ints) -> Ints:
    """For each slot, the position in `families` of the one that it runs."""
    check_made_for("explorer", families, loop)
    tasks, numbers = loop.tasks, np.empty(len(slots), int)
    running = tasks.family_indices[loop.task_indices[slots]]
    known = [(family.name, family.options) for family in families]
    for number in np.unique(running):
        family = tasks.definitions[number]
        if (family.name, family.options) not in known:
            raise ConfigError(
                f"this explorer plays {', '.join(map(repr, families))}, and not {family!r}. Make it "
                "from the tasks: mb.explorer(tasks)."
            )
        numbers[running == number] = known.index((family.name, family.options))
    return numbers


def _first_observations(tasks: TaskSet) -> Floats:
    """From random starts, `(families, starts, observation size)`."""
    firsts = [int(members[0]) for members in tasks.members]
    sample = tasks[firsts].replace(random_init=True, goal_visible=False)
    rows = np.arange(len(firsts) * _KNOWN_STARTS)
    with contextlib.closing(LocalSlots(sample, len(rows), Stepping(), threads=1)) as slots:
        slots.reset(Starts(rows, rows // _KNOWN_STARTS, derive(0, rows)))
        return slots.frame.obs.reshape(len(firsts), _KNOWN_STARTS, -1).astype(float)
