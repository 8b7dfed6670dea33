"""Compiled loops. Numba is imported when the first of them runs, and keeps its machine code on disk."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from metabench.errors import warn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def kernel(
    *signatures: str,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Compile a function for these Numba `signatures`, in which `f8[:, :]` takes any strides.

    There is no fast math, so a slot's results are the same bits in any batch. A kernel checks no
    index, and can call no other kernel.
    """

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        compiled = None

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                compiled = _compile(function, list(signatures))
            return compiled(*arguments)

        return call  # type: ignore[return-value]

    return decorate


def _compile(function: Callable[..., Any], signatures: list[str]) -> Any:
    import numba

    try:
        return numba.njit(signatures, cache=True, error_model="numpy")(function)
    except RuntimeError as error:  # As in a read-only container.
        warn(f"every process compiles anew: set NUMBA_CACHE_DIR to a writable folder ({error})")
        return numba.njit(signatures, error_model="numpy")(function)
