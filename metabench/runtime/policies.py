"""Policies: calling them in both forms, checking their actions, and the scripted ones."""

from __future__ import annotations

import contextlib
import io
import math
import pickle
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from metabench._util.arrays import Array, Bools, Ints, Rows, any_true, as_array, row_numbers
from metabench.errors import ActionError, ConfigError, warn
from metabench.tasks.family import BaseFamily, dtype_of, for_user, from_user
from metabench.tasks.kind import TaskKind
from metabench.tasks.task import Task, task_rows
from metabench.tasks.task_set import TaskSet, as_tasks


class ActionRules:
    """Checks and clips the actions of one space."""

    def __init__(self, space: Space[Any], clip: bool) -> None:
        if isinstance(space, spaces.Dict):
            raise ConfigError(f"Dict action spaces are not supported, got {space}")
        self.shape: tuple[int, ...] = dtype_of(space).shape
        self.dtype = dtype_of(space).base
        self._continuous = self.dtype.kind == "f"
        self._clip = clip
        self.low, self.high = bounds_of(space)
        self._low, self._high = np.asarray(self.low), np.asarray(self.high)  # Quicker than scalars.

    def convert(self, actions: Any, leading: tuple[int, ...], who: str) -> Array:
        """`actions` as an array of numbers shaped `(*leading, *shape)`."""
        try:
            array = as_array(actions)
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
            problem = f"must be whole numbers from {self.low} to {self.high}"
        elif any_true(np.isnan(chosen)):
            wrong, problem = np.isnan(chosen), "contains NaN"
        elif self._clip:
            return np.asarray(np.minimum(np.maximum(chosen, self._low), self._high), self.dtype)
        else:
            return chosen.astype(chosen.dtype if chosen.dtype == float else self.dtype)
        if wrong.any():
            slot = int(row_numbers(slots, len(actions))[np.nonzero(wrong)[0][0]])
            raise ActionError(f"the action of {name(slot)} {problem}: {actions[slot]}")
        return chosen.astype(self.dtype)

    def _uneven(self, actions: Any, leading: tuple[int, ...], who: str) -> str | None:
        if len(leading) == 1 and isinstance(actions, list | tuple):
            for slot, action in enumerate(actions):
                with contextlib.suppress(TypeError, RuntimeError):  # It holds tensors.
                    if (shape := np.asarray(action, object).shape) != self.shape:
                        return f"{who}: slot {slot} needs the shape {self.shape}, got {shape}"
        return None


def bounds_of(space: Space[Any]) -> tuple[Any, Any]:
    """The least and the greatest value of each entry, or one number for all."""
    if isinstance(space, spaces.Box):
        # NumPy applies one number to a batch much faster than a short vector.
        low, high = (b.flat[0] if (b == b.flat[0]).all() else b for b in (space.low, space.high))
        return low, high
    if isinstance(space, spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    return 0, 1


Policy: TypeAlias = Callable[[Any, np.random.Generator], Any]
"""`policy(obs, rng)` returns actions, or `(actions, extras)` with a dict of arrays.

It may have the methods `reset()`, called before each collect, and `on_episode_start(mask)`, called
before an episode's first action. `mask` has the leading axes of `obs`, and is true in those slots.
"""

Extras: TypeAlias = dict[str, Array]


class LoopAware(ABC):
    """One of metabench's own policies, which a collect tells where it is about to run."""

    @abstractmethod
    def attach(self, loop: Any, slots: Ints) -> None:
        """It will act in these slots of an `EpisodeLoop`, which have their tasks and seeds."""


class Actor:
    """Asks policies for the actions of all slots. Each policy serves an equal, consecutive share.

    Args:
        keys: one for each policy's `rng`.
        leading: the leading axes that one policy sees its share in.

    Attributes:
        actions: the latest answers, `(slots, ...)`.
    """

    def __init__(
        self,
        policies: Sequence[Policy],
        keys: Sequence[int],
        leading: tuple[int, ...],
        rules: ActionRules,
    ) -> None:
        self._policies = [
            (policy, np.random.default_rng(key)) for policy, key in zip(policies, keys, strict=True)
        ]
        self._leading = leading
        self._rules = rules
        # Floats, so that a discrete action such as 1.5 is still there to be refused.
        dtype = rules.dtype if rules.dtype.kind == "f" else float
        self._actions = np.zeros((len(policies), *leading, *rules.shape), dtype)
        self.actions = self._actions.reshape(len(policies) * math.prod(leading), *rules.shape)
        self._extras: Extras = {}
        self._kinds: dict[str, Any] | None = None
        for policy in policies:
            if callable(reset := getattr(policy, "reset", None)):
                reset()

    def begin(self, starting: Bools) -> None:
        """Tell the policies that ask for it which of their slots have just begun an episode."""
        shares = starting.reshape(len(self._policies), *self._leading)
        for (policy, _), share in zip(self._policies, shares, strict=True):
            if share.any() and callable(notify := getattr(policy, "on_episode_start", None)):
                notify(share.copy())

    def __call__(self, obs: Array, wanted: Bools | None) -> Extras:
        """Overwrite `actions`, and return the extras `(slots, ...)`. `wanted` may spare some."""
        count, leading = len(self._policies), self._leading
        own = obs if obs.dtype.names else obs.copy()  # `for_user` copies the fields of a Dict.
        shares = own.reshape(count, *leading, *obs.shape[1:])
        asked = range(count) if wanted is None else np.flatnonzero(wanted.reshape(count, -1).any(1))
        for number in asked:
            policy, rng = self._policies[number]
            answer = policy(for_user(shares[number]), rng)
            extras: Mapping[str, Any] = {}
            if isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping):
                answer, extras = answer
            self._actions[number] = self._rules.convert(answer, leading, "the policy's actions")
            if extras or self._kinds != {}:
                self._keep(int(number), extras)
        return self._extras

    def _keep(self, number: int, given: Mapping[str, Any]) -> None:
        extras = {name: as_array(values) for name, values in given.items()}
        kinds = {name: (values.shape, values.dtype) for name, values in extras.items()}
        if self._kinds is None:
            self._extras = {name: self._allocate(name, values) for name, values in extras.items()}
            self._kinds = kinds
        check_same_extras(self._kinds, kinds)
        for name, values in extras.items():
            self._extras[name].reshape(len(self._policies), *values.shape)[number] = values

    def _allocate(self, name: object, values: Array) -> Array:
        leading = self._leading
        if not isinstance(name, str) or values.dtype.kind not in "fiub":
            raise ActionError(
                f"the policy's extra {name!r} must be numbers with a string for a name"
            )
        if values.shape[: len(leading)] != leading:
            raise ActionError(
                f"the policy's extra {name!r} must have a shape that begins with {leading}, "
                f"like its actions, got {values.shape}"
            )
        return np.zeros((len(self.actions), *values.shape[len(leading) :]), values.dtype)


