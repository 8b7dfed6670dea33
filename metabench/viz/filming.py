"""Filming an episode, for a file or for a notebook."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metabench._util import arguments, files
from metabench._util.arrays import Array
from metabench._util.notebook import HasCard
from metabench._util.progress import track
from metabench._util.resources import check_fits, require
from metabench.envs.single import Env, make
from metabench.errors import ConfigError
from metabench.runtime.policies import Actor, Policy, expert
from metabench.runtime.recording import RolloutBuffer
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet, runnable
from metabench.wrappers.names import as_wrappers
from metabench.wrappers.normalizers import NormalizeReward, frozen_copy

_OPTIONS = ("camera", "show_goal", "wrappers", "randomize", "action_repeat")
_MOST_FRAMES_PER_SECOND = {".gif": 25, ".mp4": 50}


@dataclass(frozen=True, repr=False)
class Video(HasCard):
    """A film that a notebook plays.

    Attributes:
        mp4: the bytes of its H.264 file.
        caption: the family, the return and whether the task was solved.
    """

    mp4: bytes
    caption: str

    def save(self, path: files.PathLike) -> None:
        """Write the film to an .mp4 file, atomically."""
        arguments.one_of("the ending of the path", files.location(path).suffix.lower(), [".mp4"])
        with files.atomic_write(path) as file:
            file.write(self.mp4)

    def __repr__(self) -> str:
        return f"<Video of {self.caption}>"


def video(
    tasks: TaskSet,
    policy: Policy | None = None,
    *,
    task: Task | int = 0,
    seed: int = 0,
    width: int = 320,
    height: int = 320,
    **options: Any,
) -> Video:
    """Film one episode. A notebook plays the result, and its `save("episode.mp4")` keeps it.

    Args:
        tasks: the set whose rules the episode runs under.
        policy: one task's `policy(obs, rng)`, which sees `obs` `(1, obs_dim)`; by default the expert.
        task: a task of the set, or its position.
        seed: picks the start state and the noise.
        width, height: a frame's size in pixels.
        options: `camera`, `show_goal`, `wrappers`, `randomize` and `action_repeat`, as for
            `mb.make`. Normalisers stay as they are.
    """
    runnable(tasks)
    if not isinstance(task, Task):
        if arguments.integer("task", task, minimum=0) >= len(tasks):
            raise ConfigError(f"task={task} is not a position in {tasks.describe()}")
        task = tasks[task]
    position = tasks.position(task)
    for name in options:
        arguments.one_of("an option", name, _OPTIONS)
    if policy is None and not task.definition.has_expert:
        raise ConfigError(f"{task.family} has no expert: pass a policy")
    if policy is not None and not callable(policy):
        raise ConfigError(
            f"a video needs one task's policy(obs, rng), such as policies[0], got {policy!r:.100}"
        )
    check_encoder(".mp4")
    alone = tasks[position : position + 1]
    # A trained normaliser must not learn from the episode that is filmed.
    options["wrappers"] = list(map(frozen_copy, as_wrappers(options.get("wrappers"))))
    with make(alone, "rgb_array", width=width, height=height, **options) as env:
        episode = Episode(env, expert(task) if policy is None else policy, seed)
        mp4, caption = episode.encode(".mp4"), episode.describe()
    return Video(mp4, caption)


def check_encoder(kind: str) -> None:
    """Fail before any work if a file with the ending `kind` cannot be written."""
    require("imageio.v3", "viz")
    if kind == ".mp4":
        require("imageio_ffmpeg", "viz")


class Episode:
    """One episode of an environment's current task, which can be replayed for the camera.

    Attributes:
        solved_at: the first step that was a success, or None.
    """

    def __init__(self, env: Env, policy: Policy, seed: int = 0) -> None:
        self.env, self._seed = env, arguments.integer("seed", seed, minimum=0)
        loop = env._loop
        buffer = RolloutBuffer(loop, Actor([policy], [seed], (1,), loop.actions), episodes=1)
        env._play(buffer, 1, seed)
        recording = buffer.recording()
        steps = recording.facts["step"] > 0
        self.actions = recording.actions[steps]
        self.total_reward = float(recording.facts["reward"][steps].cumsum()[-1])
        success = recording.facts.get("repeat_success", recording.facts["success"])
        solved = recording.facts["step"][success & env.tasks.has_success]
        self.solved_at = int(solved[0]) if len(solved) else None

    @property
    def key_steps(self) -> list[int]:
        """The start, the middle and the end. The middle lies in the work, not in the wait after it."""
        return [0, (self.solved_at or len(self.actions)) * 3 // 4, len(self.actions)]

    def describe(self) -> str:
        """The family, the length, the return and the success, in a line."""
        scaled = any(isinstance(wrapper, NormalizeReward) for wrapper in self.env.wrappers)
        earned = f"{'normalised ' * scaled}return {self.total_reward:.1f}"
        unit = "step" if self.env.max_path_length == self.env.tasks.horizon else "decision"
        text = f"{self.env.task.family}, {len(self.actions)} {unit}s, {earned}"
        if self.env.tasks.has_success:
            text += f", solved at {unit} {self.solved_at}" if self.solved_at else ", not solved"
        return text

    def pictures(self, steps: Sequence[int]) -> Iterator[Array]:
        """What the camera sees `(height, width, 3)` after each of the rising numbers of steps."""
        self.env.reset(seed=self._seed)
        done = 0
        for step in track(steps, "Rendering"):
            for action in self.actions[done:step]:
                self.env.step(action)
            done = step
            yield np.asarray(self.env.render())

    def encode(self, kind: str) -> bytes:
        """A ".gif" or ".mp4" in real time, or a ".png" of the key steps side by side."""
        imageio = require("imageio.v3", "viz")
        if kind == ".png":
            image = np.hstack(list(self.pictures(self.key_steps)))
            return bytes(imageio.imwrite("<bytes>", image, extension=kind))
        rate, last = self.env.metadata["render_fps"], len(self.actions)
        stride = math.ceil(rate / _MOST_FRAMES_PER_SECOND[kind])
        steps = [*range(0, last, stride), last]
        needed = 3 * np.asarray(self.env.render()).nbytes * len(steps)
        check_fits(needed, f"a film of {len(steps):,} frames", "Lower the width.")
        frames = np.stack(list(self.pictures(steps)))
        settings: dict[str, Any]
        if kind == ".gif":
            settings = {"duration": 1000 * stride / rate, "loop": 0}
        else:
            # Otherwise ffmpeg is started by a full fork, which can hang once JAX has threads.
            os.environ.setdefault("IMAGEIO_FFMPEG_NO_PREVENT_SIGINT", "1")
            _, height, width, _ = frames.shape  # H.264 needs even sides.
            frames = np.pad(frames, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], "edge")
            settings = {
                "plugin": "FFMPEG",
                "fps": rate / stride,
                "macro_block_size": 2,
                "quality": 7,
            }
        return bytes(imageio.imwrite("<bytes>", frames, extension=kind, **settings))
