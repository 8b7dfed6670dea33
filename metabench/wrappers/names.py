"""Reading a `wrappers=` argument."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from metabench._util import arguments
from metabench.errors import ConfigError
from metabench.runtime.wrapping import Wrapper
from metabench.wrappers.episodic import EndOnSuccess, OneHotFamily, RL2Observation
from metabench.wrappers.normalizers import NormalizeObservation, NormalizeReward

WrapperLike: TypeAlias = Wrapper | type[Wrapper] | str | Mapping[str, Mapping[str, Any] | None]
"""A wrapper, its class, its name, or `{name: options}`."""

WRAPPERS: Mapping[str, type[Wrapper]] = {
    "one_hot": OneHotFamily,
    "rl2": RL2Observation,
    "normalize_observation": NormalizeObservation,
    "normalize_reward": NormalizeReward,
    "end_on_success": EndOnSuccess,
}


def as_wrappers(wrappers: Sequence[WrapperLike] | None) -> tuple[Wrapper, ...]:
    """The wrappers that a list stands for."""
    if wrappers is not None and not isinstance(wrappers, list | tuple):
        raise ConfigError(f"wrappers must be a list, such as ['rl2'], got {wrappers!r}")
    chosen = tuple(_as_wrapper(each) for each in wrappers or ())
    for earlier, later in itertools.combinations(chosen, 2):
        if isinstance(earlier, RL2Observation) and isinstance(later, EndOnSuccess):
            raise ConfigError(
                "list end_on_success before rl2, which must see the endings that it makes"
            )
    return chosen


def _as_wrapper(given: object) -> Wrapper:
    if isinstance(given, Wrapper):
        return given
    if isinstance(given, type) and issubclass(given, Wrapper):
        return given()
    if isinstance(given, str):
        given = {given: None}
    if not isinstance(given, Mapping) or len(given) != 1:
        raise ConfigError(
            f"{given!r} is not one of mb.wrappers, or the name of one ({arguments.quoted(WRAPPERS)}). "
            "Gymnasium's own wrappers go around the environment instead."
        )
    ((name, options),) = given.items()
    if name not in WRAPPERS:
        raise ConfigError(
            f"unknown wrapper {name!r}.{arguments.did_you_mean(name, WRAPPERS)} "
            f"The wrappers are {arguments.quoted(WRAPPERS)}."
        )
    known = inspect.signature(WRAPPERS[name]).parameters
    if not isinstance(options, Mapping | None) or not set(options or ()) <= set(known):
        raise ConfigError(
            f"the wrapper {name!r} takes the options: {', '.join(known) or 'none'}; got {options!r}"
        )
    return WRAPPERS[name](**(options or {}))
