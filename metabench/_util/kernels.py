"""Compiled loops. Numba is imported when the first of them runs, and keeps its machine code on disk.

There is no fast math, so a slot's results are the same bits in any batch. Compiled code checks no
index, and can call only the functions that are marked `inlined`.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from metabench._util.arrays import Array
from metabench.errors import warn

Function = TypeVar("Function", bound=Callable[..., Any])

_unregistered: list[Callable[..., Any]] = []


def inlined(function: Function) -> Function:
    """Let compiled code call `function`, with one slot's numbers. It stays plain Python for others.

    Numba's cache notices a change only in the compiled function's own file.
    """
    _unregistered.append(function)
    return function


def kernel(*signatures: str) -> Callable[[Function], Function]:
    """Compile a function for these Numba `signatures`, in which `f8[:, :]` takes any strides."""

    def build(function: Callable[..., Any], cache: bool) -> Any:
        import numba

        return numba.njit(list(signatures), cache=cache, error_model="numpy")(function)

    return lambda function: _lazily(function, build)  # type: ignore[return-value]


def threaded_kernel(function: Function) -> Function:
    """Compile a function that releases the GIL, for the types that it is called with.

    It cannot allocate arrays: counting references to those that threads share would slow them all.
    """

    def build(function: Callable[..., Any], cache: bool) -> Any:
        import numba

        compiled: Any = numba.njit(cache=cache, error_model="numpy", nogil=True, _nrt=False)(
            function
        )
        if cache:
            compiled.compile = _cache_lock(function)(compiled.compile)
        return compiled

    return _lazily(function, build)  # type: ignore[return-value]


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


def c_function(signature: str, function: Callable[..., Any]) -> Any:
    """`function` as a Numba `cfunc`. Its code lives as long as the result does."""

    def build(function: Callable[..., Any], cache: bool) -> Any:
        import numba

        return numba.cfunc(signature, cache=cache)(function)

    return _compile(function, build)


def _lazily(function: Function, build: Callable[[Function, bool], Any]) -> Callable[..., Any]:
    compiled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            compiled = _compile(function, build)
            function.__globals__[function.__name__] = compiled  # Later calls go straight to it.
        return compiled(*arguments)

    return call


def _compile(function: Function, build: Callable[[Function, bool], Any]) -> Any:
    from numba.core.compiler_lock import global_compiler_lock
    from numba.extending import register_jitable

    with global_compiler_lock:
        while _unregistered:
            register_jitable(error_model="numpy", forceinline=True)(_unregistered.pop())
    try:
        with _cache_lock(function):
            return build(function, True)
    except RuntimeError:  # Numba found no folder to write to, as in a read-only container.
        warn("every process compiles metabench anew: set NUMBA_CACHE_DIR to a folder")
        return build(function, False)


@contextlib.contextmanager
def _cache_lock(function: Callable[..., Any]) -> Iterator[None]:
    """Keep other processes out of a function's files in Numba's cache, which has no lock of its own.

    A ufunc is two files that must come from one process: a mixed pair crashes whatever loads it.
    """
    from filelock import FileLock
    from numba.core.caching import FunctionCache
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target

    folder = Path(FunctionCache(function).cache_path)
    with global_compiler_lock:
        cpu_target.target_context.refresh()  # Most of a first load, for which no one need wait.
        with FileLock(folder / f"{function.__module__}.{function.__name__}.lock"):
            yield
