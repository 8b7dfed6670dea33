"""Small collects, and data sets of them."""

import numpy as np

import metabench as mb
from metabench.runtime.policies import RandomPolicy

GAME = mb.ML1("lockbox", size="small", tasks_per_family=6).train_tasks
BENCHMARK = mb.ML1("point-nav", horizon=4, tasks_per_family=6)
POINTS = BENCHMARK.train_tasks


def collect(tasks, count=1, envs=2, episodes=2, policy=None, **settings):
    """`count` collects of three tasks each."""
    with mb.Sampler(tasks, 3, envs, threads=1, **settings) as sampler:
        return [
            sampler.collect(policy or RandomPolicy(tasks), None, episodes) for _ in range(count)
        ]


def write(path, tasks, appended):
    with mb.DatasetWriter(path, tasks) as writer:
        for rollouts in appended:
            writer.append(rollouts)
    return path


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def assert_same(found, wanted):
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        for name in wanted:
            assert_same(found[name], wanted[name])
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)
