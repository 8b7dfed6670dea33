"""The space of one field of an observation."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import Space, spaces

from metabench import arguments
from metabench.errors import ConfigError


def field_space(space: Space[Any], parts: Mapping[str, slice], field: str | None) -> Space[Any]:
    """A copy of `space` or of its `field`: a dotted path of Dict keys, or one of the named `parts`."""
    if field is None:
        return copy.deepcopy(space)
    fields = dict(_nested(space, ""))
    if isinstance(space, spaces.Box):
        for name, part in parts.items():
            fields[name] = spaces.Box(space.low[part], space.high[part], dtype=space.dtype.type)
    if not isinstance(field, str) or field not in fields:
        raise ConfigError(
            f"the observation has no field {field!r}.{arguments.did_you_mean(field, fields)} "
            f"Its fields are: {', '.join(fields) or 'none'}."
        )
    return copy.deepcopy(fields[field])


def _nested(space: Space[Any], prefix: str) -> Iterator[tuple[str, Space[Any]]]:
    if isinstance(space, spaces.Dict):
        for name, part in space.items():
            yield prefix + name, part
            yield from _nested(part, f"{prefix}{name}.")
