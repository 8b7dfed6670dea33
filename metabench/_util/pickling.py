"""Pickles that name one function of ours, `metabench._restore`, so that modules and classes can move.

It is given a kind, which is a name that never changes, and the format's version.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from typing import Any, SupportsIndex

from metabench.errors import FormatError

FORMAT = 2

_MAKERS = {
    "Env": "envs.single:Env",
    "VectorEnv": "envs.vector:VectorEnv",
    "Task": "tasks.task:_unpacked",
    "TaskSet": "tasks.task_set:_unpickled",
    "family": "tasks.registry:find_family",
    "family with physics": "tasks.kind:kind_of",
    "task table": "tasks.table:_unpickled",
    "user family": "tasks.registry:_receive",
}
"""Any other kind is a class that one of `_NAMESPACES` exports under that name."""
_NAMESPACES = ("metabench", "metabench.wrappers")


def restore(kind: str, version: int, *arguments: Any) -> Any:
    """An object from its arguments; or, if `kind` is a class, a blank one for pickle to fill."""
    if version > FORMAT:
        raise FormatError(
            f"this pickle's {kind} is of format {version}, newer than this metabench reads "
            f"(up to {FORMAT}). Upgrade metabench to open it."
        )
    if (maker := _maker(kind)) is None:
        raise FormatError(
            f"this pickle holds a kind of object, {kind}, that this metabench does not have. "
            "Upgrade metabench to open it."
        )
    return object.__new__(maker) if isinstance(maker, type) else maker(*arguments)


restore.__module__, restore.__qualname__ = "metabench", "_restore"


def reduced(kind: str, *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for an object that `arguments` describe."""
    return restore, (kind, FORMAT, *arguments)


class PickledByKind:
    """Our public subclasses pickle as their kind and state. A user's is named, as pickle would."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        cls = type(self)
        if cls.__module__.startswith("metabench.") and _maker(cls.__name__) is cls:
            return *reduced(cls.__name__), self.__getstate__()
        return super().__reduce_ex__(protocol)


@functools.cache
def _maker(kind: str) -> Any:
    if kind in _MAKERS:
        return pkgutil.resolve_name(f"metabench.{_MAKERS[kind]}")
    for namespace in map(importlib.import_module, _NAMESPACES):
        if kind in namespace.__all__:
            return getattr(namespace, kind)
    return None
