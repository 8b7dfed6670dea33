"""Arrays in nested dicts, such as the observations of a Dict space."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


def map_tree(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` of each leaf of `tree`, and of the leaves of `others` under the same keys."""
    if not isinstance(tree, Mapping):
        return function(tree, *others)
    return {
        key: map_tree(function, branch, *(other[key] for other in others))
        for key, branch in tree.items()
    }
