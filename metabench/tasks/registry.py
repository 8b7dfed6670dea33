"""The families that exist, by name."""

from __future__ import annotations

import functools
import inspect
import numbers
import os
import pickle
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from metabench._util import arguments
from metabench._util.pickling import reduced
from metabench.errors import ConfigError
from metabench.tasks.distributions import as_distribution
from metabench.tasks.family import BaseFamily
from metabench.tasks.listeners import METAWORLD_PREFIX as METAWORLD_PREFIX, ON_LOOK_UP, ON_REGISTER
from metabench.tasks.physics import check_limits

FamilyClass = TypeVar("FamilyClass", bound=type[BaseFamily])

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*(/[\w.-]+)?")
_VERSION = re.compile(r"-v\d+(\.\d+)?$")
_classes: dict[str, type[BaseFamily]] = {}
_tokens: dict[type[BaseFamily], str] = {}
"""A name for each user's class that has been pickled here, or that arrived in a pickle."""


def register(name: str) -> Callable[[FamilyClass], FamilyClass]:
    """A class decorator that makes a family available under `name`; a bare name gets `-v1`.

    Running the same definition again, as a notebook does, replaces the earlier one.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f'a family\'s name is letters, digits and dashes, as in @mb.register("my-family-v1"), '
            f"got {name!r}"
        )
    name = versioned(name)

    def add(cls: FamilyClass) -> FamilyClass:
        if not (isinstance(cls, type) and issubclass(cls, BaseFamily)):
            raise ConfigError(f"{name} must be a subclass of mb.Family, got {cls!r}")
        if inspect.isabstract(cls):
            missing = arguments.quoted(sorted(cls.__abstractmethods__))
            raise ConfigError(f"the family {name} must define {missing}")
        if name.startswith(METAWORLD_PREFIX) and not is_native(cls):
            raise ConfigError(
                f"names that begin with {METAWORLD_PREFIX} are Meta-World's own. Choose another."
            )
        if not is_native(cls):
            _load_builtins()
        if vars(cls).get("name", name) != name and vars(cls)["name"] in _classes:
            raise ConfigError(f"this class is the family {cls.name} already: register a subclass")
        if (old := _classes.get(name)) and _origin(old) != _origin(cls):
            raise ConfigError(
                f"the family name {name} is taken by {_origin(old)}. Choose another name or version."
            )
        cls.name = name
        _classes[name] = cls
        if not is_native(cls):
            for listener in ON_REGISTER:
                listener(name)
        return cls

    return add


def versioned(name: str) -> str:
    """A name with its version. A bare name means `-v1` for good."""
    return name if _VERSION.search(name) else f"{name}-v1"


def family_names() -> list[str]:
    """The versioned names of all registered families, apart from Meta-World's."""
    _load_builtins()
    return sorted(name for name in _classes if not name.startswith(METAWORLD_PREFIX))


def families_with_explorer() -> list[str]:
    """Those of `family_names` that define `explorer`."""
    return [name for name in family_names() if _classes[name].explorer is not BaseFamily.explorer]


def summary(name: str) -> str:
    """The first line of a registered family's docstring."""
    _load_builtins()
    return inspect.cleandoc(_classes[name].__doc__ or "").partition("\n")[0]


def find_family(name: str, options: Mapping[str, Any] | None = None) -> BaseFamily:
    """The family called `name`, with `options` in place of its defaults."""
    return _configured(_find_class(name), options or {})


def _find_class(name: str) -> type[BaseFamily]:
    if not isinstance(name, str):
        raise ConfigError(f"a family is named by a string such as 'pick-place', got {name!r}")
    _load_builtins(name)
    cls = _classes.get(versioned(name))
    if cls is None:
        raise ConfigError(_unknown(name))
    return cls


def has_option(name: str, option: str) -> bool:
    """Whether the family called `name` has this option, which may be one without a default."""
    return option in _option_defaults(_find_class(name))


def is_native(family: BaseFamily | type[BaseFamily]) -> bool:
    """Whether the family is defined by this package, so that any process can find it by name."""
    # An adapter builds a user's class inside this package, and marks it.
    return family.__module__.startswith("metabench.") and not hasattr(family, "made_by_user")


