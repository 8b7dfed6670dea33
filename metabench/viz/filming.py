"""Filming an episode or a whole trial, for a file or for a notebook."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metabench._util import arguments, files
from metabench._util.arrays import Array
from metabench._util.notebook import HasCard
from metabench._util.progress import track
from metabench._util.resources import check_fits, require
from metabench._util.text import counted
from metabench.envs.single import Env, make
from metabench.errors import ConfigError
from metabench.runtime.policies import Actor, Policy, expert
from metabench.runtime.recording import RolloutBuffer, check_room
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet, runnable
from metabench.viz.overlay import with_progress
from metabench.wrappers.names import as_wrappers
from metabench.wrappers.normalizers import NormalizeReward, frozen_copy

_OPTIONS = ("camera", "show_goal", "renderer", "wrappers", "randomize", "action_repeat")
_MOST_FRAMES_PER_SECOND = {".gif": 25, ".mp4": 50}
_PAUSE = 0.6  # s for which a trial shows the end of each episode
_MOST_ACROSS = 5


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
    episodes: int = 1,
    seed: int = 0,
    width: int = 320,
    height: int = 320,
    **options: Any,
) -> Video:
    """Film an episode or a trial. A notebook plays the result, and its `save("episode.mp4")` keeps it.

    Args:
        tasks: the set whose rules the episode runs under.
        policy: one task's `policy(obs, rng)`, which sees `obs` `(1, obs_dim)`; by default the expert.
        task: a task of the set, or its position.
        episodes: how many to film, one after the other. The policy is reset only before the first.
        seed: picks the start state and the noise.
        width, height: a frame's size in pixels.
        options: `camera`, `show_goal`, `renderer`, `wrappers`, `randomize` and `action_repeat`, as
            for `mb.make`, but a film shows even a hidden goal by default. Normalisers stay as they are.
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
    options.setdefault("show_goal", True)
    with make(alone, "rgb_array", width=width, height=height, **options) as env:
        trial = Trial(env, expert(task) if policy is None else policy, episodes, seed)
        mp4, caption = trial.encode(".mp4"), trial.describe()
    return Video(mp4, caption)


def check_encoder(kind: str) -> None:
    """Fail before any work if a file with the ending `kind` cannot be written."""
    require("imageio.v3", "viz")
    if kind == ".mp4":
        require("imageio_ffmpeg", "viz")


