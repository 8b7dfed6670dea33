"""An environment's render mode and view."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from metabench._util import arguments
from metabench._util.arrays import Array
from metabench._util.resources import check_fits
from metabench.errors import ConfigError, DependencyError, ResetNeeded
from metabench.runtime.slots import Slots
from metabench.sim.rendering import has_screen
from metabench.tasks.family import View
from metabench.tasks.task_set import TaskSet

if TYPE_CHECKING:
    from metabench.envs.window import Window

MAX_SIDE = 16_384  # pixels
WINDOW_SLOTS = 4
"""A window shows this many slots at most, since each one slows every step."""


class Display:
    """Checks the rendering arguments against a task set, and draws slots with them."""

    def __init__(
        self,
        tasks: TaskSet,
        mode: str | None,
        camera: str | None,
        width: int,
        height: int,
        show_goal: bool,
    ) -> None:
        families = tasks.definitions
        modes = [m for m in families[0].render_modes if all(m in f.render_modes for f in families)]
        if "rgb_array" in modes and "human" not in modes:
            modes.append("human")
        cameras = [c for c in families[0].cameras if all(c in f.cameras for f in families)]
        for name, value, known in (("render_mode", mode, modes), ("camera", camera, cameras)):
            if value is not None and value not in known:
                raise ConfigError(
                    f"{name}={value!r} is not offered by {', '.join(tasks.families)}. "
                    f"The choices are: {arguments.quoted(known) or 'none'}."
                )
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
            camera,
            arguments.integer("width", width),
            arguments.integer("height", height),
            arguments.flag("show_goal", show_goal),
        )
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
        size = 4 * slots.size * self._view.width * self._view.height
        check_fits(size, f"{slots.size:,} pictures", "Lower width or height.")
        return [slots.render(slot, self._view) for slot in range(slots.size)]

    def close(self) -> None:
        """Close the window, if there is one."""
        if self._window:
            self._window.close()

    def _show(self, slots: Slots) -> None:
        from metabench.envs.window import Window

        if self._window and not self._window.close.alive:
            return
        pictures = [slots.render(slot, self._view) for slot in range(min(slots.size, WINDOW_SLOTS))]
        across = math.ceil(math.sqrt(len(pictures)))
        pictures += [np.zeros_like(pictures[0])] * (-len(pictures) % across)
        grid = np.vstack(
            [np.hstack(pictures[i : i + across]) for i in range(0, len(pictures), across)]
        )
        if self._window is None:
            height, width, _ = grid.shape
            self._window = Window(self._title, width, height, self.metadata["render_fps"])
        self._window.show(grid)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_window": None}