def _reduce(family: BaseFamily) -> tuple[Any, ...]:
    """How a family is pickled. A user's class goes along, since the receiver may not have it."""
    if is_native(family):
        return reduced("family", family.name, dict(family.options))
    import cloudpickle

    cls = type(family)
    token = _tokens.setdefault(cls, os.urandom(8).hex())
    return reduced("user family", token, cloudpickle.dumps(cls), dict(family.options))


# Not `copyreg`, which a pickler with a dispatch table of its own ignores.
BaseFamily.__reduce__ = _reduce  # type: ignore[method-assign, assignment]


def _receive(token: str, pickled_class: bytes, options: Mapping[str, Any]) -> BaseFamily:
    # Unpickling a class that is already here would cut its methods off from their module's globals.
    cls = next((cls for cls, known in _tokens.items() if known == token), None)
    if cls is None:
        cls = pickle.loads(pickled_class)
        _tokens[cls] = token
        _load_builtins()
        _classes.setdefault(cls.name, cls)
    return _configured(cls, options)


def _configured(cls: type[BaseFamily], options: Mapping[str, Any]) -> BaseFamily:
    defaults = _option_defaults(cls)
    for option in options:
        if option not in defaults:
            has = f"Its options are {arguments.quoted(defaults)}" if defaults else "It has none"
            raise ConfigError(f"the family {cls.name} has no option {option!r}. {has}.")
    values = {
        key: _plain(cls, key, options.get(key, given), given) for key, given in defaults.items()
    }
    return _instance(cls, **values)


@functools.cache
def _option_defaults(cls: type[BaseFamily]) -> Mapping[str, Any]:
    return {name: option.default for name, option in inspect.signature(cls).parameters.items()}


def _plain(cls: type[BaseFamily], option: str, value: Any, default: Any) -> Any:
    """An option's value as JSON keeps it, so that 2 and 2.0 or NumPy's 2 name the same task."""
    if value is inspect.Parameter.empty:
        raise ConfigError(f"the family {cls.name} needs the option {option!r}")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(default, float) and isinstance(value, numbers.Real):
        return float(value)
    if value is not None and not isinstance(value, bool | int | float | str):
        raise ConfigError(
            f"the option {option!r} of {cls.name} must be a number, a string or a bool, got {value!r}"
        )
    return value


@functools.lru_cache(maxsize=1024, typed=True)
def _instance(cls: type[BaseFamily], /, **values: Any) -> BaseFamily:
    family = cls(**values)
    family.options = MappingProxyType(values)
    _require(family, "horizon", "task_space")
    arguments.integer(f"the horizon of {cls.name}", family.horizon)
    if not isinstance(family.task_space, Mapping) or not family.task_space:
        raise ConfigError(f"the task_space of {cls.name} must map names to distributions")
    family.task_space = {
        name: as_distribution(f"the task parameter {name!r} of {cls.name}", values)
        for name, values in family.task_space.items()
    }
    _require(family, "observation_space", "action_space")  # These may follow from the task space.
    family.check()
    for name in family.task_physics:
        check_limits(family, name, family.task_space[name])
    return family


def _require(family: BaseFamily, *attributes: str) -> None:
    for attribute in attributes:
        if not hasattr(family, attribute):
            raise ConfigError(f"the family {family.name} must declare `{attribute}`")


def _origin(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _unknown(name: str) -> str:
    bare = _VERSION.sub("", name)
    if name.endswith(("-v2", "-v3")) and f"{bare}-v1" in _classes:
        return (
            f"{name!r} is a Meta-World name, and there are two simulators that it could mean. Use "
            f"{bare!r} for metabench's own or '{METAWORLD_PREFIX}{bare}-v3' for Meta-World's. "
            "Their robots differ, so their scores are not comparable."
        )
    known = [known.removesuffix("-v1") for known in _classes]
    return (
        f"unknown family {name!r}.{arguments.did_you_mean(bare.lower(), known)} "
        "`metabench list` shows all families."
    )


def _load_builtins(name: str = "") -> None:
    """The built-in families register as a user's do, before any name is looked up or taken."""
    for listener in ON_LOOK_UP:
        listener(name)