class Episode(NamedTuple):
    """What a policy did in one episode.

    Attributes:
        solved_at: the first step that was a success, or None.
    """

    actions: Array
    total_reward: float
    solved_at: int | None
    ends_solved: bool
    diverged: bool

    @property
    def key_steps(self) -> list[int]:
        """The start, the middle and the end. The middle lies in the work, not in the wait after it."""
        return [0, (self.solved_at or len(self.actions)) * 3 // 4, len(self.actions)]


class Trial:
    """Episodes of an environment's task after one `policy.reset()`, to replay for the camera."""

    def __init__(self, env: Env, policy: Policy, episodes: int = 1, seed: int = 0) -> None:
        self.env, self._seed = env, arguments.integer("seed", seed, minimum=0)
        loop, count = env._loop, arguments.integer("episodes", episodes)
        check_room(loop.slots, loop.stack, 1, count)
        buffer = RolloutBuffer(loop, Actor([policy], [seed], (1,), loop.actions), count)
        env._play(buffer, count, seed)
        recording = buffer.recording()
        facts = {name: values[0] for name, values in recording.records.items()}
        ever = facts.get("repeat_success", facts["success"]) & env.tasks.has_success
        self.episodes: list[Episode] = []
        for columns in np.arange(len(ever)).reshape(count, -1):
            steps = columns[facts["step"][columns] > 0]
            solved = facts["step"][steps][ever[steps]]
            diverged = bool(facts["diverged"][steps[-1]])
            self.episodes.append(
                Episode(
                    recording.actions[0, steps],
                    float(facts["reward"][steps].cumsum()[-1]),
                    int(solved[0]) if len(solved) and not diverged else None,
                    bool(facts["success"][steps[-1]]),
                    diverged,
                )
            )

    @property
    def steps(self) -> int:
        return sum(len(episode.actions) for episode in self.episodes)

    @property
    def total_reward(self) -> float:
        return sum(episode.total_reward for episode in self.episodes)

    def describe(self) -> str:
        """The family, the length, the return and the success, in a line."""
        scaled = any(isinstance(wrapper, NormalizeReward) for wrapper in self.env.wrappers)
        earned = f"{'normalised ' * scaled}return {self.total_reward:.1f}"
        unit = "step" if self.env.max_path_length == self.env.tasks.horizon else "decision"
        first, *later = self.episodes
        length = f"{len(self.episodes)} episodes" if later else f"{self.steps} {unit}s"
        text = f"{self.env.task.family}, {length}, {earned}"
        if diverged := sum(episode.diverged for episode in self.episodes):
            text += f", {counted(diverged, 'episode')} diverged"
        if not self.env.tasks.has_success:
            return text
        if not later:
            outcome = f"solved at {unit} {first.solved_at}" if first.solved_at else "not solved"
        elif solved := [f"{n}" for n, each in enumerate(self.episodes, 1) if each.ends_solved]:
            outcome = f"solved at the end of episode{'s' * (len(solved) > 1)} {', '.join(solved)}"
        else:
            outcome = "none ended solved"
        return f"{text}, {outcome}"

    def pictures(self, steps: Sequence[Sequence[int]]) -> Iterator[Array]:
        """What the camera sees `(height, width, 3)` after rising numbers of each episode's steps.

        In a trial of several, a strip on top shows the episode and how the finished ones ended.
        """
        shots = [(number, step) for number, own in enumerate(steps) for step in own]
        begun, done = 0, 0
        for number, step in track(shots, "Rendering"):
            while begun <= number:
                self.env.reset(seed=None if begun else self._seed)
                begun, done = begun + 1, 0
            actions = self.episodes[number].actions
            for action in actions[done:step]:
                self.env.step(action)
            done, picture = step, np.asarray(self.env.render())
            if len(self.episodes) > 1:
                finished = self.episodes[: number + (step == len(actions))]
                outcomes = [each.ends_solved for each in finished if self.env.tasks.has_success]
                picture = with_progress(picture, number, len(self.episodes), outcomes)
            yield picture

    def still(self) -> Array:
        """One episode's key steps side by side, or the ends of several in rows."""
        first, *later = self.episodes
        steps = [[len(each.actions)] for each in self.episodes] if later else [first.key_steps]
        self._check_fits(sum(map(len, steps)))
        tiles = list(self.pictures(steps))
        across = math.ceil(len(tiles) / math.ceil(len(tiles) / _MOST_ACROSS))
        tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % across)
        return np.vstack(
            [np.hstack(tiles[at : at + across]) for at in range(0, len(tiles), across)]
        )

    def frames(self, stride: int) -> Array:
        """Every `stride`-th step, `(frames, height, width, 3)`. A trial pauses after each episode."""
        steps = [[*range(0, len(e.actions), stride), len(e.actions)] for e in self.episodes]
        held = 1
        if len(self.episodes) > 1:
            held = math.ceil(_PAUSE * self.env.metadata["render_fps"] / stride)
        repeats = [count for own in steps for count in [1] * (len(own) - 1) + [held]]
        self._check_fits(sum(repeats))
        return np.repeat(list(self.pictures(steps)), repeats, axis=0)

    def _check_fits(self, frames: int) -> None:
        needed = 3 * np.asarray(self.env.render()).nbytes * frames
        check_fits(needed, f"a film of {frames:,} frames", "Lower the width.")

    def encode(self, kind: str) -> bytes:
        """A ".gif" or ".mp4" in real time, or a ".png" of `still`."""
        imageio = require("imageio.v3", "viz")
        if kind == ".png":
            return bytes(imageio.imwrite("<bytes>", self.still(), extension=kind))
        rate = self.env.metadata["render_fps"]
        stride = math.ceil(rate / _MOST_FRAMES_PER_SECOND[kind])
        frames = self.frames(stride)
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
