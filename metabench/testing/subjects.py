"""The ways in which a test may name the family that it is about."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from metabench.errors import ConfigError
from metabench.families.base import BaseFamily
from metabench.families.registry import find_family

FamilyLike: TypeAlias = str | type[BaseFamily]


def family_of(family: FamilyLike, options: Mapping[str, Any]) -> BaseFamily:
    """The registered family with that name or of that class."""
    if not (isinstance(family, type) and issubclass(family, BaseFamily)):
        return find_family(family, options)
    # A subclass inherits its parent's name, under which the parent would be tested in its place.
    if "name" not in vars(family) or type(found := find_family(family.name, options)) is not family:
        raise ConfigError(
            f'{family.__name__} is not registered: put @mb.register("my-family") above the class'
        )
    return found
