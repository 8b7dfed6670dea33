"""Checks of users' arguments, so that the same mistake always gets the same message."""

from __future__ import annotations

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import TypeGuard

import numpy as np

from metabench.errors import ConfigError


def integer(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    """`value` as an int, if it is a whole number from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        wanted = "a positive integer" if minimum == 1 else f"an integer of {minimum} or more"
        raise ConfigError(f"{name} must be {wanted}, got {value!r}")
    if int(value) > maximum:
        raise ConfigError(f"{name} must be {maximum:,} at most, got {value:,}")
    return int(value)


def seed_or_entropy(seed: int | None) -> int:
    """A checked seed; for None, a fresh one from the operating system."""
    if seed is None:
        return int(np.random.default_rng().integers(2**48))
    return integer("seed", seed, minimum=0)


def is_number(value: object) -> TypeGuard[float]:
    """Whether `value` is a real number, which a bool is not."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def positive(name: str, value: object) -> float:
    """`value` as a float, if it is a finite number above zero."""
    if not (is_number(value) and 0 < float(value) < math.inf):
        raise ConfigError(f"{name} must be a positive number, got {value!r}")
    return float(value)


def share(name: str, value: object) -> float:
    """`value` as a float, if it is a number from 0 to 1."""
    if not (is_number(value) and 0 <= float(value) <= 1):
        raise ConfigError(f"{name} must be a number from 0 to 1, got {value!r}")
    return float(value)


def flag(name: str, value: object) -> bool:
    """`value` as a bool. The string "false" is truthy, so nothing else is accepted."""
    if not isinstance(value, bool | np.bool_):
        raise ConfigError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def one_of(name: str, value: object, allowed: Iterable[str]) -> str:
    """`value`, if it is among `allowed`."""
    allowed = list(allowed)
    if not isinstance(value, str) or value not in allowed:
        raise ConfigError(f"{name} must be one of {quoted(allowed)}, got {value!r}")
    return value


def quoted(names: Iterable[object]) -> str:
    """Names as a list for a message."""
    return ", ".join(map(repr, names))


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names, with a leading space; empty without any."""
    near = difflib.get_close_matches(str(name), list(known), n=3, cutoff=0.5)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
