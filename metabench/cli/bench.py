"""The command that measures the speed of sampling."""

from __future__ import annotations

import statistics
import time
from typing import Annotated

import typer

from metabench._util.progress import track
from metabench._util.resources import usable_cpus
from metabench.cli import common
from metabench.cli.batches import collect_one
from metabench.cli.common import ActionRepeat, Batches, JsonFlag, Options, PolicyName, emit
from metabench.samplers.sampler import Sampler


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
        collect_one(sampler, policy, 1)  # Compiles the models.
        for _ in track(range(batches), "Measuring"):
            began = time.perf_counter()
            steps = collect_one(sampler, policy, 1).valid.sum()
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
