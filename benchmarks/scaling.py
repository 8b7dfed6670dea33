"""Measures what workers cost, and prints the tables of docs/scaling.md.

    python benchmarks/scaling.py      # a little over a minute; needs the extra `ray`

Run it with nothing else running. Workloads that are compared take turns, and ratios are the medians
over those turns.
"""

import argparse
import contextlib
import statistics
import time
from unittest import mock

import cloudpickle
import psutil

import metabench as mb
from metabench._util.resources import usable_cpus
from metabench.runtime.policies import RandomPolicy
from metabench.runtime.workers.supervisor import Supervisor

WORKERS = 2
META_BATCH_SIZE = 20
FORMS = ("one policy", "a policy per task")
CORES = (16, 256, 4096)


class Workload:
    """One Sampler in one policy form, with what each of its collects cost per environment step."""

    def __init__(self, sampler, form):
        self.sampler = sampler
        # Policies differ from task to task after adaptation, so each has to travel.
        policies = [RandomPolicy(sampler.tasks) for _ in range(META_BATCH_SIZE)]
        for number, policy in enumerate(policies):
            policy.number = number
        self.policy = policies[0] if form == "one policy" else policies
        self.workers = [psutil.Process(pid) for pid in sampler.worker_pids]
        self.wall, self.parent, self.worker = [], [], []

    def run(self):
        before = self.clocks()
        steps = self.collect()
        for costs, start, end in zip(
            (self.wall, self.parent, self.worker), before, self.clocks(), strict=True
        ):
            costs.append((end - start) / steps)

    def collect(self):
        return int(self.sampler.collect(self.policy).valid.sum())

    def clocks(self):
        workers = sum(sum(worker.cpu_times()[:2]) for worker in self.workers)
        return time.perf_counter(), time.process_time(), workers

    def bytes_per_step(self):
        """The size of all commands and replies of one collect, without the transport's own headers."""
        sizes, exchange = [], Supervisor.exchange

        def counted(supervisor, commands):
            replies = exchange(supervisor, commands)
            sizes.extend(len(cloudpickle.dumps(m)) for m in (*commands.values(), *replies.values()))
            return replies

        with mock.patch.object(Supervisor, "exchange", counted):
            steps = self.collect()
        return sum(sizes) / steps


def take_turns(workloads, seconds):
    deadline = time.monotonic() + seconds
    while True:
        for workload in workloads:
            workload.run()
        if time.monotonic() > deadline:
            return
        workloads = workloads[::-1]


def table(title, header, rows):
    print(f"\n**{title}**\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def time_ratio(first, second):
    return statistics.median(a / b for a, b in zip(first.wall, second.wall, strict=True))


def compare(runs, envs):
    def row(name, first, second, target, show):
        return [name, *(show(time_ratio(runs[first, f], runs[second, f])) for f in FORMS), target]

    rows = [
        row(
            "time added by recovery's bookkeeping, against `max_restarts=0`",
            *("processes", "no recovery", "5% or less", lambda ratio: f"{ratio - 1:+.1%}"),
        ),
        row("Ray's speed, against processes", "processes", "Ray", "70% or more", "{:.0%}".format),
        row(
            f"time per step with {10 * envs:,} environments, against {envs:,}",
            *("many", "few", "1.3× or less", "{:.2f}×".format),
        ),
    ]
    table("Ratios (measured)", ["measure", *FORMS, "target"], rows)


def project(runs, sizes, gigabits):
    """Every core gets a worker with the share that was measured. Nothing is assumed to overlap."""
    measured, limits, speeds = [], [], []
    for (backend, form), size in sizes.items():
        run = runs[backend, form]
        worker, parent = statistics.mean(run.worker), statistics.mean(run.parent)
        wire = 8 * size / (gigabits * 1e9) if backend == "Ray" else 0.0
        rate = 1 / statistics.median(run.wall)
        names = [backend, form]
        measured.append(
            [*names, f"{rate:,.0f}", f"{worker * 1e6:.2f}", f"{parent * 1e6:.2f}", f"{size:,.0f}"]
        )
        limits.append(
            [
                *names,
                f"{worker / parent:,.0f} cores",
                f"{worker / wire:,.0f} cores" if wire else "no network",
                f"{1 / (parent + wire):,.0f}",
            ]
        )
        for cores in CORES if backend == "Ray" else CORES[:2]:
            parts = {"workers": worker, "parent": cores * parent, "network": cores * wire}
            total = sum(parts.values())
            shares = [f"{part / total:.0%}" for part in parts.values()]
            slowest = max(parts, key=parts.get)
            speeds.append([*names, f"{cores:,}", f"{cores / total:,.0f}", *shares, slowest])
    names = ["backend", "form"]
    table(
        f"Cost of one environment step, with {WORKERS} workers (measured)",
        [*names, "steps/s", "`w`: worker CPU, µs", "`p`: parent CPU, µs", "`b`: bytes"],
        measured,
    )
    table(
        f"Where one Sampler's limits lie, on a {gigabits:g} Gbit/s link (calculated)",
        [*names, "parent equals workers at", "network equals workers at", "ceiling, steps/s"],
        limits,
    )
    table(
        "One Sampler on more cores, and where its time goes (calculated)",
        [*names, "cores", "steps/s", "workers", "parent", "network", "limit"],
        speeds,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--family", default="pick-place")
    parser.add_argument("--envs-per-task", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=45, help="the time to spend measuring")
    parser.add_argument("--gigabits", type=float, default=10, help="the parent's network link")
    options = parser.parse_args()
    tasks, each = mb.ML1(options.family).train_tasks, options.envs_per_task
    runs = {}

    def measure(seconds, settings):
        with contextlib.ExitStack() as stack:
            for name, (envs, extra) in settings.items():
                sampler = mb.Sampler(
                    tasks, META_BATCH_SIZE, envs, WORKERS, threads=WORKERS, **extra
                )
                stack.enter_context(sampler)
                runs.update({(name, form): Workload(sampler, form) for form in FORMS})
                runs[name, FORMS[1]].collect()  # The first one builds models and maps memory.
            take_turns([runs[name, form] for form in FORMS for name in settings], seconds)
            weighed = [name for name in ("processes", "Ray") if name in settings]
            return {(name, f): runs[name, f].bytes_per_step() for name in weighed for f in FORMS}

    backends = {
        "no recovery": (each, {"max_restarts": 0}),
        "processes": (each, {}),
        "Ray": (each, {"backend": "ray"}),
    }
    sizes = measure(0.75 * options.seconds, backends)
    measure(0.25 * options.seconds, {"few": (each, {}), "many": (10 * each, {})})
    print(
        f"{options.family}, {META_BATCH_SIZE} tasks × {each} environments × {tasks.horizon} steps, "
        f"random actions, {WORKERS} workers of one thread, on {usable_cpus()} cores. Workloads took "
        f"{len(runs['Ray', FORMS[0]].wall)} turns each ({len(runs['many', FORMS[0]].wall)} for the "
        "last ratio)."
    )
    compare(runs, META_BATCH_SIZE * each)
    project(runs, sizes, options.gigabits)


if __name__ == "__main__":
    main()
