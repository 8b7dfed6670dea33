"""Making sure that a user's wrapper can be named, saved and sent to workers."""

from __future__ import annotations

import copy
import inspect
import json
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metabench.errors import ConfigError
from metabench.runtime.wrapping.interface import Memory, Wrapper, can_learn, is_built_in

_MUTABLE = (list, dict, set, np.ndarray, np.random.Generator)


def check_name(wrapper: Wrapper) -> None:
    """Refuse a `repr` that differs between runs, since results and saved states compare it."""
    if " at 0x" in (name := repr(wrapper)):
        raise ConfigError(
            f"results and saved states name a wrapper by its repr, but {name} holds a memory "
            "address. Remove its __repr__, or with a dataclass use @dataclass(repr=False)."
        )


def snapshot(wrapper: Wrapper, shared: Sequence[str] = ()) -> dict[str, bytes]:
    """The wrapper's attributes, and those of its class named in `shared`, in a form to compare."""
    return {name: _pickled(getattr(wrapper, name)) for name in (*shared, *vars(wrapper))}


def shared_containers(wrapper: Wrapper) -> list[str]:
    """The names of class attributes that could be changed in place."""
    attributes = inspect.getmembers_static(type(wrapper), lambda value: isinstance(value, _MUTABLE))
    return [name for name, _ in attributes if not name.startswith("__")]


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value, protocol=5)
    except Exception:  # A lambda, say. The digits of its id show only that it was replaced.
        return b"%d" % id(value)


def saved_state(wrapper: Wrapper) -> dict[str, Any]:
    """`state_dict()` as it would come back from a file."""
    state = wrapper.state_dict()
    try:
        if not isinstance(state, dict):
            raise TypeError(f"got {state!r:.100}")
        return dict(json.loads(json.dumps(state)))
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"{type(wrapper).__name__}.state_dict must return a dict that JSON can hold ({error}). "
            "Convert arrays with .tolist()."
        ) from None


def check_trained(wrappers: Sequence[Wrapper]) -> None:
    """Refuse a normaliser that has learned nothing, on tasks from which it never would."""
    for wrapper in wrappers:
        if getattr(wrapper, "_lacks_statistics", False):
            raise ConfigError(
                f"{wrapper!r} has no statistics, and none are learned from test or validation "
                "tasks, in an evaluation or in a video. Pass the one that was trained with, as in "
                "wrappers=sampler.wrappers."
            )


def learn_after_collect(wrapper: Wrapper, memory: Memory) -> None:
    """Let the wrapper learn, and refuse a change that a resumed run would lack."""
    if wrapper.frozen or not can_learn(wrapper):
        return
    if is_built_in(wrapper):
        wrapper.learn(memory)
        return
    kind, name, resumed = type(wrapper).__name__, repr(wrapper), copy.deepcopy(wrapper)
    before = snapshot(wrapper)
    wrapper.learn(memory)
    if repr(wrapper) != name:
        raise ConfigError(
            f"{kind}.learn changed the wrapper's name from {name} to {wrapper!r}, so no new Sampler "
            "would accept its saved state. Keep what it learns apart from its arguments."
        )
    resumed.load_state_dict(saved_state(wrapper))
    for attribute, value in vars(wrapper).items():
        untouched = before.get(attribute) == (now := _pickled(value)) and not now.isdigit()
        if not untouched and not _same(value, getattr(resumed, attribute, None)):
            raise ConfigError(
                f"{kind}.learn changed self.{attribute}, which a resumed run would not get back. "
                "Return it from state_dict, and restore it exactly in load_state_dict."
            )


def _same(first: Any, second: Any) -> bool:
    """Whether two values are equal. A NumPy number may come back as a Python number."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_same(v, second[k]) for k, v in first.items())
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, np.ndarray):
        alike = isinstance(second, np.ndarray) and first.dtype == second.dtype
        return alike and np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    if isinstance(first, int | float | str | set | np.generic):
        return np.ndim(second) == 0 and (first == second or _pickled(first) == _pickled(second))
    if first is second or _pickled(first) == _pickled(second):
        return True
    if hasattr(first, "__array__"):  # A tensor.
        return np.array_equal(first, second)
    if type(first) is not type(second):
        return False
    try:  # Equal objects need not pickle alike, so compare what they are rebuilt from.
        return _same(_parts(first), _parts(second))
    except TypeError:
        return False


def _parts(value: Any) -> list[Any]:
    _, arguments, *more = value.__reduce_ex__(4)
    return [arguments, *more[:1], *(list(items or ()) for items in more[1:3])]


class Packed:
    """A wrapper on its way to a worker, where it unpickles as the wrapper itself.

    Its arrays are inside the bytes, since Ray would deliver separate ones read-only.
    """

    def __init__(self, wrapper: Wrapper) -> None:
        import cloudpickle

        self._name = type(wrapper).__name__
        try:
            self._data = cloudpickle.dumps(wrapper)
        except Exception as error:
            raise ConfigError(
                f"a Sampler copies its wrappers and sends them to workers, but {self._name} cannot "
                f"be pickled ({type(error).__name__}: {error}). Remove what cannot be copied from "
                "it, such as a lock or an open file."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._name, self._data)


def _unpack(name: str, data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except (ImportError, AttributeError) as error:
        raise ConfigError(
            f"the wrapper {name} cannot be rebuilt in a worker ({error}). Install its module where "
            "the workers run, or define it in your script or notebook, whose classes are sent along."
        ) from error


def check_for_sampler(wrapper: Wrapper) -> None:
    """Refuse at once what would fail only at the first checkpoint, or with workers."""
    if not is_built_in(wrapper):
        Packed(wrapper)
        saved_state(wrapper)
