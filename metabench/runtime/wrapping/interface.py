"""What a wrapper is given, and what it may define."""

from __future__ import annotations

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space

from metabench._util.arrays import ALL, Array, Bools, Floats, Ints, Rows
from metabench._util.pickling import PickledByKind
from metabench.errors import ConfigError
from metabench.tasks.keyed import Draws
from metabench.tasks.table import SPLIT_CODES
from metabench.tasks.task_set import TaskSet

Memory: TypeAlias = dict[str, Floats]
"""What a wrapper remembers about each slot, as arrays `(n, ...)` that begin at zero."""

HOOKS = {
    "apply": ("transition", "memory"),
    "observation_space": ("space", "tasks"),
    "memory": ("space", "tasks"),
    "learn": ("memory",),
}
"""The methods that shape a wrapper's results, with their arguments."""
_LONGEST_SHOWN_ARRAY = 16
_UNFILLED: Any = None


@dataclass(eq=False, repr=False)
class Transition:
    """What `n` slots just did. A wrapper may change `obs`, `reward` and `terminated`.

    Attributes:
        tasks: the whole task set.
        task_index: the position of each slot's task in `tasks`, `(n,)`.
        actions: as the simulator took them, `(n, ...)`. None after a reset, of which only `obs` is used.
        obs: the observations `(n, ...)`, or for a Dict space a dict of those.
        reward: the rewards, `(n,)`.
        terminated: whether each episode has reached a terminal state, `(n,)`.
        truncated: whether each episode was cut off, `(n,)`.
        success: whether each task is solved, `(n,)`.
        step: the steps of the episode so far, `(n,)`.
        goal: the goals `(n, goal_size)`, even where the observation hides them.
        draws: random numbers for this step, with a stream for each slot.
    """

    tasks: TaskSet
    task_index: Ints
    actions: Array | None
    obs: Any
    reward: Floats
    terminated: Bools
    truncated: Bools
    success: Bools
    online: bool
    """Whether statistics follow every step. In a collect they stay frozen until its end."""
    learning: Rows = field(default_factory=lambda: ALL)
    """The rows that statistics may learn from: those on neither a test nor a validation task."""
    pictures: dict[str, Array] = field(default_factory=dict)
    """What the slots drew, if a wrapper will want it."""
    beside: dict[str, Array] = field(default_factory=dict)
    """From `Pixels` on, `obs` is the entry "state" of a Dict observation, and these are the rest."""
    # No built-in wrapper reads these, so they are filled in only for users' own.
    step: Ints = _UNFILLED
    goal: Floats = _UNFILLED
    draws: Draws = _UNFILLED


class Wrapper(PickledByKind, ABC):
    """Changes what a batch of slots reports, in `make`, `make_vec`, a Sampler and `evaluate`.

    A subclass defines `apply`, and keeps each argument of its `__init__` as an attribute of that
    name, from which results and saved states name it.

    Attributes:
        ends_episodes: whether `apply` may set `terminated`. `evaluate` refuses such a wrapper.
        frozen: whether `learn` is skipped, as it is in an evaluation.
    """

    ends_episodes = False
    frozen = False

    @abstractmethod
    def apply(self, transition: Transition, memory: Memory) -> None:
        """Change `transition` and `memory`, after every reset and step, but never `self`.

        Their arrays `(n, ...)` have a row for each slot that moved. Which slots come together
        varies, so no row may depend on another.
        """

    def observation_space(self, space: Space[Any], tasks: TaskSet) -> Space[Any]:
        """The space of the wrapped observations. This is also the place to refuse a task set."""
        return space

    def added_parts(self, space: Space[Any], tasks: TaskSet) -> dict[str, slice]:
        """The named parts that this wrapper adds to flat observations of `space`."""
        return {}

    def memory(self, space: Space[Any], tasks: TaskSet) -> dict[str, tuple[int, ...]]:
        """The shapes of the floats that each slot remembers, such as `{"last_obs": space.shape}`.

        They survive a reset, and return to zero at `set_task`, a seeded reset and each collect. With
        `trial=`, they last for one trial.
        """
        return {}

    def learn(self, memory: Memory) -> None:
        """Move what slots have gathered in `memory` `(n, ...)` into `self`, and zero it there.

        A Sampler calls this after each training collect, and an environment after each `apply`.
        Slots on test and validation tasks are left out.
        """

    def state_dict(self) -> dict[str, Any]:
        """The statistics that `learn` changes, as data that JSON can hold."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""

    def __repr__(self) -> str:
        name, arguments = type(self).__name__, []
        for argument in dict.fromkeys(_argument_names(type(self))):
            if not hasattr(self, argument):
                raise ConfigError(
                    f"results and saved states name a wrapper by its arguments, but {name} does not "
                    f"keep `{argument}`. Set self.{argument} in __init__, or define __repr__."
                )
            arguments.append(f"{argument}={_shown(getattr(self, argument))}")
        return f"{name}({', '.join(arguments)})"


def can_learn(wrapper: Wrapper) -> bool:
    """Whether `wrapper` keeps statistics, as a normaliser does, even if it is frozen now."""
    return type(wrapper).learn is not Wrapper.learn


def learn_online(wrapper: Wrapper, transition: Transition, memory: Memory) -> None:
    """Let `wrapper` learn from the rows of `memory` that are on training tasks."""
    if transition.learning is ALL:
        wrapper.learn(memory)
        return
    rows = {name: values[transition.learning] for name, values in memory.items()}
    wrapper.learn(rows)
    for name, values in rows.items():
        memory[name][transition.learning] = values


def held_out(tasks: TaskSet) -> Bools:
    """Which tasks no wrapper may learn from, `(len(tasks),)`: the test and validation tasks."""
    splits = ("test", "validation")
    codes = [SPLIT_CODES.index(split) for split in splits]
    return np.isin(tasks.table.splits, codes) | (tasks.split in splits)


def is_built_in(wrapper: Wrapper) -> bool:
    """Whether all that runs is metabench's own code, which needs no checks."""
    modules = (getattr(getattr(wrapper, hook), "__module__", "") for hook in HOOKS)
    return all(f"{module}".startswith("metabench.") for module in modules)


def _argument_names(kind: type) -> Iterator[str]:
    """Those of `__init__` and, where it passes `*args` or `**kwargs` on, those of its bases."""
    for base in kind.__mro__[:-1]:
        if init := vars(base).get("__init__"):
            _, *parameters = inspect.signature(init).parameters.values()
            named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            yield from named
            if len(named) == len(parameters):
                return


def _shown(value: Any) -> str:
    """Like `repr`, but the same in every process, and with every version of NumPy."""
    if isinstance(value, np.ndarray) and value.size > _LONGEST_SHOWN_ARRAY:
        return f"<array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:8]}>"
    if isinstance(value, np.ndarray | np.generic):
        return _shown(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_shown, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{_shown(k)}: {_shown(v)}' for k, v in value.items())}}}"
    if " at 0x" in (text := repr(value)):
        return getattr(value, "__name__", f"<{type(value).__name__}>")
    return text
