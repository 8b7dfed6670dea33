"""The main job, and then the mistake that it exists to prevent. `make demo` runs this."""

import time

import numpy as np
from rich.progress import track

import metabench as mb

BATCHES = 10


def random_policy(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 4))


def the_main_job(benchmark):
    print(f"{benchmark.name}: {BATCHES} meta-batches of 20 tasks × 10 environments, each run twice")
    success = {"random actions": [], "scripted expert": []}
    seconds = dict.fromkeys(success, 0.0)
    with mb.Sampler(benchmark.train_tasks, meta_batch_size=20, envs_per_task=10) as sampler:
        for _ in track(range(BATCHES), "Collecting"):
            tasks = sampler.sample_tasks()
            for name, policy in zip(success, (random_policy, mb.expert(tasks)), strict=True):
                began = time.perf_counter()
                success[name].append(sampler.collect(policy, tasks).success)
                seconds[name] += time.perf_counter() - began
    for name, results in success.items():
        rate = sampler.steps / 2 / seconds[name]
        print(f"  {name:<16}{rate:>9,.0f} steps per second, {np.mean(results):>4.0%} success")
    print(f"\n{sampler.report()}\n")


def the_mistake(benchmark):
    print("Now four workers that each build their own benchmark, with seed + rank:\n")
    verifier = mb.Verifier(benchmark.train_tasks)
    for rank in range(4):
        own_goals = mb.ML1("pick-place", seed=benchmark.seed + rank).train_tasks
        with mb.Sampler(own_goals, meta_batch_size=20, envs_per_task=1, workers=1) as worker:
            verifier.update(worker.collect(random_policy))
    print(verifier.report())


if __name__ == "__main__":
    ml1 = mb.ML1("pick-place", seed=0)
    the_main_job(ml1)
    the_mistake(ml1)
