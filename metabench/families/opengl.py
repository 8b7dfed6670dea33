"""Finding a way to render on this machine, whether or not it has a screen."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from metabench.errors import DependencyError
from metabench.families.physics import load_mujoco

_ADVICE = (
    "Without a screen, rendering needs EGL or OSMesa: on Debian or Ubuntu run "
    "`apt-get install libosmesa6` (or `libegl1`, to use a GPU)."
)
_PROBE = """
import mujoco
context = mujoco.GLContext(1, 1)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50).free()
"""
_PROBE_TIMEOUT = 60  # s


def has_screen() -> bool:
    """Whether a window could be opened, as far as the environment tells."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def new_context() -> Any:
    """One of MuJoCo's `GLContext`s. It owns no picture: drawing goes to MuJoCo's own buffers."""
    backend = _backend()
    try:
        source = importlib.import_module(f"mujoco.{backend}") if backend else load_mujoco()
        return source.GLContext(1, 1)
    except Exception as error:  # A missing library surfaces as almost any type.
        raise unavailable(error) from error


@contextlib.contextmanager
def told_to_gymnasium() -> Iterator[None]:
    """Make a renderer of Gymnasium's that starts in this block use the backend that works."""
    backend = None if "MUJOCO_GL" in os.environ else _backend()
    if backend:
        os.environ["MUJOCO_GL"] = backend
    try:
        yield
    finally:
        if backend:
            del os.environ["MUJOCO_GL"]


def unavailable(cause: Exception) -> DependencyError:
    """The error for a backend that was chosen and then did not work."""
    chosen = _backend() or f"MUJOCO_GL={os.environ.get('MUJOCO_GL', '')}"
    return DependencyError(
        f"OpenGL could not be started through {chosen} ({cause}). {_ADVICE} "
        "With MUJOCO_GL and PYOPENGL_PLATFORM unset, metabench uses whichever works."
    )


@functools.cache
def _backend() -> str | None:
    """The name of a module of `mujoco`, or None for the one that MuJoCo chose at its import."""
    asked = os.environ.get("MUJOCO_GL", "").strip().lower()
    if asked in ("egl", "osmesa", "glfw"):
        return asked
    if asked or sys.platform != "linux":
        return None
    # PyOpenGL serves one platform for the life of a process, and another library may have set it.
    if (platform := os.environ.get("PYOPENGL_PLATFORM", "").lower()) in ("egl", "osmesa"):
        return platform
    for backend in ("glfw", "egl", "osmesa") if has_screen() else ("egl", "osmesa"):
        if _works(backend):
            return backend
    raise DependencyError(f"this machine has no working OpenGL. {_ADVICE}")


def _works(backend: str) -> bool:
    """Tried in another process: a failed attempt here would rule out the other backends, or crash."""
    try:
        attempt = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE],
            env={**os.environ, "MUJOCO_GL": backend, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return False
    return attempt.returncode == 0
