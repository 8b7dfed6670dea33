"""Applying `NAME=VALUE` to an experiment file, before it is validated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from metabench import arguments, yaml_files
from metabench.config.parameters import CURRENT, forms_of, names_a_file, read_section
from metabench.config.schema import Learner
from metabench.errors import ConfigError
from metabench.yaml_nodes import Node


def overridden(root: Node, overrides: Sequence[str], source: str) -> Node:
    """`root` with the overrides applied in order. Validation then finds the keys that don't exist."""
    if not isinstance(overrides, list | tuple) or not all(isinstance(o, str) for o in overrides):
        raise ConfigError(
            f"overrides must be a list such as ['sampler.workers=2'], got {overrides!r:.200}"
        )
    seen: set[str] = set()
    for override in overrides:
        origin = f"{source}, override {override!r:.200}"
        name, equals, text = (part.strip() for part in override.partition("="))
        path = name.removeprefix("+").split(".")
        if not equals or not all(path):
            fault = "the name is incomplete" if equals else "the = is missing"
            raise ConfigError(f"{origin}: {fault}. Write NAME=VALUE, as in sampler.workers=2.")
        if len(path) > yaml_files.MAX_DEPTH:
            raise ConfigError(f"{origin}: the name has more than {yaml_files.MAX_DEPTH} parts")
        if (dotted := ".".join(path)) in seen:
            raise ConfigError(f"{origin}: {dotted} is repeated: an earlier override sets it too")
        seen.add(dotted)
        # No schema would catch a typing error among the learner's options.
        must_exist = path[0] == "learner" and not name.startswith("+")
        root = _assigned(root, path, yaml_files.parse(text, origin), must_exist)
    return root


def _assigned(node: Node, path: list[str], value: Node, must_exist: bool) -> Node:
    """A copy of `node` that holds `value` at `path`. Aliases of what it replaces stay as they were."""
    if not path:
        return value
    node, key = _spelled_out(node), path[0]
    here = replace(value, name=f"{node.name}.{key}" if node.name else key)
    if isinstance(node.value, list):
        items = dict(zip(map(str, range(len(node.value))), node.sequence(), strict=True))
        if key not in items:
            raise here.error(f"{node.name} is a list of {len(items)} items, numbered from 0")
        items[key] = _assigned(items[key], path[1:], value, must_exist)
        return replace(node, value=list(items.values()))
    if not isinstance(node.value, dict | None):
        raise here.error(f"{node.name} is {node.shown()}, which has no keys. Override it whole.")
    entries = {} if node.value is None else node.mapping()
    known = [*entries, *(Learner.model_fields if node.name == "learner" else ())]
    if must_exist and node.name and key not in known:
        raise here.error(
            f"the file has no such key.{arguments.did_you_mean(key, known)} To give the learner a new "
            "option, put + before the name."
        )
    inner = entries.get(key) or here.holding(None)
    return replace(node, value={**entries, key: _assigned(inner, path[1:], value, must_exist)})


def _spelled_out(node: Node) -> Node:
    """The mapping that a shorthand stands for, so that an override can reach into it."""
    if not isinstance(node.value, str):
        return node
    if node.name == "benchmark":
        return replace(node, value={"name": node})
    if node.name.rpartition(".")[0] == "wrappers":
        return node.holding({node.value: None})
    if node.name == CURRENT and names_a_file(node):
        return node.holding(forms_of(read_section(node)))
    return node
