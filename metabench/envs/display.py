"""An environment's render mode and view."""

from __future__ import annotations

from typing import Any

from metabench import arguments
from metabench.arrays import Array
from metabench.episodes.slots import Slots
from metabench.errors import ConfigError
from metabench.families.base import View
from metabench.tasks.task_set import TaskSet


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
        cameras = [c for c in families[0].cameras if all(c in f.cameras for f in families)]
        for name, value, known in (("render_mode", mode, modes), ("camera", camera, cameras)):
            if value is not None and value not in known:
                raise ConfigError(
                    f"{name}={value!r} is not offered by {', '.join(tasks.families)}. "
                    f"The choices are: {arguments.quoted(known) or 'none'}."
                )
        self.mode = mode
        self.metadata: dict[str, Any] = {
            "render_modes": modes,
            "render_fps": families[0].render_fps,
        }
        self._view = View(
            mode == "depth_array",
            camera,
            arguments.integer("width", width),
            arguments.integer("height", height),
            arguments.flag("show_goal", show_goal),
        )

    def render(self, slots: Slots) -> list[Array] | None:
        """A picture of each slot; None if there is no mode, or if the mode shows them itself."""
        if self.mode is None:
            return None
        return [slots.render(slot, self._view) for slot in range(slots.size)]

    def close(self) -> None:
        """Close the window, if there is one."""
