"""An environment's render mode and view, and the window of `render_mode="human"`."""

from __future__ import annotations

import ctypes
import math
import time
import warnings
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array
from metabench._util.resources import after_fork, check_fits
from metabench.errors import ConfigError, DependencyError, ResetNeeded
from metabench.runtime.slots import Slots
from metabench.sim.rendering import has_screen
from metabench.tasks.cameras import Camera, as_cameras
from metabench.tasks.family import View
from metabench.tasks.task_set import TaskSet

RENDERERS = ("opengl", "raycast")
MAX_SIDE = 16_384  # pixels
WINDOW_SLOTS = 4
"""A window shows this many slots at most, since each one slows every step."""

_GL_COLOR_BUFFER_BIT, _GL_UNPACK_ALIGNMENT = 0x4000, 0x0CF5
_GL_RGB, _GL_UNSIGNED_BYTE = 0x1907, 0x1401
_SIGNATURES: dict[str, list[Any]] = {
    "glClear": [ctypes.c_uint],
    "glPixelStorei": [ctypes.c_uint, ctypes.c_int],
    "glPixelZoom": [ctypes.c_float] * 2,
    "glWindowPos2i": [ctypes.c_int] * 2,
    "glDrawPixels": [ctypes.c_int] * 2 + [ctypes.c_uint] * 2 + [ctypes.c_void_p],
}
_Function: Any = getattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE)


class NotOffered(ConfigError, TypeError):
    """Stable-Baselines3 asks every id for "rgb_array", and does without only after a TypeError."""


class Display:
    """Checks the rendering arguments against a task set, and draws slots with them."""

    def __init__(
        self,
        tasks: TaskSet,
        mode: str | None,
        camera: object,
        width: int,
        height: int,
        show_goal: bool | None,
        renderer: str = "opengl",
    ) -> None:
        families = tasks.definitions
        modes = [m for m in families[0].render_modes if all(m in f.render_modes for f in families)]
        if "rgb_array" in modes and "human" not in modes:
            modes.append("human")
        cameras = [c for c in families[0].cameras if all(c in f.cameras for f in families)]
        chosen = (None,) if camera is None else as_cameras(camera)
        named = [("camera", each, cameras) for each in chosen if not isinstance(each, Camera)]
        for name, value, known in (("render_mode", mode, modes), *named):
            if value is not None and value not in known:
                raise NotOffered(
                    f"{name}={value!r} is not offered by {', '.join(tasks.families)}. "
                    f"The choices are: {arguments.quoted(known) or 'none'}."
                )
        ray_cast = arguments.one_of("renderer", renderer, RENDERERS) == "raycast"
        for family in families if ray_cast or len(named) < len(chosen) else ():
            if not (family.pixel_support and family.pixel_support.ray_cast):
                asked = 'renderer="raycast"' if ray_cast else "an mb.Camera"
                raise ConfigError(f"{asked} is only for tabletop families, not for {family.name}")
        if mode == "human" and not has_screen():
            raise DependencyError(
                'render_mode="human" needs a screen, and DISPLAY is not set. Use "rgb_array", or '
                "write a video with `metabench render`."
            )
        self.mode = mode
        self._title = f"metabench: {families[0].name}" if len(families) == 1 else "metabench"
        self._window: Window | None = None
        self.metadata: dict[str, Any] = {
            # Gymnasium's checker tries every mode that is listed.
            "render_modes": [each for each in modes if each != "human" or has_screen()],
            "render_fps": families[0].render_fps,
        }
        self._view = View(
            mode == "depth_array",
            None,
            arguments.integer("width", width),
            arguments.integer("height", height),
            tasks.goal_visible if show_goal is None else arguments.flag("show_goal", show_goal),
            ray_cast,
        )
        self._cameras = chosen
        if max(width, height) > MAX_SIDE:
            raise ConfigError(f"a side has {MAX_SIDE:,} pixels at most. Lower width or height.")

    def render(self, slots: Slots) -> list[Array] | None:
        """A picture of each slot; None if there is no mode, or if the mode shows them itself."""
        if self.mode is None:
            return None
        if not slots.frame.task_id.all():
            raise ResetNeeded("there is nothing to render before reset() has started every slot")
        if self.mode == "human":
            self._show(slots)
            return None
        size = 4 * slots.size * len(self._cameras) * self._view.width * self._view.height
        check_fits(size, f"{slots.size:,} pictures", "Lower width or height.")
        return [self._picture(slots, slot) for slot in range(slots.size)]

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._window:
            self._window.close()

    def _picture(self, slots: Slots, slot: int) -> Array:
        each = [slots.render(slot, replace(self._view, camera=c)) for c in self._cameras]
        return each[0] if len(each) == 1 else np.hstack(each)

    def _show(self, slots: Slots) -> None:
        if self._window and not self._window.close.alive:
            return
        pictures = [self._picture(slots, slot) for slot in range(min(slots.size, WINDOW_SLOTS))]
        across = math.ceil(math.sqrt(len(pictures)))
        pictures += [np.zeros_like(pictures[0])] * (-len(pictures) % across)
        rows = [np.hstack(pictures[i : i + across]) for i in range(0, len(pictures), across)]
        grid = np.vstack(rows)
        if self._window is None:
            height, width, _ = grid.shape
            self._window = Window(self._title, width, height, self.metadata["render_fps"])
        self._window.show(grid)

    def state_dict(self) -> dict[str, Any]:
        """The arguments that it was made with."""
        return {
            "mode": self.mode,
            "camera": self._cameras[0] if len(self._cameras) == 1 else self._cameras,
            **{name: getattr(self._view, name) for name in ("width", "height", "show_goal")},
            "renderer": "raycast" if self._view.ray_cast else "opengl",
        }

    @classmethod
    def from_state_dict(cls, saved: Mapping[str, Any], tasks: TaskSet) -> Display:
        """It needs no screen until it shows something."""
        mode = "rgb_array" if saved["mode"] == "human" else saved["mode"]
        display = cls(tasks, **{**saved, "mode": mode})
        display.mode = saved["mode"]
        return display


