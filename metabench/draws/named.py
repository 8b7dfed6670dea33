"""The names by which files refer to distributions. ML-Agents calls a distribution a sampler."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, overload

from metabench import arguments
from metabench.draws.distributions import (
    Choice,
    Constant,
    Distribution,
    Gaussian,
    LogUniform,
    MultiRangeUniform,
    Uniform,
)
from metabench.errors import ConfigError
from metabench.yaml_nodes import Node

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
    try:
        distribution = _classes[name](**values)
    except (TypeError, ValueError) as error:
        raise node.error(str(error)) from error.__cause__
    if seed is not None:
        values["seed"] = seed
    return Described(distribution, seed, {_TYPE: name, _PARAMETERS: values})


def _type_and_arguments(node: Node) -> tuple[Node, Node]:
    entries = node.mapping()
    spelling = _OLD_TYPE if _OLD_TYPE in entries else _TYPE
    if spelling == _OLD_TYPE and _PARAMETERS not in entries:
        kind = entries.pop(_OLD_TYPE)
        return kind, Node(entries, node.origin, name=node.name)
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
