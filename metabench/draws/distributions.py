"""Distributions: they describe task spaces and randomized parameters alike."""

from __future__ import annotations

import statistics
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from metabench.arrays import Bools, Floats
from metabench.draws.keyed import Draws
from metabench.errors import ConfigError

Numbers: TypeAlias = float | Sequence[Any] | Floats
"""A number, or a nested sequence of numbers."""

ROUNDING = 1e-6
"""Task parameters are rounded, so one may lie this far outside the range that it came from."""
_LARGEST = 1e150
"""Anything larger counts as infinite, because widths and ratios of such numbers overflow."""


class Distribution(ABC):
    """A source of random values of one shape. A subclass needs only `quantile`."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value; `()` for a number."""
        return ()

    @abstractmethod
    def quantile(self, u: Floats) -> Floats:
        """Turn uniform numbers in (0, 1), shaped `(n, *shape)`, into values of the same shape."""

    def contains(self, values: Floats) -> Bools:
        """Whether each of `values` `(n, *shape)` could have been drawn, `(n,)`."""
        return _whole(np.isfinite(values))

    def support(self) -> Floats | None:
        """All possible values `(count, *shape)` if they can be listed, else None."""
        return None

    def sample(self, draws: Draws, purpose: str) -> Floats:
        """One value for each row of `draws`, `(n, *shape)`."""
        return self.quantile(draws.uniform(purpose, self.shape))

    def _keep(self, field: str, ndim: int | None = None) -> Floats:
        """Check that a field holds finite numbers, and store it as floats in tuples."""
        value = getattr(self, field)
        try:
            array = np.array(value)
        except ValueError:
            array = np.array(None)
        wanted = "a finite number" if ndim == 0 else "finite numbers"
        if (
            array.dtype.kind not in "iuf"
            or not array.size
            or not (np.abs(array.astype(float)) < _LARGEST).all()
            or any(isinstance(number, bool) for number in np.array(value, object).flat)
            or ndim not in (None, array.ndim)
        ):
            raise ConfigError(
                f"{type(self).__name__}: {field} must be {wanted}, got {value!r:.200}"
            )
        object.__setattr__(self, field, as_tuples(array.astype(float)))
        return array.astype(float)


@dataclass(frozen=True)
class Constant(Distribution):
    """Always `value`, a number or a vector."""

    value: Numbers = 0.0

    def __post_init__(self) -> None:
        self._keep("value")

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.value)

    def quantile(self, u: Floats) -> Floats:
        return np.full(u.shape, self.value)

    def contains(self, values: Floats) -> Bools:
        return _within(values, self.value, self.value)

    def support(self) -> Floats:
        return np.array([self.value])


@dataclass(frozen=True)
class Uniform(Distribution):
    """Uniform between two numbers, or in the box between two vectors."""

    min_value: Numbers = 0.0
    max_value: Numbers = 1.0

    def __post_init__(self) -> None:
        low, high = self._keep("min_value"), self._keep("max_value")
        if low.shape != high.shape:
            raise ConfigError(f"{self!r}: min_value and max_value must have the same shape")
        if (low > high).any():
            raise ConfigError(f"{self!r}: min_value is above max_value")

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.min_value)

    def quantile(self, u: Floats) -> Floats:
        low, high = np.asarray(self.min_value), np.asarray(self.max_value)
        return np.asarray(low + u * (high - low))

    def contains(self, values: Floats) -> Bools:
        return _within(values, self.min_value, self.max_value)

    def support(self) -> Floats | None:
        return np.array([self.min_value]) if self.min_value == self.max_value else None


@dataclass(frozen=True)
class LogUniform(Uniform):
    """Uniform in the logarithm, between two positive numbers or vectors."""

    min_value: Numbers = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.min(self.min_value) <= 0:
            raise ConfigError(f"{self!r}: min_value must be above 0")

    def quantile(self, u: Floats) -> Floats:
        low, high = np.asarray(self.min_value), np.asarray(self.max_value)
        return np.asarray(np.minimum(low * np.exp(u * np.log(high / low)), high))


