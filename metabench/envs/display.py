"""An environment's render mode and view, and the window of `render_mode="human"`."""

from __future__ import annotations

import time
import warnings
import weakref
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
        self.mode = mode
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
        if max(width, height) > MAX_SIDE:
            raise ConfigError(f"a side has {MAX_SIDE:,} pixels at most. Lower width or height.")
        self._cameras = chosen
        self._window = Window()

    def render(self, slots: Slots) -> list[Array] | None:
        """A picture of each slot; None if there is no mode, or if the mode shows them itself."""
        if self.mode is None:
            return None
        if not slots.frame.task_id.all():
            raise ResetNeeded("there is nothing to render before reset() has started every slot")
        if self.mode == "human":
            if not self._window.closed:
                pictures = self._pictures(slots, min(slots.size, WINDOW_SLOTS))
                self._window.show(_in_two_columns(pictures), self.metadata["render_fps"])
            return None
        return self._pictures(slots, slots.size)

    def close(self) -> None:
        """Close the window, if there is one."""
        self._window.close()

    def _pictures(self, slots: Slots, count: int) -> list[Array]:
        views = [replace(self._view, camera=camera) for camera in self._cameras]
        size = 4 * count * len(views) * self._view.width * self._view.height
        check_fits(size, f"{count:,} pictures", "Lower width or height.")
        return [np.hstack([slots.render(slot, view) for view in views]) for slot in range(count)]

    def state_dict(self) -> dict[str, Any]:
        """The arguments that it was made with."""
        return {
            "mode": self.mode,
            "camera": self._cameras[0] if len(self._cameras) == 1 else self._cameras,
            **{name: getattr(self._view, name) for name in ("width", "height", "show_goal")},
            "renderer": "raycast" if self._view.ray_cast else "opengl",
        }


def _in_two_columns(pictures: list[Array]) -> Array:
    if len(pictures) == 1:
        return pictures[0]
    right = [*pictures[1::2], *[np.zeros_like(pictures[0])] * (len(pictures) % 2)]
    return np.hstack([np.vstack(pictures[::2]), np.vstack(right)])


class Window:
    """Opens at the first picture, and shows pictures until someone closes it."""

    def __init__(self) -> None:
        self.closed = False
        self._handle: Any = None
        self._due = 0.0

    def show(self, picture: Array, fps: float) -> None:
        """Scale a picture `(height, width, 3)` to fit, and wait so that a second has `fps` at most."""
        import glfw

        height, width, _ = picture.shape
        if self._handle is None:
            self._open(width, height)
        from OpenGL import GL

        across, down = glfw.get_framebuffer_size(self._handle)
        zoom, previous = min(across / width, down / height), glfw.get_current_context()
        glfw.make_context_current(self._handle)
        try:
            GL.glClear(GL.GL_COLOR_BUFFER_BIT)
            GL.glPixelZoom(zoom, zoom)
            GL.glPixelStorei(GL.GL_UNPACK_ALIGNMENT, 1)
            GL.glWindowPos2i(int(across - zoom * width) // 2, int(down - zoom * height) // 2)
            GL.glDrawPixels(width, height, GL.GL_RGB, GL.GL_UNSIGNED_BYTE, picture[::-1].tobytes())
            time.sleep(max(self._due - time.monotonic(), 0.0))
            self._due = time.monotonic() + 1 / fps
            glfw.swap_buffers(self._handle)
        finally:
            glfw.make_context_current(previous)
        glfw.poll_events()
        if glfw.window_should_close(self._handle):
            self.close()

    def close(self) -> None:
        """Closing twice is harmless."""
        self.closed = True
        if self._handle is not None:
            self._destroy()

    def _open(self, width: int, height: int) -> None:
        import glfw

        with warnings.catch_warnings(record=True) as complaints:  # GLFW reports errors so.
            warnings.simplefilter("always")
            if glfw.init():
                glfw.default_window_hints()
                self._handle = glfw.create_window(width, height, "metabench", None, None) or None
        if self._handle is None:
            cause = complaints[0].message if complaints else "GLFW gave no reason"
            raise DependencyError(
                f'render_mode="human" needs a screen, and could not open a window: {cause}. Use '
                '"rgb_array", or write a video with `metabench render`.'
            )
        self._destroy = weakref.finalize(self, glfw.destroy_window, self._handle)
        after_fork(self, lambda window: window._destroy.detach())  # It is the parent's to destroy.
