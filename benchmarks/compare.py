"""Measures this checkout beside another commit, to show whether a change has made it slower.

    python benchmarks/compare.py HEAD~1         # every row; about five minutes
    python benchmarks/compare.py HEAD~1 ML45    # the rows whose names hold this text

Run it with nothing else running. Each version runs in a process of its own, and they take turns.
A ratio is the median over those turns.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from io import BytesIO
from unittest import mock

import workloads
from mujoco.batch import Batch

import metabench as mb


@contextlib.contextmanager
def outside_physics(tasks):
    """The steps for each second of a collect in which `Batch.step` is not running."""
    inside, step = [], Batch.step

    def timed_step(*arguments):
        began = time.perf_counter()
        step(*arguments)
        inside.append(time.perf_counter() - began)

    def run():
        inside.clear()
        steps = 200 * tasks.horizon
        return steps / (steps / collect() - sum(inside))

    with workloads.training(tasks) as collect, mock.patch.object(Batch, "step", timed_step):
        yield run


@contextlib.contextmanager
def new_worker(tasks):
    def start():
        with mb.make_vec(tasks, 2, workers=1) as envs:
            envs.reset()
            envs.step(envs.action_space.sample())
        return 1

    yield workloads.timed(start)


@contextlib.contextmanager
def learning(kind, options):
    """One iteration of a learner on push."""
    from metabench import learners

    tasks = (mb.ML1 if kind == "RL2" else mb.MT1)("push").train_tasks
    wrappers = ["rl2"] * (kind == "RL2") + ["normalize_observation", "normalize_reward"]
    shared = {"minibatch_size": 1000, "learning_rate": 1.5e-3, "gae_lambda": 0.9}
    with mb.Sampler(tasks, 50, 2, wrappers=wrappers) as sampler:
        learner = getattr(learners, kind)(sampler, entropy_weight=0.005, **shared, **options)

        def iterate():
            before = sampler.steps
            return learner.iterate()["steps"] - before

        yield workloads.timed(iterate)


def pick_place():
    return mb.ML1("pick-place").train_tasks


def mixed():
    tasks = mb.ML45().train_tasks
    return workloads.training(tasks, tasks.sample(20, seed=0))


def rate(per_second):
    return f"{per_second:,.0f} steps/s"


def per_step(per_second):
    return f"{200e6 / per_second:,.0f} µs"


def duration(per_second):
    return f"{1 / per_second:,.2f} s"


ROWS = {
    # The workload, its turns, and how its result is shown.
    "pick-place, training wrappers": (lambda: workloads.training(pick_place()), 41, rate),
    "the time outside physics in one such step of 200 environments": (
        lambda: outside_physics(pick_place()),
        41,
        per_step,
    ),
    "ML45, training wrappers": (mixed, 25, rate),
    "a single `gymnasium.Env`": (
        lambda: workloads.stepping(mb.make(pick_place()), 200),
        101,
        rate,
    ),
    "pick-place, no wrappers": (lambda: workloads.sampler(pick_place()), 41, rate),
    "`make_vec` of 200": (
        lambda: workloads.stepping(mb.make_vec(pick_place(), 200), 200),
        41,
        rate,
    ),
    "training PPO on push": (
        lambda: learning("PPO", {"epochs": 8, "discount": 0.95}),
        41,
        rate,
    ),
    "training RL² on push": (
        lambda: learning("RL2", {"epochs": 3, "discount": 0.97, "unroll": 25}),
        25,
        rate,
    ),
    "a new worker, up to its first step": (
        lambda: new_worker(pick_place()),
        9,
        duration,
    ),
}


def serve(name):
    with ROWS[name][0]() as run:
        print(json.dumps(mb.__file__), flush=True)
        for _ in sys.stdin:
            print(run(), flush=True)


@contextlib.contextmanager
def version(folder, name):
    """A function that runs a row's workload once, with the metabench in `folder`."""
    command = [sys.executable, __file__, "--serve", name]
    # An installed package has its bytecode.
    environment = {**os.environ, "PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, cwd=folder, **pipes) as process:
        if not json.loads(process.stdout.readline()).startswith(str(folder)):
            sys.exit(f"the metabench in {folder} was not the one imported")

        def run():
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield run


def main(commit, only=""):
    archive = subprocess.check_output(["git", "archive", commit, "metabench"], cwd=workloads.ROOT)
    print(f"| workload | this checkout | {commit} | speed-up |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        for name, (_, turns, shown) in ROWS.items():
            if only in name:
                with version(workloads.ROOT, name) as ours, version(folder, name) as theirs:
                    rates = [(ours(), theirs()) for _ in range(turns)]
                now, then = (shown(statistics.median(side)) for side in zip(*rates, strict=True))
                ratio = statistics.median(a / b for a, b in rates)
                print(f"| {name} | {now} | {then} | **{ratio:,.2f}×** |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2])
    elif sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        sys.exit(__doc__)
