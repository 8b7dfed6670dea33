"""The main job, as a user runs it. test_install.py copies this out of the checkout."""

import sys
from pathlib import Path

import metabench as mb

assert Path(mb.__file__).is_relative_to(sys.prefix), f"{mb.__file__} is not the installed package"


def policy(obs, rng):
    return rng.uniform(-1, 1, (*obs.shape[:-1], 4))


benchmark = mb.ML1("pick-place", seed=0)
with mb.Sampler(benchmark.train_tasks, meta_batch_size=25, envs_per_task=1, workers=2) as sampler:
    for _ in range(2):
        tasks = sampler.sample_tasks()
        before = sampler.collect(policy, tasks)
        after = sampler.collect([mb.expert(task) for task in tasks], tasks)
        assert after.final_success.mean() > 0.9 > before.final_success.mean()
    print(sampler.report())
after.save("run.npz")
benchmark.save("ml1.json")

# Robots come from files, so one is built as well.
mb.make(mb.ML1("cheetah-vel").train_tasks).reset(seed=0)
