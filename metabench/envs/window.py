"""The window of `render_mode="human"`. It shows finished pictures, so it serves every family."""

from __future__ import annotations

import ctypes
import time
import warnings
import weakref
from typing import Any

import glfw
import numpy as np

from metabench._util.arrays import Array
from metabench._util.resources import after_fork
from metabench.errors import DependencyError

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


class Window:
    """Shows pictures `(height, width, 3)`, at most `fps` in a second, until someone closes it."""

    def __init__(self, title: str, width: int, height: int, fps: float) -> None:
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
