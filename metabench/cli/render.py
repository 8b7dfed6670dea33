"""The command that films an episode."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from metabench._util import arguments, files
from metabench.cli.common import JsonFlag, Options, Seed, Split, emit, is_benchmark, load_tasks
from metabench.cli.sampling import PolicyName
from metabench.envs.single import make
from metabench.errors import ConfigError
from metabench.runtime.scripted import RandomPolicy, ZeroPolicy, expert
from metabench.tasks.family import View
from metabench.viz.filming import Episode, check_encoder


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
    check_encoder(kind)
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
        content, text = episode.encode(kind), f"Wrote {out}: {episode.describe()}"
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
    emit(data, text, as_json)
