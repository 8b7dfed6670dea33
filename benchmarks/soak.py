"""Samples for a long time while workers are killed, and prints the soak table of docs/scaling.md.

    python benchmarks/soak.py                                   # 50 million steps of pick-place
    python benchmarks/soak.py --family point-nav --steps 5e6    # a quick one

A second Sampler, which is left in peace, takes turns with the first, and every collect of the two must
be the same bit for bit. The exit status is 1 if one is not, or if memory or open files have grown.
"""

import argparse
import contextlib
import dataclasses
import random
import statistics
import sys
import threading
import time
import warnings

import numpy as np
import psutil
from rich.console import Console
from rich.progress import Progress

import metabench as mb
from metabench.runtime.policies import RandomPolicy

MEMORY_GROWTH = 0.05
"""What still counts as flat: allocators keep a little more or less from one collect to the next."""


class Killer:
    """Kills a random worker about every `seconds` of the time that is spent in `at_work`."""

    def __init__(self, sampler, seconds):
        self.sampler, self.seconds = sampler, seconds
        self.random = random.Random(0)
        self.kills = 0
        self.due = seconds

    @contextlib.contextmanager
    def at_work(self):
        timer, start = threading.Timer(max(self.due, 0), self.kill), time.perf_counter()
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            self.due -= time.perf_counter() - start

    def kill(self):
        if pid := self.random.choice(self.sampler.worker_pids):
            psutil.Process(pid).kill()
            self.kills += 1
            self.due += self.seconds * self.random.uniform(0.5, 1.5)


def arrays(rollouts):
    for field in dataclasses.fields(rollouts):
        value = getattr(rollouts, field.name)
        for each in value.values() if isinstance(value, dict) else [value]:
            if isinstance(each, np.ndarray):
                yield each


def identical(first, second):
    pairs = zip(arrays(first), arrays(second), strict=True)
    return first.tasks == second.tasks and all(a.tobytes() == b.tobytes() for a, b in pairs)


def footprint(sampler):
    """Megabytes and open files of this process, and of the Sampler's workers together."""
    parent, workers = psutil.Process(), [psutil.Process(pid) for pid in sampler.worker_pids]
    return {
        "the parent's memory, MB": parent.memory_info().rss / 1e6,
        "the workers' memory, MB": sum(each.memory_info().rss for each in workers) / 1e6,
        "the parent's open files": parent.num_fds(),
        "the workers' open files": sum(each.num_fds() for each in workers),
    }


def soak(victim, control, steps, killer):
    """Returns the collects that differed, the seconds that each Sampler took, and the footprints."""
    policy, differing, seconds, footprints = RandomPolicy(victim.tasks), 0, np.zeros(2), []
    console = Console(stderr=True)
    with Progress(console=console, disable=not console.is_terminal) as progress:
        bar = progress.add_task("soaking", total=steps)
        while victim.steps < steps:
            for form in (policy, [policy] * victim.meta_batch_size):
                start = time.perf_counter()
                with killer.at_work():
                    disturbed = victim.collect(form)
                middle = time.perf_counter()
                undisturbed = control.collect(form)
                seconds += middle - start, time.perf_counter() - middle
                differing += not identical(disturbed, undisturbed)
            with contextlib.suppress(psutil.Error):  # A worker was killed after its last reply.
                footprints.append(footprint(victim))
            progress.update(bar, completed=victim.steps)
    return differing, seconds, footprints


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--family", default="pick-place")
    parser.add_argument("--steps", type=float, default=50e6)
    parser.add_argument("--kill-every", type=float, default=3.0, metavar="SECONDS")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    tasks = mb.ML1(options.family, random_init=True).train_tasks
    settings = {"workers": options.workers, "max_restarts": sys.maxsize}
    warnings.filterwarnings("ignore", ".*repeating its work", RuntimeWarning)
    with mb.Sampler(tasks, **settings) as victim, mb.Sampler(tasks, **settings) as control:
        killer = Killer(victim, options.kill_every)
        differing, seconds, footprints = soak(victim, control, options.steps, killer)
    fifth = len(footprints) // 5
    if not (fifth and killer.kills):
        parser.error("that was too short to tell anything: raise --steps")

    state = victim.state_dict()
    sound = not differing and state == control.state_dict() and victim.report().ok
    print(f"**Soak of {options.family} on {options.workers} workers, both forms (measured)**\n")
    print("| measure | result |\n|---|---|")
    print(f"| steps | {victim.steps:,} in {seconds[0]:,.0f} s |")
    print(f"| workers killed | {killer.kills}, one every {seconds[0] / killer.kills:.1f} s |")
    print(
        f"| collects that differ from an undisturbed run's | {differing} of {state['collects']:,} |"
    )
    print(f"| speed against the undisturbed run | {seconds[1] / seconds[0]:.0%} |")
    print(f"| time lost to one kill | {(seconds[0] - seconds[1]) / killer.kills:.2f} s |")
    for name in footprints[0]:
        early, late = (
            statistics.median_low(each[name] for each in part)
            for part in (footprints[fifth : 2 * fifth], footprints[-fifth:])
        )
        sound &= late <= early * (1 + MEMORY_GROWTH * ("memory" in name))
        print(f"| {name}: second fifth of the run, last fifth | {early:,.0f}, {late:,.0f} |")
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