def check_same_extras(first: Mapping[str, Any], other: Mapping[str, Any]) -> None:
    """Refuse extras whose names, shapes or types differ, since they are stored side by side."""
    if first != other:
        raise ActionError(
            "policies must return extras of the same names, shapes and types at every step and for "
            f"every task, but returned {dict(first)} and then {dict(other)}"
        )


@dataclass(frozen=True)
class PackedPolicy:
    """A snapshot of a policy. Every `unpack` gives a copy of its own."""

    data: bytes
    classes: tuple[type, ...] = ()

    def unpack(self) -> Policy:
        classes = self.classes

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: Any) -> type:
                return classes[int(number)]

        policy: Policy = Unpickler(io.BytesIO(self.data)).load()
        return policy


def _new_class(metaclass: type, module: str, name: str, bases: tuple[Any, ...]) -> type:
    options = {"metaclass": metaclass}
    return types.new_class(name, bases, options, lambda body: body.update(__module__=module))


def pack(policy: Policy, name: str, travels: bool, later: bool = False) -> PackedPolicy:
    """Snapshot a policy with cloudpickle.

    A copy that stays in this process shares its classes with the original. Unpickling a script's
    class beside itself would cut its methods off from the script's globals. But if the copy runs
    `later`, those globals may change meanwhile, so the policy's own class is copied too.
    """
    import cloudpickle

    classes: list[type] = []
    own = type(getattr(policy, "__self__", policy)).__mro__

    class Sharing(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, type) or (later and value in own):
                return None
            classes.append(value)
            return len(classes) - 1

        def reducer_override(self, value: object) -> Any:
            reduced = super().reducer_override(value)
            if not isinstance(value, type) or reduced is NotImplemented or len(reduced) < 3:
                return reduced
            # cloudpickle would find the original class again, and set the copied attributes on it.
            bases = vars(value).get("__orig_bases__", value.__bases__)
            return _new_class, (type(value), value.__module__, value.__name__, bases), *reduced[2:]

    file = io.BytesIO()
    try:
        (cloudpickle.Pickler if travels else Sharing)(file).dump(policy)
    except Exception as error:
        raise ConfigError(
            f"{name} cannot be pickled ({type(error).__name__}: {error}). Remove what cannot be "
            "copied from it, such as a lock or an open file. Only collect() with one policy for "
            "the whole meta-batch runs it without copying."
        ) from error
    return PackedPolicy(file.getvalue(), tuple(classes))


def check_made_for(kind: str, families: Iterable[BaseFamily], loop: Any) -> None:
    """Refuse a scripted policy whose families have other options than those that the loop runs."""
    for family in families:
        running = [each for each in loop.tasks.definitions if each.name == family.name]
        if running and all(each.options != family.options for each in running):
            raise ConfigError(
                f"this {kind} of {family.name} was made for the options {dict(family.options)}, but "
                f"the tasks have {dict(running[0].options)}. Make it from them: mb.{kind}(tasks)."
            )
    if (repeat := loop.slots.stepping.action_repeat) > 1:
        warn(
            f"an {kind} steers at every step. With action_repeat={repeat} it overshoots, and may "
            "fail on tasks that it otherwise solves."
        )


