"""The command that films a built-in policy, or a trained one."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from metabench._util import arguments, files
from metabench.cli import common
from metabench.cli.common import ActionRepeat, JsonFlag, Options, PolicyName, emit
from metabench.envs.single import make
from metabench.errors import ConfigError
from metabench.runs.folder import RunFolder
from metabench.runtime.explorers import TOLD_NO_TASK
from metabench.runtime.policies import Policy, expert
from metabench.tasks.family import View
from metabench.tasks.task_set import TaskSet
from metabench.viz.filming import Trial, check_encoder

_ACTION_REPEAT = common.default_of(make, "action_repeat")
_RENDERER = common.default_of(make, "renderer")


class _Shoot(NamedTuple):
    """What to film: a set of one task, its policy, the trial's episodes, and options of `make`."""

    tasks: TaskSet
    policy: Policy
    episodes: int
    stepping: dict[str, Any]


def render(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(help="A family, a benchmark, a manifest, or a training run's folder.")
    ],
    out: Annotated[Path, typer.Option(help="The .png, .gif or .mp4 file to write.")],
    force: common.Force = False,
    task: Annotated[int, typer.Option(help="The task's position in its set.")] = 0,
    split: common.Split = "train",
    policy: PolicyName = "expert",
    camera: Annotated[
        str | None, typer.Option(help="A camera's name, or several: top,wrist.")
    ] = None,
    renderer: Annotated[
        str, typer.Option(help="opengl, or raycast, which needs none.")
    ] = _RENDERER,
    width: Annotated[int, typer.Option(help="A frame's width in pixels.")] = View.width,
    height: Annotated[int, typer.Option(help="A frame's height in pixels.")] = View.height,
    show_goal: Annotated[bool, typer.Option("--show-goal/--hide-goal", help="The marker.")] = True,
    seed: common.Seed = None,
    action_repeat: ActionRepeat = _ACTION_REPEAT,
    episodes: Annotated[
        int | None,
        common.checked(
            arguments.integer, help="Episodes in the trial.  [default: 1, or the run's]"
        ),
    ] = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Film an episode or a trial. A PNG shows the start, middle and end, or each episode's end.

    Given a run, it films the trained policy, by default on a test task and for a whole trial.
    """
    kind = arguments.one_of("the ending of --out", out.suffix.lower(), (".png", ".gif", ".mp4"))
    common.check_out(out, force)
    check_encoder(kind)
    given = common.given_flags(context)
    if RunFolder(name).exists:
        common.check_flags_of_run(given)
        shoot = _trained(Path(name), split if "split" in given else None, task)
    else:
        benchmark = name if common.is_benchmark(name) else f"ML1:{name}"
        tasks = common.only_task(common.load_tasks(benchmark, split, seed, option), task)
        shoot = _built_in(tasks, policy, action_repeat)
    tasks, actor, length, stepping = shoot
    view: dict[str, Any] = {"renderer": renderer, "width": width, "height": height}
    view["camera"] = None if camera is None else camera.split(",")
    with make(tasks, "rgb_array", show_goal=show_goal, **stepping, **view) as env:
        trial = Trial(env, actor, episodes or length)
        content, text = trial.encode(kind), f"Wrote {out}: {trial.describe()}"
    with files.atomic_write(out) as file:
        file.write(content)

    data = {
        "out": str(out),
        "family": tasks[0].family,
        "task_id": tasks[0].id,
        "steps": trial.steps,
        "return": trial.total_reward,
        "success": trial.episodes[-1].solved_at is not None if tasks.has_success else None,
        "episodes": [
            {
                "steps": len(each.actions),
                "return": each.total_reward,
                "final_success": each.ends_solved if tasks.has_success else None,
            }
            for each in trial.episodes
        ],
    }
    emit(data, text, as_json)


def _built_in(tasks: TaskSet, name: str, action_repeat: int) -> _Shoot:
    if name == "expert" and not tasks[0].definition.has_expert:
        raise ConfigError(f"{tasks[0].family} has no expert: pass --policy random or --policy zero")
    policy = expert(tasks[0]) if name == "expert" else TOLD_NO_TASK[name](tasks)
    return _Shoot(tasks, policy, 1, {"action_repeat": action_repeat})


def _trained(run: Path, split: str | None, position: int) -> _Shoot:
    from metabench.learners import loading

    experiment, learner = loading.open_run(run)
    with experiment:
        tasks = common.only_task(loading.scored_tasks(experiment, split), position)
        policy, stepping = loading.policy_for_one_task(experiment, learner, tasks)
    return _Shoot(tasks, policy, learner.trial_episodes or 1, stepping)
