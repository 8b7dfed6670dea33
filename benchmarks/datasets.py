"""Measures writing and reading data sets, and prints the table of docs/datasets.md.

    PYTHONPATH=.venv-interop/mujoco4 .venv-interop/bin/python benchmarks/datasets.py [PART ...]

It takes about three minutes, and 4 GB in the temporary folder. The parts are writing, reading and
memory. Run it with nothing else running. Workloads that are compared take turns, and medians are
reported.
"""

import dataclasses
import itertools
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from torch.utils.data import DataLoader

import metabench as mb
from metabench._util.trees import map_tree
from metabench.runtime.policies import RandomPolicy

ROUNDS, SECONDS = 3, 2.0
"""Each side of a ratio runs this often, for about this long."""
STEPS = (10_000_000, 100_000_000)
PEAK = """
import sys, numpy as np, metabench as mb
from metabench.runtime.policies import RandomPolicy

job, path, steps = sys.argv[1:]
tasks = mb.ML1("point-nav").train_tasks
if job == "writing":
    with mb.Sampler(tasks, 50, 20) as sampler, mb.DatasetWriter(path, tasks) as writer:
        rollouts = sampler.collect(RandomPolicy(tasks), episodes=2)
        for _ in range(round(int(steps) / rollouts.valid.sum())):
            writer.append(rollouts)
elif job == "reading":
    data = mb.Dataset(path)
    order = np.random.default_rng(0).permutation(np.arange(len(data), dtype=np.int32))
    read = sum(data[order[at : at + 256]]["valid"].sum() for at in range(0, len(data), 256))
    assert read == data.steps
else:
    assert mb.verify(path, tasks).ok
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def row(measure, ours, theirs, ratio):
    print(f"| {measure} | {ours} | {theirs} | **{ratio}** |", flush=True)


def medians(*runs):
    return map(
        statistics.median, zip(*([run() for run in runs] for _ in range(ROUNDS)), strict=True)
    )


def writing_rates(folder, tasks, policy_for, shape, **settings):
    """Steps a second of the same collects, with a writer and without. All is on disk at the end."""
    with mb.Sampler(tasks, *shape[:2], **settings) as sampler:
        start = sampler.state_dict()

        def collect():
            batch = sampler.sample_tasks()
            return sampler.collect(policy_for(batch), batch, shape[2])

        collect()
        began = time.perf_counter()
        collect()
        count = max(math.ceil(SECONDS / (time.perf_counter() - began)), 3)

        def without():
            sampler.load_state_dict(start)
            began = time.perf_counter()
            for _ in range(count):
                collect()
            return sampler.steps / (time.perf_counter() - began)

        def with_writer():
            sampler.load_state_dict(start)
            began = time.perf_counter()
            with mb.DatasetWriter(folder / "written", tasks) as writer:
                for _ in range(count):
                    rollouts = collect()
                    writer.append(rollouts, labels=rollouts.actions)
                    del rollouts  # As on the other side, one collect is in memory at a time.
            rate = sampler.steps / (time.perf_counter() - began)
            shutil.rmtree(folder / "written")
            return rate

        return medians(with_writer, without)


def writing(folder):
    game, robot = mb.Lockbox("medium").train_tasks, mb.ML1("pick-place").train_tasks
    workloads = {
        "the medium game, from the expert": (game, mb.expert, (1000, 1, 8), []),
        "the medium game, from the explorer": (game, lambda _: mb.explorer(game), (250, 1, 8), []),
        "pick-place": (robot, mb.expert, (20, 10, 1), []),
        "the medium game in pictures": (
            game,
            lambda _: RandomPolicy(game),
            (200, 1, 8),
            ["pixels"],
        ),
        "pick-place in pictures": (robot, lambda _: RandomPolicy(robot), (20, 10, 1), ["pixels"]),
    }
    for name, (*workload, wrappers) in workloads.items():
        ours, plain = writing_rates(folder, *workload, wrappers=wrappers)
        rates = f"{ours:,.0f} steps/s", f"{plain:,.0f} without writing"
        row(f"writing {name}", *rates, f"{ours / plain:.0%}")


class MinariTrials:
    """The items of `mb.Dataset`, from a Minari dataset that holds the same and nothing more."""

    def __init__(self, rollouts, dataset_id):
        info = {"success": rollouts.env_info["success"]}
        bare = dataclasses.replace(rollouts, env_info=info, trial_episodes=None)
        self.dataset, self.episodes = bare.to_minari(dataset_id), rollouts.trial_episodes
        self.length = self.episodes * rollouts.valid.shape[-1]

    def __len__(self):
        return len(self.dataset) // self.episodes

    def __getitem__(self, trial):
        numbers = range(trial * self.episodes, (trial + 1) * self.episodes)
        steps = [
            {
                "obs": map_tree(lambda obs: obs[:-1], episode.observations),
                "actions": episode.actions,
                "rewards": episode.rewards,
                "terminated": episode.terminations,
                "truncated": episode.truncations,
                "success": episode.infos["success"][1:],
                "valid": np.ones(len(episode), bool),
            }
            for episode in self.dataset.iterate_episodes(numbers)
        ]
        return map_tree(self.padded, *steps)

    def padded(self, *parts):
        out = np.zeros((self.length, *parts[0].shape[1:]), parts[0].dtype)
        np.concatenate(parts, out=out[: sum(map(len, parts))])
        return out


def loading_rate(data):
    """Makes a function that gives the trials a second of a shuffling `DataLoader`."""
    loader = DataLoader(data, batch_size=32, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    next(batches)

    def run():
        began, trials = time.perf_counter(), 0
        while time.perf_counter() - began < SECONDS / 2:
            trials += len(next(batches)["valid"])
        return trials / (time.perf_counter() - began)

    return run


def reading(folder):
    os.environ["MINARI_DATASETS_PATH"] = f"{folder / 'minari'}"
    game, robot = mb.Lockbox("medium").train_tasks, mb.ML1("pick-place").train_tasks
    workloads = {
        "the medium game": (game, (256, 1), 8, []),
        "pick-place": (robot, (32, 8), 4, []),
        "the medium game in pictures": (game, (128, 1), 8, ["pixels"]),
    }
    for number, (name, (tasks, shape, episodes, wrappers)) in enumerate(workloads.items()):
        with mb.Sampler(tasks, *shape, wrappers=wrappers) as sampler:
            rollouts = sampler.collect(RandomPolicy(tasks), episodes=episodes)
        with mb.DatasetWriter(folder / f"read-{number}", tasks) as writer:
            writer.append(rollouts)
        data, peer = (
            mb.Dataset(folder / f"read-{number}"),
            MinariTrials(rollouts, f"peer-v{number}"),
        )
        map_tree(np.testing.assert_array_equal, peer[3], data[3])
        ours, theirs = medians(loading_rate(data), loading_rate(peer))
        rates = f"{ours:,.0f} trials/s", f"{theirs:,.0f} from Minari"
        row(f"reading {name}", *rates, f"{ours / theirs:.0f}×")


def memory(folder):
    peaks = {"writing": [], "reading": [], "verifying": []}
    for steps in STEPS:
        for job, found in peaks.items():
            command = [sys.executable, "-c", PEAK, job, folder / "large", f"{steps}"]
            found.append(int(subprocess.check_output(command)) * 1024)
        shutil.rmtree(folder / "large")
    for job, (small, large) in peaks.items():
        pairs = zip((large, small), reversed(STEPS), strict=True)
        sizes = (f"{peak / 1e6:,.0f} MB at {steps / 1e6:.0f} M steps" for peak, steps in pairs)
        row(f"peak memory, {job} point-nav", *sizes, f"{large / small:.2f}×")


def main():
    parts = {part.__name__: part for part in (writing, reading, memory)}
    print("| measure | data set | against | ratio |\n|---|--:|--:|--:|")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
