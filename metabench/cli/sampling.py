"""The commands that run a built-in policy: collect and bench."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from metabench._util import arguments, yaml_files
from metabench._util.progress import track
from metabench._util.resources import check_fits, usable_cpus
from metabench.benchmarks.manifest import YAML_SUFFIXES
from metabench.cli import common
from metabench.cli.common import JsonFlag, Options, emit, table
from metabench.config.experiment import parse_config
from metabench.errors import ConfigError
from metabench.runs.folder import RunFolder
from metabench.runtime import minari_datasets, stacked
from metabench.runtime.explorers import explorer
from metabench.runtime.policies import Policy, RandomPolicy, ZeroPolicy, expert
from metabench.runtime.rollouts import FIELDS, Rollouts
from metabench.samplers.sampler import Sampler
from metabench.tasks.task_set import TaskSet
from metabench.wrappers import NormalizeObservation
from metabench.wrappers.names import as_wrappers

TOLD_NO_TASK: dict[str, Callable[[TaskSet], Policy]] = {
    "explorer": explorer,
    "random": RandomPolicy,
    "zero": ZeroPolicy,
}

PolicyName = Annotated[
    str,
    common.checked(
        arguments.one_of,
        ("expert", *TOLD_NO_TASK),
        help="expert, a puzzle's explorer, random or zero.",
    ),
]
Batches = Annotated[
    int, common.checked(arguments.integer, help="How many meta-batches to collect.")
]
_HOLD = "Hold each action for this many steps, which then count as one."
ActionRepeat = Annotated[int, common.checked(arguments.integer, help=_HOLD)]


def _unless_in_file(text: str, default: int) -> Any:
    return typer.Option(help=f"{text}  [default: {default}, or the experiment's]")


def collect(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A benchmark such as ML1:pick-place, its file, an experiment file, or a trained run.",
        ),
    ],
    overrides: common.Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The .npz file for the rollouts.")] = None,
    minari: Annotated[
        str | None, typer.Option(metavar="ID", help="A new Minari dataset, such as lab/push-v0.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace --out or --minari if it exists.")
    ] = False,
    split: common.Split = "train",
    policy: PolicyName = "expert",
    batches: Batches = 1,
    meta_batch_size: Annotated[int | None, _unless_in_file("Tasks in each meta-batch.", 20)] = None,
    envs_per_task: Annotated[int | None, _unless_in_file("Environments for each task.", 10)] = None,
    episodes: Annotated[int, typer.Option(help="Episodes for each environment.")] = 1,
    workers: Annotated[
        int | None, _unless_in_file("Worker processes; 0 runs on threads.", 0)
    ] = None,
    threads: common.Threads = None,
    seed: common.Seed = None,
    sampler_seed: Annotated[
        int | None, _unless_in_file("The seed of all but the tasks.", 0)
    ] = None,
    action_repeat: Annotated[int | None, _unless_in_file(_HOLD, 1)] = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Collect meta-batches with a built-in policy or a trained one, verify them, and save them.

    A trained run's episodes come without its wrappers, and by default in trials of its own length.
    """
    if out is not None or minari is None:
        common.check_out(out, force)
    if minari is not None:
        minari_datasets.check_new(minari, overwrite=force)
    flags = {
        "sampler.meta_batch_size": meta_batch_size,
        "sampler.envs_per_task": envs_per_task,
        "sampler.workers": workers,
        "sampler.threads": threads,
        "sampler.action_repeat": action_repeat,
        "seed": sampler_seed,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    run = None
    if RunFolder(source).exists:
        from metabench.learners.collecting import TrainedRun

        common.check_flags_of_run(typed := common.given_flags(context))
        run = TrainedRun(source, split, {k.removeprefix("sampler."): v for k, v in given.items()})
        tasks, options, policy = run.tasks, dict(run.options), type(run.learner).__name__
        episodes = episodes if "episodes" in typed else run.learner.trial_episodes or 1
    elif _is_experiment(source):
        changes = [*(overrides or ()), *(f"{name}={value}" for name, value in given.items())]
        changes += [f"benchmark.{each}" for each in option or ()]
        changes += [] if seed is None else [f"benchmark.seed={seed}"]
        tasks, options = _from_experiment(source, changes, split, policy)
    elif overrides:
        raise ConfigError(
            f"{overrides[0]!r} would override an experiment file, but {source} is a benchmark. Use "
            "options such as --workers 2 or --option horizon=500."
        )
    else:
        tasks = common.load_tasks(source, split, seed, option)
        options = {name.removeprefix("sampler."): value for name, value in given.items()}
    kept: list[Rollouts] = []
    scores: list[tuple[Any, Any, Any]] = []
    steps = 0
    options["verify"] = False  # The report and the exit status show a violation instead.
    with run or contextlib.nullcontext(), Sampler(tasks, **options) as sampler:
        began = time.perf_counter()
        for _ in track(range(batches), "Collecting"):
            if run:
                rollouts = run.collect(sampler, episodes)
            else:
                rollouts = _collect_one(sampler, policy, episodes, training=split == "train")
            steps += int(rollouts.valid.sum())
            scores.append((rollouts.returns, rollouts.success, rollouts.final_success))
            if out or minari:
                kept.append(rollouts)
                size = sum(_bytes(getattr(rollouts, name)) for name in FIELDS)
                check_fits(2 * size * batches, f"saving {batches:,} batches", "Lower --batches.")
        seconds = time.perf_counter() - began
    if out is not None:
        _joined(kept).save(out)
    if minari is not None:
        _joined(kept).to_minari(
            minari, overwrite=force, algorithm_name=policy, description=tasks.describe()
        )
    mean_return, success, final_success = (
        None if each[0] is None else float(np.mean(each)) for each in zip(*scores, strict=True)
    )
    report, diverged = sampler.report(), sampler.diverged_episodes
    lessons = {
        name: sampler.lessons[name].name
        for name, curriculum in (options.get("randomize") or {}).items()
        if len(getattr(curriculum, "lessons", ())) > 1
    }
    data = {
        "steps": steps,
        "steps_per_second": steps / seconds,
        "mean_return": mean_return,
        "success": success,
        "final_success": final_success,
        "diverged_episodes": diverged,
        "seed": sampler.seed,
        "lessons": lessons,
        "out": None if out is None else str(out),
        "minari": minari,
        "report": report.to_dict(),
    }
    rows = [
        (
            "steps" if sampler.action_repeat == 1 else "decisions",
            f"{steps:,} in {seconds:.1f} s, {steps / seconds:,.0f} per second",
        ),
        ("sampler seed", sampler.seed),
        ("mean return", f"{mean_return:.2f}"),
        ("success at any step", _percent(success)),
        ("success at the last step", _percent(final_success)),
        *([("diverged episodes", diverged)] if diverged else []),
        *((f"lesson of {name}", lesson) for name, lesson in lessons.items()),
        *([("saved to", out)] if out else []),
        *([("Minari dataset", minari)] if minari else []),
    ]
    emit(data, f"{table(rows)}\n\n{report}", as_json, failed=not report.ok)


def bench(
    benchmark: common.BenchmarkName = "ML1:pick-place",
    policy: PolicyName = "random",
    batches: Batches = 10,
    meta_batch_size: Annotated[int, typer.Option(help="Tasks in each meta-batch.")] = 20,
    envs_per_task: Annotated[int, typer.Option(help="Environments for each task.")] = 10,
    workers: Annotated[int, typer.Option(help="Worker processes; 0 runs on threads.")] = 0,
    threads: common.Threads = None,
    action_repeat: ActionRepeat = 1,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure this machine's sampling speed, with resets, storage and verification included."""
    tasks = common.load_tasks(benchmark, "train", None, option)
    rates = []
    with Sampler(
        tasks, meta_batch_size, envs_per_task, workers, threads=threads, action_repeat=action_repeat
    ) as sampler:
        _collect_one(sampler, policy, 1)  # Compiles the models.
        for _ in track(range(batches), "Measuring"):
            began = time.perf_counter()
            steps = _collect_one(sampler, policy, 1).valid.sum()
            rates.append(float(steps) / (time.perf_counter() - began))
    data = {
        "benchmark": benchmark,
        "environments": meta_batch_size * envs_per_task,
        "workers": workers,
        "action_repeat": action_repeat,
        "cpus": usable_cpus(),
        "steps_per_second": statistics.median(rates),
        "slowest": min(rates),
        "fastest": max(rates),
    }
    unit = "steps" if action_repeat == 1 else f"decisions of {action_repeat} steps"
    text = (
        f"{benchmark}, {meta_batch_size} × {envs_per_task} environments, workers={workers}: "
        f"{statistics.median(rates):,.0f} {unit} per second "
        f"(median of {batches} collects, from {min(rates):,.0f} to {max(rates):,.0f})"
    )
    emit(data, text, as_json)


def _percent(share: float | None) -> str:
    """A success rate; None stands for a family that has no notion of success."""
    return "not defined" if share is None else f"{share:.1%}"


def _is_experiment(source: str) -> bool:
    """A custom benchmark is YAML too, but lists what it trains on."""
    if Path(source).suffix.lower() not in YAML_SUFFIXES:
        return False
    root = yaml_files.read_as_written(source, "file")
    return root.has("benchmark") or not root.has("train", "test")


def _from_experiment(
    path: str, overrides: Sequence[str], split: str, policy: str
) -> tuple[TaskSet, dict[str, Any]]:
    """The tasks of one split, and the Sampler's options."""
    experiment = parse_config(path, overrides)
    benchmark, options = experiment.benchmark, experiment.sampler_options
    wrappers = as_wrappers(options["wrappers"])
    if policy in ("expert", "explorer") and any(
        isinstance(each, NormalizeObservation) for each in wrappers
    ):
        raise ConfigError(
            f"{path} normalises observations, which an {policy} cannot read. Use --policy random, or "
            "leave the wrappers out with the override wrappers=[]."
        )
    return getattr(benchmark, f"{split}_tasks"), options


def _collect_one(sampler: Sampler, policy: str, episodes: int, training: bool = True) -> Rollouts:
    tasks = sampler.sample_tasks()
    if policy == "expert":  # One call for all tasks is quicker than shipping one to each.
        return sampler.collect(expert(tasks), tasks, episodes, training=training)
    if policy == "explorer":
        return sampler.collect(
            [explorer(task.definition) for task in tasks], tasks, episodes, training=training
        )
    baseline = TOLD_NO_TASK[policy](sampler.tasks)
    policies = [baseline] * len(tasks) if sampler.worker_pids else baseline
    return sampler.collect(policies, tasks, episodes, training=training)


def _bytes(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_bytes, value.values()))
    return int(value.nbytes) // stacked.frame_count(value)


def _joined(batches: Sequence[Rollouts]) -> Rollouts:
    """Meta-batches one after another along the task axis."""

    def join(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], dict):
            # An adapted environment's own info may lack a key throughout a meta-batch.
            known = {key: value for part in parts for key, value in part.items()}
            return {
                key: join([part[key] if key in part else np.zeros_like(like) for part in parts])
                for key, like in known.items()
            }
        return stacked.concatenate(parts)

    return Rollouts(
        tasks=[task for batch in batches for task in batch.tasks],
        rules=batches[0].rules,
        trial_episodes=batches[0].trial_episodes,
        **{name: join([getattr(batch, name) for batch in batches]) for name in FIELDS},
    )
