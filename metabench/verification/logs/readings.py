"""The options that say how to read a log, and the doubts that they settle."""

from __future__ import annotations

import dataclasses
import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from metabench._util import arguments
from metabench.errors import ConfigError


class CellError(ValueError):
    """A cell cannot be read. The reader adds where it stands."""


class Reading(NamedTuple):
    """`mb.verify`'s options for logs. What is None or empty is left to the reader."""

    task_column: tuple[str, ...] = ()
    goal_column: tuple[str, ...] = ()
    ignore_column: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    goal_size: int | None = None
    labels: str | None = None

    def given(self, **options: Any) -> Reading:
        """This reading with more options, checked."""
        fields = self._asdict()
        for name, value in options.items():
            names = tuple(value) if isinstance(value, list | tuple) else (value,)
            if value is None:
                continue
            if name == "goal_size":
                fields[name] = arguments.integer(name, value)
            elif name == "labels":
                fields[name] = arguments.one_of(name, value, ("exact", "normalized"))
            elif not all(isinstance(part, str) and part.strip() for part in names):
                raise ConfigError(f"{name}: a column is chosen by its name, got {value!r}")
            elif name == "where" and not all("=" in part for part in names):
                raise ConfigError(f"where takes COLUMN=VALUE or COLUMN!=VALUE, got {value!r}")
            else:
                fields[name] += names
        return Reading(**fields)


class Doubt(NamedTuple):
    """Something that could be read in two ways: the options for the one taken, and for the other."""

    cause: str
    taken: Mapping[str, Any]
    other: Mapping[str, Any]


@dataclasses.dataclass
class Source:
    """A log that is being read.

    Attributes:
        doubts: the first of each kind in the whole job.
        left_out: how many rows, by reason.
        typed: whether a list in it is known to be a list, as in JSON.
        place: that of the row being read.
    """

    path: str
    reading: Reading
    doubts: dict[str, Doubt]
    left_out: Counter[str] = dataclasses.field(default_factory=Counter)
    typed: bool = False
    place: str = ""

    def doubt(self, kind: str, cause: str, taken: dict[str, Any], other: dict[str, Any]) -> None:
        self.doubts.setdefault(kind, Doubt(f"{self.place or self.path} {cause}", taken, other))


def flags(options: Mapping[str, Any]) -> str:
    """Options as the command line takes them."""
    spelled = {k: ",".join(v) if isinstance(v, tuple) else f"{v}" for k, v in options.items()}
    return " ".join(f"--{k.replace('_', '-')} {shlex.quote(v)}" for k, v in spelled.items())