class Window:
    """Shows pictures `(height, width, 3)`, at most `fps` in a second, until someone closes it.

    It takes finished pictures, so it serves every family.
    """

    def __init__(self, title: str, width: int, height: int, fps: float) -> None:
        import glfw

        with warnings.catch_warnings(record=True) as complaints:  # GLFW reports errors so.
            warnings.simplefilter("always")
            self._handle: Any = None
            if glfw.init():
                glfw.default_window_hints()
                self._handle = glfw.create_window(width, height, title, None, None)
        if not self._handle:
            cause = complaints[0].message if complaints else "GLFW gave no reason"
            raise DependencyError(
                f'render_mode="human" could not open a window: {cause}. Use "rgb_array" where '
                "there is no working screen."
            )
        self.close = weakref.finalize(self, glfw.destroy_window, self._handle)
        after_fork(self, lambda window: window.close.detach())  # It is the parent's to destroy.
        self._period = 1 / fps  # s
        self._due = 0.0

    def show(self, picture: Array) -> None:
        """Scale the picture to fit the window, and show it when it is due."""
        import glfw

        previous = glfw.get_current_context()
        glfw.make_context_current(self._handle)
        try:
            self._paint(np.ascontiguousarray(picture[::-1], np.uint8))
            time.sleep(max(self._due - time.monotonic(), 0.0))
            self._due = time.monotonic() + self._period
            glfw.swap_buffers(self._handle)
        finally:
            glfw.make_context_current(previous)
        glfw.poll_events()
        if glfw.window_should_close(self._handle):
            self.close()

    def _paint(self, upturned: Array) -> None:
        import glfw

        # PyOpenGL is bound to the offscreen backend, which need not be the window's.
        gl = {
            name: _Function(None, *types)(glfw.get_proc_address(name))
            for name, types in _SIGNATURES.items()
        }
        (height, width, _), (across, down) = upturned.shape, glfw.get_framebuffer_size(self._handle)
        zoom = min(across / width, down / height)
        gl["glClear"](_GL_COLOR_BUFFER_BIT)
        gl["glPixelStorei"](_GL_UNPACK_ALIGNMENT, 1)
        gl["glPixelZoom"](zoom, zoom)
        gl["glWindowPos2i"](int(across - zoom * width) // 2, int(down - zoom * height) // 2)
        gl["glDrawPixels"](width, height, _GL_RGB, _GL_UNSIGNED_BYTE, upturned.ctypes.data)
