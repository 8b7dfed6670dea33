"""Reading YAML and JSON that people wrote, and writing YAML.

PyYAML parses and composes, but its constructors are not used, so a file can produce nothing but
mappings, lists, text, numbers, booleans and null.
"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from metabench._util import files, references
from metabench._util.nodes import Node as Node, scalar
from metabench.errors import ConfigError, FormatError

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
_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def read(path: files.PathLike, kind: str) -> Node:
    """The content of a file that should be a `kind`, with its references resolved."""
    return references.resolved(read_as_written(path, kind))


def read_as_written(path: files.PathLike, kind: str) -> Node:
    """Likewise, with `${...}` and `???` as text."""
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
    size, base, undecoded = 0, folder or Path(), _UNREADABLE in text

    def place(mark: Any) -> str:
        return f"{source}, line {mark.line + 1}" if folder else source

    def convert(node: yaml.Node, depth: int = 0) -> Node:
        nonlocal size
        origin, size = place(node.start_mark), size + 1 + len(node.value) // _CHARACTERS_PER_NODE
        if size > MAX_NODES + len(text):
            raise FormatError(f"{origin}: aliases expand past the limit of {MAX_NODES:,} nodes")
        if node.tag not in _TAGS:
            tag = node.tag.replace(_STANDARD, "!!")
            raise FormatError(f"{origin}: the tag {tag} is refused: only plain data is read")
        if isinstance(node, yaml.ScalarNode):
            if undecoded and _UNREADABLE in node.value:
                cause = "has an unreadable character. Save the file as UTF-8"
                raise FormatError(f"{origin}: {node.value!r:.100} {cause}")
            is_text = node.tag == f"{_STANDARD}str" or (node.style and not node.tag)
            return Node(node.value if is_text else scalar(node.value), origin, base, node.value)
        if depth == MAX_DEPTH:
            raise FormatError(f"{origin}: {_TOO_DEEP}")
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
    except RecursionError:
        raise FormatError(f"{source}: {_TOO_DEEP}") from None
    if others:
        raise FormatError(f"{others[0].origin}: a second document begins here, but one is read")
    return replace(root, origin=source)


def dump(data: Any) -> str:
    """Plain data as YAML, in its own order. It is ASCII, so any terminal or editor keeps it."""
    return yaml.dump(references.escaped(data), Dumper=_Dumper, sort_keys=False, width=100)


class _Loader(yaml.composer.Composer, _Parser):  # type: ignore[misc]
    """PyYAML's composer in Python. The one in C overflows the stack on deep nesting."""

    def __init__(self, text: str) -> None:
        _Parser.__init__(self, text)
        yaml.composer.Composer.__init__(self)

    def compose_node(self: Any, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):  # YAML lets an anchor be defined again.
            self.anchors.pop(self.peek_event().anchor, None)
        return super().compose_node(parent, index)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> None:
        """Leave untagged values untagged, for `scalar` to read."""


def _explain(error: Any, text: str) -> str:
    mark, began = error.problem_mark, error.context_mark
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    problem = f"this is not valid YAML: {error.problem}"
    if began and began.line != mark.line:
        problem += f" ({error.context} from line {began.line + 1})"
    if re.match(r" *\t", line):
        return f"{problem}. Indent with spaces, not tabs"
    return f"{problem}, in {line.strip()!r:.100}" if line.strip() else problem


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
    def represent_text(self, text: str) -> yaml.Node:
        style = None if isinstance(scalar(text), str) else "'"
        return self.represent_scalar(f"{_STANDARD}str", text, style)

    def represent_items(self, items: Any) -> yaml.Node:
        on_one_line = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence(f"{_STANDARD}seq", items, on_one_line)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
