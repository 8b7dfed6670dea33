"""The command that films an episode."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from metabench import arguments, files
from metabench.arrays import Array
from metabench.cli.common import JsonFlag, Options, Seed, Split, emit, load_tasks, progress
from metabench.cli.names import is_benchmark
from metabench.cli.sampling import PolicyName
from metabench.envs.single import Env, make
from metabench.episodes.baselines import RandomPolicy, ZeroPolicy
from metabench.episodes.expert import expert
from metabench.episodes.policies import Policy
from metabench.errors import ConfigError
from metabench.extras import require
from metabench.families.base import View
from metabench.resources import check_fits

_MOST_FRAMES_PER_SECOND = {".gif": 25, ".mp4": 50}


class Episode:
    """One episode of an environment's current task, which can be replayed for the camera.

    Attributes:
        solved_at: the first step that was a success, or None.
    """

    def __init__(self, env: Env, policy: Policy) -> None:
        self.env = env
        self.actions: list[Any] = []
        self.solved_at: int | None = None
        self.total_reward = 0.0
        rng, ended = np.random.default_rng(0), False
        obs, _ = env.reset(seed=0)
        while not ended:
            self.actions.append(policy(obs, rng))
            obs, reward, terminated, truncated, info = env.step(self.actions[-1])
            ended = terminated or truncated
            self.total_reward += reward
            if self.solved_at is None and info.get("success"):
                self.solved_at = len(self.actions)

    @property
    def key_steps(self) -> list[int]:
        """The start, the middle and the end. The middle lies in the work, not in the wait after it."""
        return [0, (self.solved_at or len(self.actions)) * 3 // 4, len(self.actions)]

    def pictures(self, steps: Sequence[int]) -> Iterator[Array]:
        """What the camera sees after each of the rising numbers of steps."""
        self.env.reset(seed=0)
        done = 0
        for step in progress(steps, "Rendering"):
            for action in self.actions[done:step]:
                self.env.step(action)
            done = step
            yield np.asarray(self.env.render())


def render(
    name: Annotated[str, typer.Argument(help="A family, a benchmark or a manifest.")],
    out: Annotated[Path, typer.Option(help="The .png, .gif or .mp4 file to write.")],
    task: Annotated[int, typer.Option(help="The task's position in its set.")] = 0,
    split: Split = "train",
    policy: PolicyName = "expert",
    camera: Annotated[str | None, typer.Option(help="A camera's name, such as front.")] = None,
    width: Annotated[int, typer.Option(help="A frame's width in pixels.")] = View.width,
    height: Annotated[int, typer.Option(help="A frame's height in pixels.")] = View.height,
    show_goal: Annotated[bool, typer.Option("--show-goal/--hide-goal", help="The marker.")] = True,
    seed: Seed = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Film an episode of the expert. A PNG shows its start, middle and end side by side."""
    kind = arguments.one_of("the ending of --out", out.suffix.lower(), (".png", ".gif", ".mp4"))
    arguments.one_of("--policy", policy, ("expert", "random", "zero"))
    files.check_writable(out)
    imageio = _load_imageio(kind)
    tasks = load_tasks(name if is_benchmark(name) else f"ML1:{name}", split, seed, option)
    if not 0 <= task < len(tasks):
        raise ConfigError(f"--task {task} is not a position in {tasks.describe()}; 0 is the first")
    chosen, tasks = tasks[task], tasks[task : task + 1]
    view: dict[str, Any] = {"camera": camera, "width": width, "height": height}
    with make(tasks, "rgb_array", show_goal=show_goal, **view) as env:
        if policy == "expert" and not chosen.definition.has_expert:
            raise ConfigError(
                f"{chosen.family} has no expert: pass --policy random or --policy zero"
            )
        blind = RandomPolicy if policy == "random" else ZeroPolicy
        episode = Episode(env, expert(chosen) if policy == "expert" else blind(tasks))
        content = _encode(imageio, episode, kind, width * height)
    with files.atomic_write(out) as file:
        file.write(content)

    data = {
        "out": str(out),
        "family": chosen.family,
        "task_id": chosen.id,
        "steps": len(episode.actions),
        "return": episode.total_reward,
        "success": episode.solved_at is not None if tasks.has_success else None,
    }
    text = f"Wrote {out}: {chosen.family}, {data['steps']} steps, return {episode.total_reward:.1f}"
    if tasks.has_success:
        text += f", solved at step {episode.solved_at}" if episode.solved_at else ", not solved"
    emit(data, text, as_json)


def _encode(imageio: Any, episode: Episode, kind: str, pixels: int) -> bytes:
    settings: dict[str, Any] = {}
    if kind == ".png":
        image = np.hstack(list(episode.pictures(episode.key_steps)))
        return bytes(imageio.imwrite("<bytes>", image, extension=kind))
    rate, last = episode.env.metadata["render_fps"], len(episode.actions)
    stride = math.ceil(rate / _MOST_FRAMES_PER_SECOND[kind])
    steps = [*range(0, last, stride), last]
    check_fits(9 * pixels * len(steps), f"a film of {len(steps):,} frames", "Lower --width.")
    frames = np.stack(list(episode.pictures(steps)))
    if kind == ".gif":
        settings = {"duration": 1000 * stride / rate, "loop": 0}
    else:  # H.264 needs even sides.
        _, height, width, _ = frames.shape
        frames = np.pad(frames, [(0, 0), (0, height % 2), (0, width % 2), (0, 0)], "edge")
        settings = {"plugin": "FFMPEG", "fps": rate / stride, "macro_block_size": 2, "quality": 7}
    return bytes(imageio.imwrite("<bytes>", frames, extension=kind, **settings))


def _load_imageio(kind: str) -> Any:
    if kind == ".mp4":
        require("imageio_ffmpeg", "viz")
    return require("imageio.v3", "viz")
