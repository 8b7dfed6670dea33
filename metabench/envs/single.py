"""One environment: a batch of one slot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from metabench._util.arrays import ALL, Array
from metabench.envs.common import BoundToTasks, locked, reset_options, slot_seeds
from metabench.envs.display import Display
from metabench.runtime.randomization import Randomization, Randomize
from metabench.runtime.slots import LocalSlots, Stepping
from metabench.tasks.cameras import CameraLike
from metabench.tasks.family import View, copy_for_user
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet, runnable
from metabench.wrappers.names import WrapperLike, as_wrappers


def make(
    tasks: TaskSet,
    render_mode: str | None = None,
    *,
    resample: bool = False,
    randomize: Randomize | None = None,
    wrappers: Sequence[WrapperLike] | None = None,
    action_repeat: int = 1,
    camera: Sequence[CameraLike] | CameraLike | None = None,
    width: int = View.width,
    height: int = View.height,
    show_goal: bool = True,
    renderer: str = "opengl",
) -> Env:
    """A `gymnasium.Env` that runs the tasks of one set. It starts on the first.

    Args:
        render_mode: "rgb_array", "depth_array", "human" or None.
        resample: draw a task at every reset that does not follow `set_task`.
        randomize: parameters to draw at every episode start, such as `{"mass": mb.Uniform(1, 2)}`.
        wrappers: a list from `mb.wrappers`, or their names.
        action_repeat: hold each action for this many steps, sum their rewards, and observe once.
        camera: a name or an `mb.Camera` to render from. A list gives pictures side by side.
        width, height, show_goal: how to render.
        renderer: "raycast" draws tabletop families on the CPU, without OpenGL.
    """
    randomization = Randomization(randomize, runnable(tasks))
    display = Display(tasks, render_mode, camera, width, height, show_goal, renderer)
    chosen = as_wrappers(wrappers)
    slots = LocalSlots(tasks, 1, Stepping(tuple(randomization.curricula), action_repeat), threads=1)
    return Env(slots, randomization, chosen, resample, display)


class Env(BoundToTasks, gymnasium.Env[Any, Any]):
    """What `mb.make` returns. It can be pickled or deep-copied at any step."""

    def __init__(self, *parts: Any) -> None:
        BoundToTasks.__init__(self, *parts)
        self.observation_space, self.action_space = self._own_spaces()
        self._has_success = self.tasks.has_success

    @property
    def task(self) -> Task:
        """The current task. Assigning to it is `set_task`."""
        return self.tasks[int(self._live_loop.task_indices[0])]

    @task.setter
    def task(self, task: Task) -> None:
        self.set_task(task)

    @locked
    def set_task(self, task: Task) -> None:
        """Switch to another task of the environment's set. `reset` must come before `step`."""
        self._loop.set_task(ALL, np.array([self.tasks.position(task)]))

    @locked
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode of the current task, or of `options["task"]`.

        Returns the observation `(obs_dim,)` and `info`.
        """
        seeds = None if seed is None else slot_seeds(seed, 1)
        if "task" in (chosen := reset_options(options)):
            self.set_task(chosen["task"])
        if seed is not None and seeds is not None:
            super().reset(seed=int(seed))
            self._loop.seed(ALL, seeds)
        self._reset(ALL)
        obs, _, _, _, info = self._outcome()
        return obs, info

    @locked
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply one action `(action_dim,)`, clipped to the action space.

        Returns the observation `(obs_dim,)`, the reward, `terminated`, `truncated` and `info`.
        """
        loop = self._loop
        loop.step(ALL, loop.actions.convert(action, (), "the action")[None])
        return self._outcome()

    @locked
    def render(self) -> Array | None:
        """A picture `(height, width, 3)`, or depths `(height, width)` in metres."""
        pictures = self._display.render(self._loop.slots)
        return pictures[0] if pictures else None

    def close(self) -> None:
        """Release the simulator and any window. Closing twice is harmless."""
        self._release()

    def _outcome(self) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        loop = self._live_loop
        frame = loop.frame
        index = frame.task_index.item()
        info = {
            "task_id": frame.task_id.item(),
            "task_index": index,
            "family": self._family_names[index],
            "goal": frame.goal[0].copy(),
            "step": frame.step.item(),
            "start_id": frame.start_id.item(),
        }
        if self._has_success:
            info["success"] = frame.success.item()
            if frame.repeat_success is not frame.success:
                info["repeat_success"] = frame.repeat_success.item()
        if names := loop.slots.parameters:
            info["parameters"] = dict(zip(names, frame.parameters[0].tolist(), strict=True))
        if self.render_mode == "human":
            self.render()
        obs = copy_for_user(frame.obs[0])
        return obs, frame.reward.item(), frame.terminated.item(), frame.truncated.item(), info