class Expert(LoopAware):
    """The experts of some tasks. With `stacked`, the observations' first axis runs over them."""

    def __init__(self, tasks: Sequence[Task], stacked: bool) -> None:
        self._count = len(tasks)
        self._stacked = stacked
        self._observed = dtype_of(tasks[0].definition.observation_space)
        positions: dict[TaskKind, list[int]] = {}
        for position, task in enumerate(tasks):
            positions.setdefault(task.kind, []).append(position)
        self._groups = [
            (kind.family, rows, kind.unpack(task_rows([tasks[row] for row in rows])))
            for kind, rows in positions.items()
        ]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Release 0.2.0 stored a family with added physics as what now opens as a kind.
        self._groups = [
            (each.family if isinstance(each, TaskKind) else each, rows, params)
            for each, rows, params in state["_groups"]
        ]

    @property
    def stacked(self) -> bool:
        return self._stacked

    def is_for(self, tasks: TaskSet) -> bool:
        """Whether it has a row for each of these tasks, in their order."""
        if self._count != len(tasks):
            return False
        for family, rows, params in self._groups:
            first, *more = (tasks.definitions[n] for n in np.unique(tasks.family_indices[rows]))
            if more or (first.name, first.options) != (family.name, family.options):
                return False
            theirs = tasks.params_at(np.array(rows))
            if not all(
                np.array_equal(values, theirs.get(name, ())) for name, values in params.items()
            ):
                return False
        return True

    def attach(self, loop: Any, slots: Ints) -> None:
        check_made_for("expert", [family for family, _, _ in self._groups], loop)

    def __call__(self, obs: Any, rng: np.random.Generator | None = None) -> Array:
        first = self._groups[0][0]
        if isinstance(obs, Mapping) and not self._observed.names:
            if "full_state" not in obs:
                raise ConfigError(
                    "an expert needs the objects' poses, which Pixels leaves out of the observation. "
                    "Keep them with Pixels(full_state=True)."
                )
            obs = obs["full_state"]
        obs = from_user(obs, self._observed)
        shape = self._observed.shape
        if len(shape) == 1 and obs.ndim:  # Wrappers only ever append.
            obs = obs[..., : shape[0]]
        leading = obs.shape[: obs.ndim - len(shape)]
        if obs.shape[len(leading) :] != shape or (self._stacked and leading[:1] != (self._count,)):
            wanted = (self._count, "...", *shape) if self._stacked else ("...", *shape)
            raise ConfigError(
                f"this expert needs observations shaped ({', '.join(map(str, wanted))}), "
                f"got {obs.shape}"
            )
        by_task = obs.reshape(self._count, -1, *shape)
        each, kind = by_task.shape[1], dtype_of(first.action_space)
        actions = np.empty((self._count, each), kind)
        for family, rows, params in self._groups:
            repeated = {name: values.repeat(each, axis=0) for name, values in params.items()}
            chosen = family.expert(by_task[rows].reshape(-1, *shape), repeated)
            actions[rows] = chosen.reshape(len(rows), each, *kind.shape)
        return actions.reshape((*leading, *kind.shape))[()]


def expert(task: Task | Sequence[Task]) -> Expert:
    """A task's scripted policy, `policy(obs, rng=None)`.

    It knows its task even where the goal is hidden, and takes unnormalised observations with any
    leading axes. Given a list of tasks, it is one policy for observations `(tasks, ...)`.
    """
    if isinstance(task, Task):
        return Expert([task], stacked=False)
    if not (tasks := as_tasks(task)):
        raise ConfigError("an expert needs a task, but the list is empty")
    return Expert(tasks, stacked=True)


class _OpenLoop:
    def __init__(self, tasks: TaskSet) -> None:
        self._observed = dtype_of(tasks.definitions[0].observation_space)
        self._rules = ActionRules(tasks.definitions[0].action_space, clip=True)

    def _shape(self, obs: Any) -> tuple[int, ...]:
        observed = self._observed
        if isinstance(obs, Mapping) and not observed.names:  # It is under Pixels.
            obs = obs["state"]
        while observed.names:  # Any one array of a Dict observation shows the leading axes.
            obs, observed = obs[observed.names[0]], observed[0]
        return (*obs.shape[: obs.ndim - observed.ndim], *self._rules.shape)


class RandomPolicy(_OpenLoop):
    """Uniform over the action space; an unbounded action ranges from -1 to 1."""

    def __init__(self, tasks: TaskSet) -> None:
        super().__init__(tasks)
        low, high = self._rules.low, self._rules.high
        low = np.where(np.isfinite(low), low, np.minimum(high - 2, -1))
        span = np.where(np.isfinite(high), high, np.maximum(low + 2, 1)) - low
        self._low, self._span = low.astype(float), np.asarray(span, float)

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        if self._rules.dtype.kind == "f":
            actions = rng.random(self._shape(obs))
            actions *= self._span
            actions += self._low
            return actions
        return rng.integers(self._rules.low, self._rules.high, self._shape(obs), endpoint=True)


class ZeroPolicy(_OpenLoop):
    """Does nothing: the action nearest to zero."""

    def __call__(self, obs: Any, rng: np.random.Generator) -> Array:
        return np.zeros(self._shape(obs)).clip(self._rules.low, self._rules.high)
