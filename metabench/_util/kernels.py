"""Compiled loops. Numba is imported when the first of them runs, and keeps its machine code on disk.

There is no fast math, so a slot's results are the same bits in any batch. Compiled code checks no
index, and cannot call other functions of ours.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from metabench._util.arrays import Array
from metabench.errors import warn

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*signatures: str) -> Callable[[Function], Function]:
    """Compile a function for these Numba `signatures`, in which `f8[:, :]` takes any strides."""

    def build(function: Callable[..., Any], cache: bool) -> Any:
        import numba

        return numba.njit(list(signatures), cache=cache, error_model="numpy")(function)

    return lambda function: _lazily(function, build)  # type: ignore[return-value]


def ufunc(layout: str, returns: str = "f8") -> Callable[[Function], Callable[..., Array]]:
    """Make a function of one slot's floats, which writes to its last argument, into a NumPy ufunc.

    Args:
        layout: the shapes of the arguments and the result, such as "(k),()->()".
    """
    shapes = layout.partition("->")[0].split(",")
    types = ["f8" if shape == "()" else "f8[:]" for shape in shapes]
    signature = f"void({', '.join(types)}, {returns}[:])"

    def build(function: Callable[..., Any], cache: bool) -> Any:
        import numba

        return numba.guvectorize([signature], layout, cache=cache)(function).ufunc

    return lambda function: _lazily(function, build)


def _lazily(function: Function, build: Callable[[Function, bool], Any]) -> Callable[..., Any]:
    compiled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            try:
                compiled = build(function, True)
            except RuntimeError:  # Numba found no folder to write to, as in a read-only container.
                warn("every process compiles metabench anew: set NUMBA_CACHE_DIR to a folder")
                compiled = build(function, False)
        return compiled(*arguments)

    return call
