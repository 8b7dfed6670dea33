"""Measures collects with pictures, and prints the table of docs/performance.md.

    python benchmarks/pixels.py    # a few minutes, once `make bench` has installed the peers

Run it with nothing else running. Workloads that are compared take turns, and medians are reported.
"""

import os
import subprocess
import sys

from speed import PICK_PLACE, medians, row
from workloads import peer, sampler

import metabench as mb

PEAK = """
import resource, psutil, metabench as mb
from metabench.runtime.policies import RandomPolicy

tasks = mb.ML1("pick-place").train_tasks
with mb.Sampler(tasks.replace(horizon=1), 1, 1, wrappers=["pixels"]) as sampler:
    sampler.collect(RandomPolicy(tasks))  # The libraries are loaded.
before = psutil.Process().memory_info().rss
with mb.Sampler(tasks, 20, 10, wrappers=[mb.wrappers.Pixels(frames={frames})]) as sampler:
    sampler.collect(RandomPolicy(tasks))
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before)
"""
FRAME_BYTES = 200 * 200 * 64 * 64 * 3
"""One frame for each step of the collect."""


def main():
    os.environ["MUJOCO_GL"] = "osmesa"
    print("| measure | with pictures | peer | ratio | target |\n|---|--:|--:|--:|--:|")
    with sampler(PICK_PLACE, wrappers=["pixels"]) as ours:
        with peer("metaworld_pixels", "pick-place", 64) as (theirs, _):
            row("pick-place, against Meta-World by OSMesa", medians(5, ours, theirs), "1,000×")
        with sampler(PICK_PLACE) as plain:
            row("pick-place, against no pictures", medians(15, ours, plain), "30%")
    tasks = mb.MT50().train_tasks
    batch = tasks.sample(20, seed=0)
    with sampler(tasks, batch, wrappers=["pixels"]) as ours, sampler(tasks, batch) as plain:
        row("MT50, against no pictures", medians(9, ours, plain), "15%")
    for frames in (1, 3):
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK.format(frames=frames)]))
        measure = f"peak memory with `frames={frames}`, against a frame for each step"
        sizes = f"{peak / 1e6:,.0f} MB | {FRAME_BYTES / 1e6:,.0f} MB"
        print(f"| {measure} | {sizes} | **{peak / FRAME_BYTES:.2f}×** | 1.3× or less |")


if __name__ == "__main__":
    main()
