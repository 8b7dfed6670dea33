"""Reading YAML and JSON that people wrote, safely, into Nodes, and writing YAML.

PyYAML parses and composes, but its constructors are not used, so a file can produce nothing but
mappings, lists, text, numbers, booleans and null.
"""

from __future__ import annotations

import contextlib
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from metabench._util import arguments, files
from metabench.errors import ConfigError, FormatError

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


MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 50
MAX_NODES = 100_000
"""How far aliases may expand a document."""
_CHARACTERS_PER_NODE = 100
"""A long text counts as several nodes, or aliases of it could fill the memory."""

_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, *(_STANDARD + tag for tag in ("str", "int", "float", "bool", "null", "map", "seq"))}
_TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH} levels"
_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read(path: files.PathLike, kind: str) -> Node:
    """The content of a file that should be a `kind`, such as "experiment file"."""
    try:
        location = files.location(path)
        with files.as_text(location.open("rb"), errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (TypeError, ValueError, RuntimeError):
        raise ConfigError(f"expected the path of the {kind}, got {path!r:.100}") from None
    except OSError as error:
        raise FormatError(f"cannot read the {kind} {path}: {error.strerror}") from None
    if len(text) > MAX_CHARACTERS:
        raise FormatError(f"the {kind} {path} is above the limit of 1 MB. Is it the right file?")
    root = parse(text, f"{path}", location.parent)
    if root.value is None:
        raise FormatError(f"the {kind} {path} is empty")
    return root


def parse(text: str, source: str, folder: Path | None = None) -> Node:
    """The text of a file in `folder` or, without line numbers, a value such as an override's."""
    text = text.replace("\xa0", " ")  # Text that was copied from a web page.
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs, unlike YAML.
        text = text.replace("\t", " ")
    undecoded, base = _UNREADABLE in text, folder or Path()

    def place(mark: Any) -> str:
        return f"{source}, line {mark.line + 1}" if folder else source

    def convert(node: yaml.Node, depth: int = 0) -> Node:
        origin = place(node.start_mark)
        if isinstance(node, yaml.ScalarNode):
            if undecoded and _UNREADABLE in node.value:
                raise _UnsupportedYaml(f"{node.value!r:.100} has an unreadable character", node)
            is_text = node.tag == f"{_STANDARD}str" or (node.style and not node.tag)
            return Node(node.value if is_text else scalar(node.value), origin, base, node.value)
        if depth == MAX_DEPTH:
            raise _UnsupportedYaml(_TOO_DEEP, node)
        if isinstance(node, yaml.SequenceNode):
            return Node([convert(item, depth + 1) for item in node.value], origin, base)
        pairs = [[convert(part, depth + 1) for part in pair] for pair in node.value]
        return Node(_entries(pairs), origin, base)

    try:
        documents = map(convert, yaml.compose_all(text, _Loader))
        root, *others = [node for node in documents if node.value is not None] or [Node(None, "")]
    except yaml.MarkedYAMLError as error:
        raise FormatError(f"{place(error.problem_mark)}: {_explain(error, text)}") from None
    except (yaml.YAMLError, UnicodeError):
        raise FormatError(f"{source} is not YAML: it holds control characters") from None
    if others:
        raise FormatError(f"{others[0].origin}: a second document begins here, but one is read")
    return replace(root, origin=source)


def dump(data: Any) -> str:
    """Plain data as YAML, in its own order. It is ASCII, so any terminal or editor keeps it."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=100)


class _UnsupportedYaml(yaml.MarkedYAMLError):
    """Valid YAML that is not read."""

    def __init__(self, problem: str, at: Any) -> None:
        super().__init__(problem=problem, problem_mark=at.start_mark)


class _Composer(yaml.composer.Composer):
    """PyYAML's composer in Python, with limits. The one in C overflows the stack on deep nesting."""

    _depth = _size = 0

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._size
        if isinstance(event, yaml.AliasEvent):
            node: Any = super().compose_node(parent, index)
            self._size += getattr(node, "size", MAX_NODES)  # One that holds itself has no size yet.
            if self._size > MAX_NODES:
                raise _UnsupportedYaml(
                    f"aliases expand past the limit of {MAX_NODES:,} nodes", event
                )
            return node
        if event.tag not in _TAGS:
            tag = event.tag.replace(_STANDARD, "!!")
            raise _UnsupportedYaml(f"the tag {tag} is refused: only plain data is read", event)
        if self._depth > MAX_DEPTH:
            raise _UnsupportedYaml(_TOO_DEEP, event)
        self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again.
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._size += 1 + len(node.value) // _CHARACTERS_PER_NODE
        node.size = self._size - before
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> None:
        """Leave untagged values untagged, for `scalar` to read."""


class _Loader(_Composer, _SafeLoader):  # type: ignore[misc]
    def __init__(self, text: str) -> None:
        _SafeLoader.__init__(self, text)
        _Composer.__init__(self)


def _explain(error: Any, text: str) -> str:
    mark, began, problem = error.problem_mark, error.context_mark, str(error.problem)
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    if not isinstance(error, _UnsupportedYaml):
        problem = f"this is not valid YAML: {problem}"
        if began and began.line != mark.line:
            problem += f" ({error.context} from line {began.line + 1})"
        if re.match(r" *\t", line):
            problem += ". Indent with spaces, not tabs"
        elif line.strip():
            problem += f", in {line.strip()!r:.100}"
    if _UNREADABLE in text:
        problem += ". The file is in an older code page, or is not text: save it as UTF-8"
    return problem


def _entries(pairs: list[list[Node]]) -> dict[str, Node]:
    """A mapping, from its keys and values. A value takes the line of its key."""
    entries: dict[str, Node] = {}
    for key, value in pairs:
        if isinstance(key.value, dict | list):
            raise key.error(f"a key must be a name, got {key.shown()}")
        if first := entries.get(key.spelling):
            raise key.error(f"the key {key.spelling!r} is repeated: it is also at {first.origin}")
        entries[key.spelling] = replace(value, origin=key.origin)
    if merged := entries.pop("<<", None):
        for source in merged.sequence() if isinstance(merged.value, list) else [merged]:
            entries = source.mapping() | entries
    return entries


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = None if isinstance(scalar(text), str) else "'"
        return self.represent_scalar(f"{_STANDARD}str", text, style)

    def represent_items(self, items: Any) -> yaml.Node:
        on_one_line = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence(f"{_STANDARD}seq", items, on_one_line)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
_Dumper.add_representer(tuple, _Dumper.represent_items)
