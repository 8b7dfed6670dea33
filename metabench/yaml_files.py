"""Reading YAML and JSON that people wrote, safely, into Nodes, and writing YAML.

Only PyYAML's parser is used, never its constructors, so a file can produce nothing but mappings,
lists, text, numbers, booleans and null.
"""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from metabench import files
from metabench.errors import ConfigError, FormatError
from metabench.yaml_nodes import Node, scalar

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_NODES = 100_000
"""How far aliases may expand a document."""
_CHARACTERS_PER_NODE = 100
"""A long text counts as several nodes, or aliases of it could fill the memory."""

_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, *(_STANDARD + tag for tag in ("str", "int", "float", "bool", "null", "map", "seq"))}
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read(path: files.PathLike, kind: str) -> Node:
    """The content of a file that should be a `kind`, such as "experiment file"."""
    try:
        location = files.location(path)
        with location.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (TypeError, ValueError, RuntimeError):
        raise ConfigError(f"expected the path of the {kind}, got {path!r:.100}") from None
    except OSError as error:
        raise FormatError(f"cannot read the {kind} {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise FormatError(f"the {kind} {path} is above the limit of 1 MB. Is it the right file?")
    try:
        text = content.decode(json.detect_encoding(content))
    except (
        UnicodeDecodeError
    ):  # Saved by an older Windows editor. Keys and numbers are ASCII anyway.
        text = content.decode("cp1252", errors="replace")
    root = _Reader(f"{path}", location.parent, lines=True).document(text)
    if root.value is None:
        raise FormatError(f"the {kind} {path} is empty")
    return root


def parse(text: str, origin: str) -> Node:
    """A value that does not come from a file, such as an override's."""
    return _Reader(origin, Path(), lines=False).document(text)


def dump(data: Any) -> str:
    """Plain data as YAML, in its own order. It is ASCII, so any terminal or editor keeps it."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=100)


class _Built(NamedTuple):
    node: Node
    size: int
    depth: int


class _Reader:
    """Builds Nodes from the parser's events. An alias shares its anchor's, and is only counted."""

    def __init__(self, source: str, folder: Path, lines: bool) -> None:
        self._source, self._folder, self._lines = source, folder, lines
        self._anchors: dict[str, _Built] = {}
        self._size = 0

    def document(self, text: str) -> Node:
        text = text.replace("\xa0", " ")  # Text that was copied from a web page.
        if text.lstrip().startswith("{"):  # JSON may be indented with tabs, unlike YAML.
            text = text.replace("\t", " ")
        self._events = yaml.parse(text, _Parser)
        root = Node(None, self._source)
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    node = self._value(event, 0).node
                    if node.value is not None and root.value is not None:
                        raise self._refuse(event, "a second document begins here, but one is read")
                    root = root if node.value is None else replace(node, origin=self._source)
        except yaml.MarkedYAMLError as error:
            mark, began = error.problem_mark, error.context_mark
            assert mark is not None
            problem = f"this is not valid YAML: {error.problem}"
            if began and began.line != mark.line:
                problem += f" ({error.context} from line {began.line + 1})"
            line = "".join(text.splitlines()[mark.line : mark.line + 1])
            if re.match(r" *\t", line):
                problem += ". Indent with spaces, not tabs"
            elif line.strip():
                problem += f", in {line.strip()!r:.100}"
            raise FormatError(f"{self._place(mark)}: {problem}") from None
        except (yaml.YAMLError, UnicodeError):
            raise FormatError(f"{self._source} is not YAML: it holds control characters") from None
        return root

    def _value(self, event: Any, level: int) -> _Built:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, level)
        if event.tag not in _TAGS:
            tag = event.tag.replace(_STANDARD, "!!")
            raise self._refuse(event, f"the tag {tag} is refused: only plain data is read")
        before, place = self._size, self._place(event.start_mark)
        self._size += 1
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value) // _CHARACTERS_PER_NODE
            is_text = event.tag == f"{_STANDARD}str" or (event.style and not event.tag)
            value = event.value if is_text else scalar(event.value)
            node, depth = Node(value, place, self._folder, event.value), 0
        else:
            self._check_depth(event, level + 1)
            parts = []
            while not isinstance(inner := next(self._events), yaml.CollectionEndEvent):
                parts.append(self._value(inner, level + 1))
            nodes = [part.node for part in parts]
            content = _entries(nodes) if isinstance(event, yaml.MappingStartEvent) else nodes
            node = Node(content, place, self._folder)
            depth = 1 + max((part.depth for part in parts), default=0)
        built = _Built(node, self._size - before, depth)
        if event.anchor:
            self._anchors[event.anchor] = built
        return built

    def _alias(self, event: yaml.AliasEvent, level: int) -> _Built:
        built = self._anchors.get(event.anchor or "")
        if built is None:
            raise self._refuse(event, f"the alias *{event.anchor} has no finished anchor before it")
        self._size += built.size
        if self._size > MAX_NODES:
            raise self._refuse(event, f"aliases expand past the limit of {MAX_NODES:,} nodes")
        self._check_depth(event, level + built.depth)
        return built

    def _check_depth(self, event: yaml.Event, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._refuse(event, f"the nesting is deeper than the limit of {MAX_DEPTH} levels")

    def _refuse(self, event: yaml.Event, problem: str) -> FormatError:
        return FormatError(f"{self._place(event.start_mark)}: {problem}")

    def _place(self, mark: Any) -> str:
        return f"{self._source}, line {mark.line + 1}" if self._lines else self._source


def _entries(nodes: list[Node]) -> dict[str, Node]:
    """A mapping, from its keys and values in turn. A value takes the line of its key."""
    entries: dict[str, Node] = {}
    for key, value in zip(nodes[::2], nodes[1::2], strict=True):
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
