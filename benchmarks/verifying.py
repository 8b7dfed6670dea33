"""Times `metabench verify` on large logs, each time in a new process.

    python benchmarks/verifying.py [ROUNDS]    # 3 rounds by default; about two minutes

Run it with nothing else running.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import metabench as mb

TIMED = """
import json, re, sys, time
import metabench as mb, scipy.spatial
verify, tasks = mb.verify, mb.ML1("reach") if sys.argv[2] == "tasks" else None
status = lambda: open("/proc/self/status").read()
began = time.perf_counter()
report = verify(sys.argv[1], tasks, max_tasks=10**6)
seconds, memory = time.perf_counter() - began, int(re.search(r"VmHWM:\\s*(\\d+)", status())[1])
print(json.dumps([seconds, memory / 1024, report.ok]))
"""


def write_steps(path, rows, envs=20, horizon=200):
    """A vector environment's log, with a row for each step of each environment."""
    tasks, rng = mb.ML1("reach").train_tasks, np.random.default_rng(0)
    for first in range(0, rows, 500_000):
        time, env = np.divmod(np.arange(first, min(first + 500_000, rows)), envs)
        episode, step = np.divmod(time, horizon)
        task = (episode * envs + env) % len(tasks)
        columns = {"env": env, "episode": episode, "step": step, "task_id": tasks.ids[task]}
        columns |= dict(zip(("goal_x", "goal_y", "goal_z"), tasks.goals[task].T, strict=True))
        columns |= {"reward": rng.uniform(0, 10, len(env)).round(4), "done": step == horizon - 1}
        pd.DataFrame(columns).to_csv(path, mode="a", header=not first, index=False)


def write_goals(path, count):
    goals = np.random.default_rng(0).uniform(0, 1, (count, 3))
    np.savetxt(path, goals, "%.2f", ",", header="goal_x,goal_y,goal_z", comments="")


def timed(path, reference):
    command = [sys.executable, "-c", TIMED, path, reference]
    seconds, megabytes, ok = json.loads(subprocess.check_output(command))
    assert ok, f"{path} did not pass"
    return seconds, megabytes


def main(rounds=3):
    cases = [
        ("5,000,000 steps", write_steps, 5_000_000, "tasks"),
        ("2,000 goals with two decimals", write_goals, 2_000, "none"),
        ("16,000 goals with two decimals", write_goals, 16_000, "none"),
    ]
    print("| CSV log | time | peak memory |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for title, write, size, reference in cases:
            write(path := Path(folder, f"{size}.csv"), size)
            runs = [timed(path, reference) for _ in range(int(rounds))]
            seconds, memory = statistics.median(run[0] for run in runs), max(run[1] for run in runs)
            print(f"| {title} | {seconds:.2f} s | {memory:.0f} MB |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
