"""Reading a `wrappers=` argument."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from metabench._util import arguments
from metabench.errors import ConfigError
from metabench.runtime.wrapping import EpisodeEnd, Pixels, Wrapper
from metabench.runtime.wrapping.state import check_name
from metabench.wrappers.episodic import EndOnSuccess, OneHotFamily, RL2Observation, SparseReward
from metabench.wrappers.normalizers import NormalizeObservation, NormalizeReward

WrapperLike: TypeAlias = Wrapper | type[Wrapper] | str | Mapping[str, Mapping[str, Any] | None]
"""A wrapper, its class, its name, or `{name: options}`. A user's is named "module:Class"."""

WRAPPERS: Mapping[str, type[Wrapper]] = {
    "one_hot": OneHotFamily,
    "rl2": RL2Observation,
    "normalize_observation": NormalizeObservation,
    "normalize_reward": NormalizeReward,
    "sparse_reward": SparseReward,
    "end_on_success": EndOnSuccess,
    "pixels": Pixels,
}

_OUT_OF_ORDER = {
    (RL2Observation, SparseReward): "rl2, which would show the policy the dense reward",
    (NormalizeReward, SparseReward): "normalize_reward, whose rewards it would replace",
}


def as_wrappers(wrappers: Sequence[WrapperLike] | None) -> tuple[Wrapper, ...]:
    """The wrappers that a list stands for."""
    if wrappers is not None and not isinstance(wrappers, list | tuple):
        raise ConfigError(f"wrappers must be a list, such as ['rl2'], got {wrappers!r}")
    chosen = tuple(_as_wrapper(each) for each in wrappers or ())
    for wrapper in chosen:
        check_name(wrapper)
    for earlier, later in itertools.combinations(chosen, 2):
        if isinstance(earlier, RL2Observation | EpisodeEnd) and later.ends_episodes:
            first_name = "rl2" if isinstance(earlier, RL2Observation) else "EpisodeEnd"
            raise ConfigError(
                f"list {short_name(later)} before {first_name}, which must see the endings that it "
                "makes"
            )
        for (first, second), reason in _OUT_OF_ORDER.items():
            if isinstance(earlier, first) and isinstance(later, second):
                raise ConfigError(f"list {short_name(later)} before {reason}")
    return chosen


def short_name(wrapper: Wrapper) -> str:
    """What a message calls a wrapper: its name in `WRAPPERS`, or that of its class."""
    names = {kind: name for name, kind in WRAPPERS.items()}
    return names.get(type(wrapper), type(wrapper).__name__)


class NotImported(ConfigError):
    """A wrapper is named by a module that this process has not imported."""


def _as_wrapper(given: object) -> Wrapper:
    if isinstance(given, Wrapper):
        return given
    if isinstance(given, type) and issubclass(given, Wrapper):
        return _build(given, given.__name__, None)
    if isinstance(given, str):
        given = {given: None}
    if not isinstance(given, Mapping) or len(given) != 1:
        raise ConfigError(
            f"{given!r} is not an mb.wrappers.Wrapper, or the name of one "
            f"({arguments.quoted(WRAPPERS)}). Gymnasium's own wrappers go around the environment "
            "instead."
        )
    ((name, options),) = given.items()
    return _build(_find_class(name), name, options)


def _find_class(name: object) -> type[Wrapper]:
    """A built-in class by its name, or a user's by "module:Class"."""
    if isinstance(name, str) and name in WRAPPERS:
        return WRAPPERS[name]
    if not isinstance(name, str) or ":" not in name:
        raise ConfigError(
            f"unknown wrapper {name!r}.{arguments.did_you_mean(name, WRAPPERS)} "
            f"The wrappers are {arguments.quoted(WRAPPERS)}, and your own as 'module:Class'."
        )
    module, _, attribute = name.partition(":")
    if (imported := sys.modules.get(module)) is None:  # Importing it would let a file run code.
        raise NotImported(
            f"the wrapper {name!r} is in the module {module!r}, which has not been imported. Import "
            f"it first or, on the command line, use `metabench --import {module} ...`."
        )
    classes = {
        key: value
        for key, value in vars(imported).items()
        if isinstance(value, type) and issubclass(value, Wrapper) and value is not Wrapper
    }
    if attribute not in classes:
        raise ConfigError(
            f"the module {module!r} has no subclass of mb.wrappers.Wrapper named {attribute!r}."
            f"{arguments.did_you_mean(attribute, classes)}"
        )
    return classes[attribute]


def _build(kind: type[Wrapper], name: str, options: object) -> Wrapper:
    if inspect.isabstract(kind):
        missing = arguments.quoted(sorted(kind.__abstractmethods__))
        raise ConfigError(f"the wrapper {name!r} must define {missing}")
    known = inspect.signature(kind)
    given: Any = {} if options is None else options
    try:
        known.bind_partial(**given)
    except TypeError:
        raise ConfigError(
            f"the wrapper {name!r} takes the options: {', '.join(known.parameters) or 'none'}; "
            f"got {options!r}"
        ) from None
    try:
        known.bind(**given)
    except TypeError as error:
        raise ConfigError(
            f"the wrapper {name!r} is {error}. Pass an instance, {kind.__name__}(...), or in a file "
            "put the arguments under its name."
        ) from None
    return kind(**given)
