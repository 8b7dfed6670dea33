"""The values of a user's file, each with its place, so that an error can name its line."""

from __future__ import annotations

import contextlib
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from metabench._util import arguments, files
from metabench.errors import ConfigError

T = TypeVar("T")
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WORDS = {
    **dict.fromkeys(("", "~", "null"), None),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    ".nan": math.nan,
    ".inf": math.inf,
    "+.inf": math.inf,
    "-.inf": -math.inf,
}


@dataclass(frozen=True)
class Node:
    """A value and its place.

    Attributes:
        value: a scalar, a dict of Nodes or a list of Nodes.
        origin: such as "run.yaml, line 3".
        folder: what a relative path in this value is relative to.
        spelling: a scalar as it was written.
        name: the dotted path by which the value was reached.
    """

    value: Any
    origin: str
    folder: Path = Path()
    spelling: str = ""
    name: str = ""

    def error(self, message: str) -> ConfigError:
        """An error about this value."""
        return ConfigError(f"{self.origin}: {self.name}{': ' if self.name else ''}{message}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Add this value's place to any `ConfigError` in the block."""
        try:
            yield
        except ConfigError as error:
            raise type(error)(*self.error(str(error)).args) from None

    def checked(self, check: Callable[[Any], T], value: Any) -> T:
        """`check(value)`, where `value` was read from this node and has its keys or its items.

        A `ConfigError` is placed at the entry that causes it: the last that the error depends on.
        """
        try:
            return check(value)
        except ConfigError as error:
            with self._find_cause(check, value, str(error)).blamed():
                raise

    def _find_cause(self, check: Callable[[Any], object], value: Any, message: str) -> Node:
        """Take entries off the end of `value` until the error goes, then look inside that entry."""
        join: Callable[[Any], Any]
        if isinstance(value, dict) and isinstance(self.value, dict):
            nodes, join = [self.mapping().get(key, self) for key in value], dict
            entries = list(value.items())
        elif isinstance(value, list) and isinstance(self.value, list):
            nodes, join = self.sequence(), lambda pairs: [item for _, item in pairs]
            entries = list(enumerate(value))
        else:
            return self
        for at in reversed(range(len(entries))):
            if (other := _error_of(check, join(entries[:at]))) != message:
                break
        else:
            return self
        # A message may only quote that entry, so an earlier one is blamed if all is well without it.
        for earlier in range(at) if other else ():
            if not _error_of(check, join(entries[:earlier] + entries[earlier + 1 :])):
                return nodes[earlier]
        key, inner = entries[at]
        if nodes[at] is self or (isinstance(inner, list) and all(map(arguments.is_number, inner))):
            return nodes[at]
        return nodes[at]._find_cause(
            lambda part: check(join([*entries[:at], (key, part)])), inner, message
        )

    def mapping(self, known: Collection[str] | None = None) -> dict[str, Node]:
        """The entries, whose keys must be among `known`."""
        if not isinstance(self.value, dict):
            raise self.error(f"expected a mapping of names to values, got {self.shown()}")
        entries = {key: self._child(key, node) for key, node in self.value.items()}
        for key, node in entries.items():
            if known is not None and key not in known:
                raise node.error(
                    f"unknown key {key!r}.{arguments.did_you_mean(key, known)} "
                    f"The keys here are: {', '.join(known) or 'none'}."
                )
        return entries

    def sequence(self) -> list[Node]:
        """The items of a list."""
        if not isinstance(self.value, list):
            raise self.error(f"expected a list, got {self.shown()}")
        return [self._child(str(index), node) for index, node in enumerate(self.value)]

    def find(self, dotted: str) -> Node | None:
        """The value at a name such as "wrappers.0.clip", if there is one."""
        key, _, rest = dotted.partition(".")
        children = self.mapping() if isinstance(self.value, dict) else {}
        if isinstance(self.value, list):
            children = {f"{at}": node for at, node in enumerate(self.sequence())}
        return children[key].find(rest) if key in children and rest else children.get(key)

    def has(self, *keys: str) -> bool:
        """Whether this is a mapping with any of `keys`."""
        return isinstance(self.value, dict) and any(key in self.value for key in keys)

    def check_format(self, kind: str, newest: int) -> None:
        """Refuse a mapping whose "format", if it has one, is invalid or newer than `newest`."""
        if version := self.mapping().get("format"):
            files.check_format({"format": version.count()}, self.origin, kind, newest)

    def text(self) -> str:
        """A name, as it was written even if it looks like a number."""
        if isinstance(self.value, dict | list | None):
            raise self.error(f"expected a name, got {self.shown()}")
        return self.spelling

    def path(self) -> Path:
        """The file that this value names."""
        name = self.text()
        try:
            return (self.folder / files.location(name)).resolve()
        except (ValueError, RuntimeError):
            raise self.error(f"{name!r} cannot be the name of a file here") from None

    def plain(self, unquote: bool = True) -> Any:
        """The value as dicts, lists and scalars. `unquote` reads "0.5" and "true" as 0.5 and True."""
        if isinstance(self.value, dict):
            return {key: node.plain(unquote) for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain(unquote) for node in self.value]
        if unquote and isinstance(self.value, str):
            word = self.value.strip()
            is_label = re.match(r"0\d", word)  # "007" is quoted in order to keep its zeros.
            if word.lower() in ("true", "false") or (_NUMBER.fullmatch(word) and not is_label):
                return scalar(word)
        return self.value

    def count(self) -> Any:
        """The value where an integer is wanted: `30e6` becomes one. The caller checks the rest."""
        return as_count(self.plain())

    def shown(self) -> str:
        """The value, for a message."""
        return "nothing" if self.value is None else f"{self.plain(unquote=False)!r:.100}"

    def holding(self, data: Any) -> Node:
        """Plain `data` in this value's place."""
        if isinstance(data, dict):
            data = {key: self.holding(value) for key, value in data.items()}
        elif isinstance(data, list | tuple):
            data = [self.holding(value) for value in data]
        return replace(
            self, value=data, spelling="" if isinstance(data, dict | list) else f"{data}"
        )

    def _child(self, key: str, node: Node) -> Node:
        return replace(node, name=f"{self.name}.{key}" if self.name else key)


def _error_of(check: Callable[[Any], object], value: Any) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            check(value)
    except ConfigError as error:
        return str(error)
    return None


def as_count(value: Any) -> Any:
    """A float without a fraction as an int, and anything else as it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def scalar(text: str) -> Any:
    """Unquoted text. PyYAML would take `1e-3` and `-.5` for text, `010` for 8 and `1:30` for 90."""
    if not _NUMBER.fullmatch(text):
        return _WORDS.get(text.lower(), text)
    try:
        return int(text)
    except ValueError:
        return float(text)
