"""Pictures of MuJoCo models, through whichever OpenGL this machine has.

A process has one OpenGL context, which all its environments share. They hold nothing of it, so
they can be copied, sent to workers and dropped without care.
"""

from __future__ import annotations

import atexit
import contextlib
import copy
import functools
import importlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from metabench._util.arrays import Array
from metabench._util.resources import after_fork, never_free
from metabench.errors import ConfigError, DependencyError
from metabench.sim.physics import load_mujoco
from metabench.tasks.family import View

Fields: TypeAlias = Mapping[str, Array]

GOAL_GROUP = 2
"""Geoms and sites with `group="2"` mark the goal, and `show_goal=False` hides them."""

_KEPT_MODELS = 10
"""Each holds some tens of megabytes of buffers. The one unused for longest makes room."""
_SPARE_GEOMS = 100
_ADVICE = (
    "Without a screen, rendering needs EGL or OSMesa: on Debian or Ubuntu run "
    "`apt-get install libosmesa6` (or `libegl1`, to use a GPU). Tabletop families can do without: "
    'pass renderer="raycast", or on the command line `--renderer raycast`.'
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


def _new_context() -> Any:
    """One of MuJoCo's `GLContext`s. It owns no picture: drawing goes to MuJoCo's own buffers."""
    backend = _backend()
    try:
        source = importlib.import_module(f"mujoco.{backend}") if backend else load_mujoco()
        return source.GLContext(1, 1)
    except Exception as error:  # A missing library surfaces as almost any type.
        raise _unavailable(error) from error


@contextlib.contextmanager
def _current(context: Any) -> Iterator[None]:
    """Use `context` in this thread, and then leave it free for any other."""
    with context.as_current():
        try:
            yield
        finally:
            if type(context).__module__ == "mujoco.cgl":  # MuJoCo locks it, and never unlocks it.
                sys.modules["mujoco.cgl"].cgl.CGLUnlockContext(context._context)


def _unavailable(cause: Exception) -> DependencyError:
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


class _Scene:
    """What MuJoCo needs to draw one model. The OpenGL context must be current throughout."""

    def __init__(self, model: Any) -> None:
        self.mujoco = mujoco = load_mujoco()
        self.original, self.model = model, copy.copy(model)
        self.data = mujoco.MjData(self.model)
        self.scene = mujoco.MjvScene(self.model, model.ngeom + model.nsite + _SPARE_GEOMS)
        self.option = mujoco.MjvOption()
        self.buffers = mujoco.MjrContext(self.model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self.buffers.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR

    def update(self, state: Fields, camera: Any, changes: Fields, show_goal: bool) -> None:
        mujoco, model, data = self.mujoco, self.model, self.data
        if isinstance(camera, str):
            number, camera = model.camera(camera).id, mujoco.MjvCamera()
            camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, number
        self.option.geomgroup[GOAL_GROUP] = self.option.sitegroup[GOAL_GROUP] = show_goal
        mujoco.mj_resetData(model, data)
        for field, values in state.items():
            getattr(data, field)[...] = values
        try:
            for field, values in changes.items():
                getattr(model, field)[...] = values
            for compute in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight):
                compute(model, data)
            everything = mujoco.mjtCatBit.mjCAT_ALL
            mujoco.mjv_updateScene(model, data, self.option, None, camera, everything, self.scene)
        finally:
            for field in changes:
                getattr(model, field)[...] = getattr(self.original, field)

    def render(self, view: View) -> Array:
        mujoco, buffers, size = self.mujoco, self.buffers, (view.height, view.width)
        if size != (buffers.offHeight, buffers.offWidth):
            self._resize(view.width, view.height)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, buffers)
        # Flat colours skip the lighting, and give glass a depth.
        self.scene.flags[mujoco.mjtRndFlag.mjRND_SEGMENT] = view.depth
        area = mujoco.MjrRect(0, 0, view.width, view.height)
        mujoco.mjr_render(area, self.scene, buffers)
        if not view.depth:
            colours = np.empty((*size, 3), np.uint8)
            mujoco.mjr_readPixels(colours, None, area, buffers)
            return colours[::-1].copy()
        nearness = np.empty(size, np.float32)
        mujoco.mjr_readPixels(None, nearness, area, buffers)
        # The buffer is linear in 1 / depth: 1 at the near plane and 0 at the far one.
        near, far = self.scene.camera[0].frustum_near, self.scene.camera[0].frustum_far
        depths: Array = 1 / (1 / far + nearness[::-1] * (1 / near - 1 / far))
        return depths

    def _resize(self, width: int, height: int) -> None:
        """MuJoCo does not notice when OpenGL refuses a size, and would then read back rubbish."""
        mujoco = self.mujoco
        mujoco.mjr_getError()  # Clears any earlier one.
        mujoco.mjr_resizeOffscreen(width, height, self.buffers)
        if not mujoco.mjr_getError():
            return
        mujoco.mjr_resizeOffscreen(1, 1, self.buffers)
        raise ConfigError(
            f"this machine's OpenGL cannot draw {width:,} × {height:,} pixels. Lower width or height."
        )


class _Renderer:
    """The process's OpenGL context, and the scenes of the models drawn most recently."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._context: Any = None
        self._scenes: dict[int, _Scene] = {}
        self._inherited = False
        after_fork(self, _Renderer._abandon_context)

    def draw(self, model: Any, state: Fields, view: View, camera: Any, changes: Fields) -> Array:
        """A picture `(height, width, 3)` of bytes or, for `view.depth`, metres `(height, width)`.

        Args:
            model: an `MjModel`, which is not changed. Pass the same object each time: its textures
                are uploaded once.
            state: fields of `MjData`, such as "qpos" and "mocap_pos". The rest have their defaults.
            camera: the name of one of the model's cameras, or an `MjvCamera`.
            changes: fields of the model, such as "geom_size", to replace for this picture.
        """
        if self._inherited:
            raise ConfigError(
                "a process cannot render after fork() if its parent had already rendered. Start it "
                'with "spawn" (for AsyncVectorEnv: context="spawn"), or use mb.make_vec(workers=).'
            )
        with self._lock:
            if self._context is None:
                self._context = _new_context()
                atexit.register(self._close)  # After EGL's own handler, so that this runs first.
            with _current(self._context):
                scene = self._scene(model)
                scene.update(state, camera, changes, view.show_goal)
                return scene.render(view)

    def _scene(self, model: Any) -> _Scene:
        try:
            scene = self._scenes.pop(id(model), None) or _Scene(model)
        except load_mujoco().FatalError as error:
            raise _unavailable(error) from error
        self._scenes[id(model)] = scene
        if len(self._scenes) > _KEPT_MODELS:
            self._scenes.pop(next(iter(self._scenes))).buffers.free()
        return scene

    def _close(self) -> None:
        if self._inherited:
            return
        with self._lock:
            with self._context.as_current():
                while self._scenes:
                    self._scenes.popitem()[1].buffers.free()
            self._context.free()
            self._context = None

    def _abandon_context(self) -> None:
        """The driver's threads stayed in the parent: using or freeing its context would hang."""
        self._lock = threading.Lock()
        if self._context is not None:
            self._inherited = True
            never_free((self._context, self._scenes))
            egl: Any = sys.modules.get("mujoco.egl")
            if egl:
                egl.EGL_DISPLAY = None  # Or MuJoCo would shut it down at exit.


_renderer = _Renderer()
draw = _renderer.draw
