"""Hydra's dotted overrides, `${...}` references and `???`, by way of OmegaConf.

OmegaConf knows no lines, so it gets plain data, and its result is given the places of the input.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from metabench._util.nodes import Node

_MARKER = b"override"
"""Stands for an override's value. No file can hold bytes."""
_MORE_THAN_A_NAME = re.compile(r"(?<!\\)(\\\\)*\$\{(?![\w.\[\] -]+\})")
"""An unescaped `${` that could call a resolver, which may read the environment or run code."""


def overridden(root: Node, name: str, value: Node) -> Node:
    """`root` with `value` at a dotted name. Aliases of what it replaces stay as they were."""
    from omegaconf import OmegaConf

    def outline(node: Node) -> Any:  # Without its texts, nothing can be resolved yet.
        if isinstance(node.value, dict):
            return {key: outline(each) for key, each in node.value.items()}
        return list(map(outline, node.value)) if isinstance(node.value, list) else None

    def placed(data: Any, old: Node | None) -> Node:
        if data == _MARKER:
            return value
        if old is None or (old.value is None and data is not None):
            old = value.holding({})
        if isinstance(data, list):
            return replace(old, value=list(map(placed, data, old.value)))
        if isinstance(data, dict) and not isinstance(old.value, dict):
            raise value.error(f"{old.shown()} has no keys. Override it whole.")
        if isinstance(data, dict):
            return replace(old, value={k: placed(data[k], old.value.get(k)) for k in data})
        return old

    config = OmegaConf.create(outline(root))
    try:
        OmegaConf.update(config, name, _MARKER, merge=False)
    except (LookupError, TypeError, ValueError):
        raise value.error("a list has no such item. Its items are numbered from 0.") from None
    return placed(OmegaConf.to_container(config), root)


def resolved(root: Node) -> Node:
    """`root` with each reference replaced by the value that it names."""
    texts = [node for node in _texts(root) if "${" in node.value or node.value.endswith("???")]
    if not (texts and isinstance(root.value, dict)):
        return root
    from omegaconf import OmegaConf, errors

    for node in texts:
        if node.value == "???":
            raise node.error("??? stands for a value that is still missing. Give it one.")
        if _MORE_THAN_A_NAME.search(node.value):
            raise node.error(
                f"{node.shown()} is refused: a reference can only name another key of this file, "
                "as in ${seed}. For the text itself, write \\${."
            )
    try:
        data = OmegaConf.to_container(OmegaConf.create(root.plain(unquote=False)), resolve=True)
    except errors.OmegaConfBaseException as error:
        name = re.sub(r"\[(\d+)\]", r".\1", error.full_key or "")
        raise (root.find(name) or root).error(str(error).splitlines()[0]) from None
    return _refilled(root, data)


def escaped(data: Any) -> Any:
    """What to write for `resolved` to give this plain data."""
    if isinstance(data, dict):
        return {key: escaped(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(escaped, data))
    if not isinstance(data, str):
        return data
    return f"\\{data}" if data.lstrip("\\") == "???" else re.sub(r"(\\*)\$\{", r"\1\1\\${", data)


def _texts(node: Node) -> Iterator[Node]:
    if isinstance(node.value, str):
        yield node
    elif isinstance(node.value, dict | list):
        for child in node.sequence() if isinstance(node.value, list) else node.mapping().values():
            yield from _texts(child)


def _refilled(old: Node, data: Any) -> Node:
    if isinstance(old.value, dict):
        return replace(old, value={k: _refilled(each, data[k]) for k, each in old.value.items()})
    if isinstance(old.value, list):
        return replace(old, value=list(map(_refilled, old.value, data)))
    return old.holding(data) if isinstance(old.value, str) else old
