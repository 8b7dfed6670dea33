"""Distributions, which describe task spaces and randomized parameters, and their names in files."""

from __future__ import annotations

import inspect
import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, overload

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Bools, Floats
from metabench._util.pickling import PickledByKind
from metabench.errors import ConfigError
from metabench.tasks.keyed import Draws

if TYPE_CHECKING:
    from metabench._util.nodes import Node

Numbers: TypeAlias = float | Sequence[Any] | Floats
"""A number, or a nested sequence of numbers."""

ROUNDING = 1e-6
"""Task parameters are rounded, so one may lie this far outside the range that it came from."""
_LARGEST = 1e150
"""Anything larger counts as infinite, because widths and ratios of such numbers overflow."""


class Distribution(PickledByKind, ABC):
    """A source of random values of one shape. A subclass needs only `quantile`."""

    _of_integers = False
    """Whether it is a choice among values that were written as integers. They are kept as floats."""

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
    """Always `value`, a number or a vector.

    Attributes:
        value: the number or vector that every draw gives.
    """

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
    """Uniform between two numbers, or in the box between two vectors.

    Attributes:
        min_value: the lower bound, which is a number or a vector.
        max_value: the upper bound, of the same shape.
    """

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
    """Normal, with independent components if `mean` is a vector.

    Attributes:
        mean: the mean, which is a number or a vector.
        st_dev: the standard deviation.
    """

    mean: Numbers = 1.0
    st_dev: Numbers = 1.0

    def __post_init__(self) -> None:
        mean, std = self._keep("mean"), self._keep("st_dev")
        if std.shape not in ((), mean.shape):
            raise ConfigError(f"{self!r}: st_dev must be a number or have the shape of mean")
        if (std < 0).any():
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

    Attributes:
        intervals: the pairs `(min, max)` to draw from.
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
    """One of `values`, which are numbers or vectors, each equally likely.

    Attributes:
        values: the numbers or vectors to choose from.
    """

    values: Sequence[Any]

    def __post_init__(self) -> None:
        written = self.values
        if not self._keep("values").ndim:
            raise ConfigError(f"{self!r}: values must be a list")
        if np.array(written).dtype.kind in "iu":
            object.__setattr__(self, "_of_integers", True)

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


DistributionClass = TypeVar("DistributionClass", bound=type[Distribution])

_OLD_TYPE, _TYPE, _PARAMETERS = SAMPLER_KEYS = "sampler-type", "sampler_type", "sampler_parameters"
_RUN_SEED = -1

_classes: dict[str, type[Distribution]] = {
    cls.__name__.lower(): cls
    for cls in (Constant, Uniform, LogUniform, Gaussian, MultiRangeUniform, Choice)
}


class Described(NamedTuple):
    """A distribution from a file, with its stream's seed and its text in the current form."""

    distribution: Distribution
    seed: int | None
    form: Any


@overload
def register_distribution(name: str) -> Callable[[DistributionClass], DistributionClass]: ...
@overload
def register_distribution(name: str, cls: DistributionClass) -> DistributionClass: ...
def register_distribution(name: str, cls: Any = None) -> Any:
    """Let files use a subclass of `mb.Distribution` as `sampler_type: name`. Also a decorator.

    The class is called with the `sampler_parameters`. Workers need no registration of their own.
    Running the same definition again, as a notebook does, replaces the earlier one.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
        raise ConfigError(
            "a distribution's name is letters, digits and dashes, as in "
            f'@mb.register_distribution("triangular"), got {name!r}'
        )

    def add(cls: DistributionClass) -> DistributionClass:
        if not (isinstance(cls, type) and issubclass(cls, Distribution)) or inspect.isabstract(cls):
            raise ConfigError(
                f"{name!r} must be a subclass of mb.Distribution that defines `quantile`, got {cls!r}"
            )
        old = _classes.get(_key(name), cls)
        if (old.__module__, old.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ConfigError(
                f"the distribution name {name!r} is taken by {old!r}. Choose another."
            )
        _classes[_key(name)] = cls
        return cls

    return add if cls is None else add(cls)


def read_distribution(node: Node) -> Described:
    """A bare number or vector, or a sampler in any of ML-Agents' forms."""
    if not isinstance(node.value, dict):
        try:
            return Described(Constant(node.plain()), None, node.plain())
        except ConfigError:
            raise node.error(
                f"expected a finite number, or a mapping with {_TYPE} and {_PARAMETERS}, "
                f"got {node.shown()}"
            ) from None
    kind, holder = _type_and_arguments(node)
    name = _key(kind.text())
    if name not in _classes:
        raise kind.error(
            f"unknown sampler type {kind.text()!r}.{arguments.did_you_mean(name, _classes)} The types "
            f"are {', '.join(_classes)}; mb.register_distribution adds your own."
        )
    wanted = inspect.signature(_classes[name]).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
    given = holder.mapping(None if takes_any else [*wanted, "seed"])
    seed = _seed(given.pop("seed")) if "seed" in given else None
    values = {key: value.plain() for key, value in given.items()}
    for key, each in wanted.items():
        if each.default is each.empty and each.kind is not each.VAR_KEYWORD and key not in given:
            raise node.error(f"the sampler {name} needs the parameter {key!r}")

    def build(parameters: dict[str, Any]) -> Distribution:
        try:
            return _classes[name](**parameters)
        except (TypeError, ValueError) as error:
            raise ConfigError(str(error)) from None

    distribution = holder.checked(build, values)
    if seed is not None:
        values["seed"] = seed
    return Described(distribution, seed, {_TYPE: name, _PARAMETERS: values})


def _type_and_arguments(node: Node) -> tuple[Node, Node]:
    entries = node.mapping()
    spelling = _OLD_TYPE if _OLD_TYPE in entries else _TYPE
    if spelling == _OLD_TYPE and _PARAMETERS not in entries:
        kind = entries.pop(_OLD_TYPE)
        return kind, type(node)(entries, node.origin, name=node.name)
    for key in (spelling, _PARAMETERS):
        if key not in entries:
            raise node.error(
                f"{key} is missing; the keys given are: {', '.join(entries) or 'none'}. Write, for "
                f"example, {{{_TYPE}: uniform, {_PARAMETERS}: {{min_value: 0.5, max_value: 2}}}}."
            )
    node.mapping((spelling, _PARAMETERS))
    return entries[spelling], entries[_PARAMETERS]


def _seed(node: Node) -> int | None:
    if node.value is None:
        return None
    with node.blamed():
        seed = arguments.integer("seed", node.count(), minimum=_RUN_SEED)
    return None if seed == _RUN_SEED else seed


def _key(name: str) -> str:
    """`multirange_uniform` and `multirangeuniform` are one name."""
    return re.sub(r"[\s_-]", "", name.lower())
