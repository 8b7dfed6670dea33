"""The commands that run a Sampler: collect and bench."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from metabench._util import arguments, files
from metabench._util.resources import check_fits, usable_cpus
from metabench.benchmarks.manifest import YAML_SUFFIXES
from metabench.cli.common import (
    BenchmarkName,
    JsonFlag,
    Options,
    Seed,
    Split,
    emit,
    load_tasks,
    percent,
    progress,
    table,
)
from metabench.cli.config import Overrides
from metabench.errors import ConfigError
from metabench.runtime.policies import Policy
from metabench.runtime.rollouts import FIELDS, Rollouts
from metabench.runtime.scripted import RandomPolicy, ZeroPolicy, expert
from metabench.samplers.sampler import Sampler
from metabench.tasks.task_set import SPLITS, TaskSet
from metabench.wrappers import NormalizeObservation
from metabench.wrappers.names import as_wrappers

_BLIND: dict[str, Callable[[TaskSet], Policy]] = {"random": RandomPolicy, "zero": ZeroPolicy}

PolicyName = Annotated[str, typer.Option(help="expert, random or zero.")]
Batches = Annotated[int, typer.Option(help="How many meta-batches to collect.")]
MetaBatchSize = Annotated[int, typer.Option(help="Tasks in each meta-batch.")]
EnvsPerTask = Annotated[int, typer.Option(help="Environments for each task.")]
Workers = Annotated[int, typer.Option(help="Worker processes; 0 runs on threads.")]
Threads = Annotated[int | None, typer.Option(help="A cap on the threads of all workers together.")]


def _unless_in_file(text: str, default: int) -> Any:
    return typer.Option(help=f"{text}  [default: {default}, or the experiment's]")


def collect(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A benchmark such as ML1:pick-place, a benchmark's file, or an experiment file.",
        ),
    ],
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The .npz file for the rollouts.")] = None,
    split: Split = "train",
    policy: PolicyName = "expert",
    batches: Batches = 1,
    meta_batch_size: Annotated[int | None, _unless_in_file("Tasks in each meta-batch.", 20)] = None,
    envs_per_task: Annotated[int | None, _unless_in_file("Environments for each task.", 10)] = None,
    episodes: Annotated[int, typer.Option(help="Episodes for each environment.")] = 1,
    workers: Annotated[
        int | None, _unless_in_file("Worker processes; 0 runs on threads.", 0)
    ] = None,
    threads: Threads = None,
    seed: Seed = None,
    sampler_seed: Annotated[
        int | None, _unless_in_file("The seed of all but the tasks.", 0)
    ] = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Collect meta-batches with a built-in policy, verify them, and save them."""
    arguments.one_of("--policy", policy, ("expert", *_BLIND))
    arguments.one_of("--split", split, SPLITS)
    arguments.integer("--batches", batches)
    if out is not None:
        files.check_writable(out)
    flags = {
        "sampler.meta_batch_size": meta_batch_size,
        "sampler.envs_per_task": envs_per_task,
        "sampler.workers": workers,
        "sampler.threads": threads,
        "seed": sampler_seed,
    }
    given = {name: value for name, value in flags.items() if value is not None}
    if _is_experiment(source):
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
        tasks = load_tasks(source, split, seed, option)
        options = {name.removeprefix("sampler."): value for name, value in given.items()}
    kept: list[Rollouts] = []
    scores: list[tuple[Any, Any, Any]] = []
    steps = 0
    options["verify"] = False  # A breach is told by the report and the exit status instead.
    with Sampler(tasks, **options) as sampler:
        began = time.perf_counter()
        for _ in progress(range(batches), "Collecting"):
            rollouts = _collect_one(sampler, policy, episodes, training=split == "train")
            steps += int(rollouts.valid.sum())
            scores.append((rollouts.returns, rollouts.success, rollouts.final_success))
            if out is not None:
                kept.append(rollouts)
                size = sum(_bytes(getattr(rollouts, name)) for name in FIELDS)
                check_fits(2 * size * batches, f"saving {batches:,} batches", "Lower --batches.")
        seconds = time.perf_counter() - began
    if out is not None:
        _joined(kept).save(out)
    mean_return, success, final_success = (
        None if each[0] is None else float(np.mean(each)) for each in zip(*scores, strict=True)
    )
    report = sampler.report()
    lessons = {
        name: sampler.lessons[name].name
        for name, curriculum in options.get("randomize", {}).items()
        if len(curriculum.lessons) > 1
    }
    data = {
        "steps": steps,
        "steps_per_second": steps / seconds,
        "mean_return": mean_return,
        "success": success,
        "final_success": final_success,
        "seed": sampler.seed,
        "lessons": lessons,
        "out": None if out is None else str(out),
        "report": report.to_dict(),
    }
    rows = [
        ("steps", f"{steps:,} in {seconds:.1f} s, {steps / seconds:,.0f} per second"),
        ("sampler seed", sampler.seed),
        ("mean return", f"{mean_return:.2f}"),
        ("success at any step", percent(success)),
        ("success at the last step", percent(final_success)),
        *((f"lesson of {name}", lesson) for name, lesson in lessons.items()),
        *([("saved to", out)] if out else []),
    ]
    emit(data, f"{table(rows)}\n\n{report}", as_json)
    if not report.ok:
        raise typer.Exit(1)