@dataclass(frozen=True)
class Gaussian(Distribution):
    """Normal, with independent components if `mean` is a vector."""

    mean: Numbers = 1.0
    st_dev: Numbers = 1.0

    def __post_init__(self) -> None:
        mean, deviation = self._keep("mean"), self._keep("st_dev")
        if deviation.shape not in ((), mean.shape):
            raise ConfigError(f"{self!r}: st_dev must be a number or have the shape of mean")
        if (deviation < 0).any():
            raise ConfigError(f"{self!r}: st_dev must not be negative")

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.mean)

    def quantile(self, u: Floats) -> Floats:
        standard = np.fromiter(map(statistics.NormalDist().inv_cdf, u.ravel().tolist()), float)
        return np.asarray(self.mean + standard.reshape(u.shape) * self.st_dev)

    def support(self) -> Floats | None:
        return None if np.any(self.st_dev) else np.array([self.mean])


@dataclass(frozen=True)
class MultiRangeUniform(Distribution):
    """Uniform over several `[min, max]` intervals, each chosen in proportion to its width.

    If all have zero width, they are equally likely.
    """

    intervals: Sequence[Sequence[float]] = ((0.0, 1.0),)

    def __post_init__(self) -> None:
        try:
            paired = all(len(interval) == 2 for interval in self.intervals)
        except TypeError:
            paired = False
        if not paired:
            raise ConfigError(f"{self!r}: each interval needs exactly two numbers, [min, max]")
        low, high = self._keep("intervals", ndim=2).T
        if (low > high).any():
            raise ConfigError(f"{self!r}: an interval's minimum is above its maximum")

    def quantile(self, u: Floats) -> Floats:
        low, high = np.array(sorted(self.intervals, key=tuple)).T
        if (low == high).all():
            return np.asarray(low[(u * len(low)).astype(int)])
        ends = np.cumsum(high - low)
        along = u * ends[-1]
        chosen = np.searchsorted(ends, along)
        return np.asarray(np.maximum(high[chosen] - (ends[chosen] - along), low[chosen]))

    def contains(self, values: Floats) -> Bools:
        return np.asarray(np.any([_within(values, *pair) for pair in self.intervals], axis=0))

    def support(self) -> Floats | None:
        low, high = np.array(self.intervals).T
        return np.unique(low) if (low == high).all() else None


@dataclass(frozen=True)
class Choice(Distribution):
    """One of `values`, which are numbers or vectors, each equally likely."""

    values: Sequence[Any]

    def __post_init__(self) -> None:
        if not self._keep("values").ndim:
            raise ConfigError(f"{self!r}: values must be a list")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.values[0]))

    def quantile(self, u: Floats) -> Floats:
        first = u.reshape(len(u), -1)[:, 0]
        return np.asarray(np.array(self.values)[(first * len(self.values)).astype(int)])

    def contains(self, values: Floats) -> Bools:
        return np.asarray(np.any([_within(values, value, value) for value in self.values], axis=0))

    def support(self) -> Floats:
        return np.array(list(dict.fromkeys(self.values)))


def as_distribution(name: str, value: object) -> Distribution:
    """`value` if it is a distribution; a bare number or vector stands for a constant."""
    if isinstance(value, Distribution):
        return value
    try:
        return Constant(value)  # type: ignore[arg-type]
    except ConfigError:
        raise ConfigError(
            f"{name} must be a finite number or a distribution such as mb.Uniform(0.5, 2), "
            f"got {value!r}"
        ) from None


def as_tuples(array: Floats) -> Any:
    """An array as a float or as nested tuples of floats: immutable, hashable and readable."""
    if array.ndim > 1:
        return tuple(as_tuples(row) for row in array)
    return tuple(array.tolist()) if array.ndim else float(array)


def _within(values: Floats, low: Numbers, high: Numbers) -> Bools:
    return _whole((values >= np.asarray(low) - ROUNDING) & (values <= np.asarray(high) + ROUNDING))


def _whole(truths: Bools) -> Bools:
    return np.asarray(truths.reshape(len(truths), -1).all(axis=1))
