"""Compiled loops. Numba is imported when the first of them runs.

There is no fast math, so a slot's results are the same bits in any batch. Compiled code checks no
index, and can call only the functions that are marked `inlined`.

Machine code is kept in `kernel_cache`. Numba's own cache would miss a change in any file but the
kernel's, and crashes on a damaged entry.
"""

from __future__ import annotations

import functools
import inspect
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from metabench._util import kernel_cache
from metabench._util.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])

SOURCE = inspect.getsource(sys.modules[__name__])
"""Part of every key, since the compiler's options are here."""

compiling = threading.RLock()
"""Held while Numba is imported or at work. A fork waits for it: the child could not free its locks."""
if sys.platform != "win32":
    # The hook of `logging`, whose lock Numba needs, was registered earlier and so runs later.
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )

_unregistered: list[Callable[..., Any]] = []


def inlined(function: Function) -> Function:
    """Let compiled code call `function`, with one slot's numbers. It stays plain Python for others."""
    _unregistered.append(function)
    return function


def kernel(*signatures: str) -> Callable[[Function], Function]:
    """Compile a function for these Numba `signatures`, in which `f8[:, :]` takes any strides."""

    def build(function: Callable[..., Any]) -> Any:
        dispatcher = _dispatcher(function)
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    return lambda function: _lazily(function, build)  # type: ignore[return-value]


def threaded_kernel(function: Function) -> Function:
    """Compile a function that releases the GIL, for the types that it is called with.

    It cannot allocate arrays: counting references to those that threads share would slow them all.
    """

    def build(function: Callable[..., Any]) -> Any:
        dispatcher = _dispatcher(function, nogil=True, _nrt=False)
        unlocked = dispatcher.compile

        def compile_locked(signature: Any) -> Any:
            with compiling:
                return unlocked(signature)

        dispatcher.compile = compile_locked
        return dispatcher

    return _lazily(function, build)  # type: ignore[return-value]


def ufunc(layout: str, returns: str = "f8") -> Callable[[Function], Callable[..., Array]]:
    """Make a function of one slot's floats, which writes to its last argument, into a NumPy ufunc.

    Args:
        layout: the shapes of the arguments and the result, such as "(k),()->()".
    """
    return lambda function: _lazily(function, lambda each: _build_ufunc(each, layout, returns))


def c_function(signature: str, function: Callable[..., Any]) -> Any:
    """`function` as a Numba `cfunc`. Its code lives as long as the result does."""
    with compiling:
        from numba.core.ccallback import CFunc
        from numba.core.sigutils import normalize_signature

        callback: Any = CFunc(function, normalize_signature(signature), {}, {})
        callback._cache = _Cache(function)
        callback.compile()
        return callback


def _lazily(function: Function, build: Callable[[Function], Any]) -> Callable[..., Any]:
    compiled = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            with compiling:
                compiled = compiled or build(function)
            function.__globals__[function.__name__] = compiled  # Later calls go straight to it.
        return compiled(*arguments)

    return call


def _dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    from numba.core.registry import CPUDispatcher

    options |= {"nopython": True, "error_model": "numpy"}
    dispatcher = CPUDispatcher(function, targetoptions=options)
    dispatcher._cache = _Cache(function, *options)
    return dispatcher


def _build_ufunc(function: Callable[..., Any], layout: str, returns: str) -> Any:
    """What `numba.guvectorize` makes, but from the loop's code alone, which holds the function's."""
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target
    from numba.np.ufunc import ufuncbuilder, wrappers
    from numba.np.ufunc._internal import PyUFunc_None, fromfunc

    inputs = ["f8" if shape == "()" else "f8[:]" for shape in layout.partition("->")[0].split(",")]
    signature = f"void({', '.join(inputs)}, {returns}[:])"
    key = _key(function, layout, signature)
    with global_compiler_lock:
        if stored := _load(key):
            name, code = stored
            library = cpu_target.target_context.codegen().unserialize_library(code)
        else:
            builder = ufuncbuilder.GUFuncBuilder(function, layout, targetoptions={"nopython": True})
            shapes = builder.sin, builder.sout
            library, _, name = wrappers.build_gufunc_wrapper(
                function, builder.add(signature), *shapes, cache=False, is_parfors=False
            )
        address = library.get_pointer_to_function(name)
        if not stored:
            kernel_cache.write(key, pickle.dumps((name, library.serialize_using_object_code())))
    dtypes = [np.dtype(code).num for code in ["f8"] * len(inputs) + [returns]]
    return fromfunc(
        *(function.__name__, function.__doc__, [address], [dtypes], len(inputs), 1),
        *([None], [library], PyUFunc_None, layout, ()),
    )


class _Cache:
    """Takes the place of Numba's cache of one function."""

    cache_path = None

    def __init__(self, *identity: object) -> None:
        self._identity = identity

    def load_overload(self, signature: Any, context: Any) -> Any:
        from numba.core.compiler import CompileResult

        stored = _load(_key(*self._identity, f"{signature}"))
        return stored and CompileResult._rebuild(context, *stored)

    def save_overload(self, signature: Any, result: Any) -> None:
        from numba.core.serialize import dumps

        if not result.library.has_dynamic_globals:  # Those are addresses in this process.
            kernel_cache.write(_key(*self._identity, f"{signature}"), dumps(result._reduce()))


def _load(key: str) -> Any:
    """What is stored under `key`, with Numba ready to link it; or None, with it ready to compile."""
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys
    from numba.extending import register_jitable

    if data := kernel_cache.read(key):
        rtsys.initialize(cpu_target.target_context)
        return pickle.loads(data)
    while _unregistered:
        register_jitable(error_model="numpy", forceinline=True)(_unregistered.pop())
    cpu_target.target_context.refresh()
    return None


def _key(*parts: object) -> str:
    return kernel_cache.content_key((_compiler_key(), parts))


@functools.cache
def _compiler_key() -> str:
    """Stands for all but the source: the versions, the CPU and Numba's settings."""
    import llvmlite
    import numba
    from numba.core.registry import cpu_target

    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    cpu = cpu_target.target_context.codegen().magic_tuple()
    settings = [
        f"{name}={value}"
        for name, value in sorted(vars(numba.config).items())
        if name.isupper() and "CACHE" not in name and "NUM_THREADS" not in name
    ]
    return kernel_cache.content_key((SOURCE, versions, cpu, *settings))