def bench(
    benchmark: BenchmarkName = "ML1:pick-place",
    policy: PolicyName = "random",
    batches: Batches = 10,
    meta_batch_size: MetaBatchSize = 20,
    envs_per_task: EnvsPerTask = 10,
    workers: Workers = 0,
    threads: Threads = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure this machine's sampling speed, with resets, storage and verification included."""
    arguments.one_of("--policy", policy, ("expert", *_BLIND))
    arguments.integer("--batches", batches)
    tasks = load_tasks(benchmark, "train", None, option)
    rates = []
    with Sampler(tasks, meta_batch_size, envs_per_task, workers, threads=threads) as sampler:
        _collect_one(sampler, policy, 1)  # Compiles the models.
        for _ in progress(range(batches), "Measuring"):
            began = time.perf_counter()
            steps = _collect_one(sampler, policy, 1).valid.sum()
            rates.append(float(steps) / (time.perf_counter() - began))
    data = {
        "benchmark": benchmark,
        "environments": meta_batch_size * envs_per_task,
        "workers": workers,
        "cpus": usable_cpus(),
        "steps_per_second": statistics.median(rates),
        "slowest": min(rates),
        "fastest": max(rates),
    }
    text = (
        f"{benchmark}, {meta_batch_size} × {envs_per_task} environments, workers={workers}: "
        f"{statistics.median(rates):,.0f} steps per second "
        f"(median of {batches} collects, from {min(rates):,.0f} to {max(rates):,.0f})"
    )
    emit(data, text, as_json)


def _is_experiment(source: str) -> bool:
    """A custom benchmark is YAML too, but lists what it trains on."""
    if Path(source).suffix.lower() not in YAML_SUFFIXES:
        return False
    from metabench._util.yaml_files import read

    root = read(source, "file")
    return root.has("benchmark") or not root.has("train", "test")


def _from_experiment(
    path: str, overrides: Sequence[str], split: str, policy: str
) -> tuple[TaskSet, dict[str, Any]]:
    """The tasks of one split, and the Sampler's options."""
    from metabench.config.experiment import parse_config

    experiment = parse_config(path, overrides)
    benchmark, options = experiment.benchmark, experiment.sampler_options
    wrappers = as_wrappers(options["wrappers"])
    if policy == "expert" and any(isinstance(each, NormalizeObservation) for each in wrappers):
        raise ConfigError(
            f"{path} normalises observations, which an expert cannot read. Use --policy random, or "
            "leave the wrappers out with the override wrappers=[]."
        )
    return getattr(benchmark, f"{split}_tasks"), options


def _collect_one(sampler: Sampler, policy: str, episodes: int, training: bool = True) -> Rollouts:
    tasks = sampler.sample_tasks()
    if policy == "expert":  # One call for all tasks is quicker than shipping one to each.
        return sampler.collect(expert(tasks), tasks, episodes, training=training)
    blind = _BLIND[policy](sampler.tasks)
    policies = [blind] * len(tasks) if sampler.worker_pids else blind
    return sampler.collect(policies, tasks, episodes, training=training)


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value.values())) if isinstance(value, dict) else int(value.nbytes)


def _joined(batches: Sequence[Rollouts]) -> Rollouts:
    """Meta-batches one after another along the task axis."""

    def join(parts: Sequence[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {key: join([part[key] for part in parts]) for key in parts[0]}
        return np.concatenate(parts)

    return Rollouts(
        tasks=[task for batch in batches for task in batch.tasks],
        rules=batches[0].rules,
        **{name: join([getattr(batch, name) for batch in batches]) for name in FIELDS},
    )
