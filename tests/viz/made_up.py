"""Results and runs with chosen scores, so that no test has to train."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import yaml

import metabench as mb
from metabench.evaluation.result import Measured


@functools.cache
def benchmark(name="mixed", seed=0):
    if name == "mixed":
        families = ["reach", "push", "drawer-open"]
        return mb.Benchmark.from_families(families, families, seed, tasks_per_family=4, horizon=2)
    return mb.ML1(name, seed, tasks_per_family=6, horizon=2)


@functools.cache
def _evaluated(name, seed):
    tasks = benchmark(name, seed).test_tasks
    shape = tasks.definitions[0].action_space.shape
    return mb.evaluate(lambda obs, rng: np.zeros((*obs.shape[:-1], *shape)), tasks, None, 2, 1, 1)


def result(level, name="mixed", benchmark_seed=0):
    """Final success rises to a mean of `level`, with the first family worst."""
    real = _evaluated(name, benchmark_seed)
    final = np.outer([0, 0.5, 1], level + np.linspace(-0.1, 0.1, len(real.task_ids)))
    if real.success is None:
        return dataclasses.replace(real, measured=Measured(None, None, 100 * final - 100))
    return dataclasses.replace(real, measured=Measured(final + 0.05, final, 100 * final - 100))


def rows(level, steps=(1000, 2000, 3000, 4000)):
    return [
        {"format": 1, "iteration": number, "steps": at, "seconds": at / 100}
        | dict.fromkeys(("success", "final_success", "mean_return"), level * at / 4000)
        for number, at in enumerate(steps)
    ]


def run(folder, level, seed=0, name="mixed", benchmark_seed=0, finished=True, workers=0, **learner):
    folder = Path(folder)
    folder.mkdir(parents=True)
    settings = {
        "format": 1,
        "benchmark": {"name": name},
        "seed": seed,
        "sampler": {"workers": workers},
        "learner": {"name": "maml", "inner_lr": 0.1, **learner},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    benchmark(name, benchmark_seed).save(folder / "manifest.json")
    (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows(level)))
    tasks = benchmark(name, benchmark_seed).train_tasks
    report = _evaluated(name, benchmark_seed).report | {"task_set": tasks.describe()}
    (folder / "training-report.json").write_text(json.dumps(report))
    if finished:
        result(level, name, benchmark_seed).save(folder / "result.json")
    return folder
