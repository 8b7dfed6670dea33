"""Prints where the time of a pick-place training collect goes, as a table for docs/performance.md.

    python benchmarks/breakdown.py         # a few seconds; it needs no peers
    python benchmarks/breakdown.py ML45    # another benchmark

Each part is timed inside real collects, without the parts that it calls. The physics runs on one
thread, since a mixed batch on several would run parts side by side.
"""

import collections
import contextlib
import statistics
import sys
import time
from unittest import mock

from mujoco.batch import Batch
from workloads import TRAINING_WRAPPERS

import metabench as mb
from metabench.runtime.loop import EpisodeLoop
from metabench.runtime.policies import ActionRules, RandomPolicy
from metabench.runtime.recording import RolloutBuffer
from metabench.runtime.slots import LocalSlots
from metabench.runtime.wrapping import WrapperStack
from metabench.samplers import sampler
from metabench.sim.tabletop.batch import SceneBatch
from metabench.sim.tabletop.simulator import TabletopSimulator

ROUNDS = 15
PARTS = {
    "physics (`Batch.step`)": [(Batch, "step")],
    "the random policy": [(RandomPolicy, "__call__")],
    "calling it, and storing the step": [(RolloutBuffer, "act"), (RolloutBuffer, "observe")],
    "checking actions, and moving the servos' targets": [
        (ActionRules, "prepare"),
        (SceneBatch, "step"),
    ],
    "reading the state, and observations": [(SceneBatch, "read"), (LocalSlots, "_report")],
    "rewards and success": [(TabletopSimulator, "step")],
    "the three wrappers": [(WrapperStack, "apply")],
    "resets": [(EpisodeLoop, "reset")],
    "assembling and verifying the rollouts": [
        (RolloutBuffer, "recording"),
        (sampler, "assemble"),
        (mb.Verifier, "update"),
    ],
    "the rest: the loop, `info`, and these timers": [(mb.Sampler, "collect")],
}


class Stopwatch:
    """Charges each moment to the innermost part that is running."""

    def __init__(self):
        self.seconds = collections.Counter()
        self._charged = 0.0

    def timing(self, part, function):
        def timed(*arguments):
            before, began = self._charged, time.perf_counter()
            result = function(*arguments)
            spent = time.perf_counter() - began
            self.seconds[part] += spent - (self._charged - before)
            self._charged = before + spent
            return result

        return timed


def measure(tasks):
    """Each part's median microseconds for one step of all 200 environments."""
    watch, policy, rounds = Stopwatch(), RandomPolicy(tasks), []
    with contextlib.ExitStack() as stack:
        opened = stack.enter_context(
            mb.Sampler(tasks, 20, 10, threads=1, wrappers=TRAINING_WRAPPERS)
        )
        opened.collect(policy)  # Models are compiled and memory is touched on first use.
        for part, places in PARTS.items():
            for owner, name in places:
                timed = watch.timing(part, getattr(owner, name))
                stack.enter_context(mock.patch.object(owner, name, timed))
        for _ in range(ROUNDS):
            watch.seconds.clear()
            opened.collect(policy)
            rounds.append(watch.seconds.copy())
    return {
        part: statistics.median(r[part] for r in rounds) * 1e6 / tasks.horizon for part in PARTS
    }


if __name__ == "__main__":
    times = measure(mb.load(sys.argv[1] if sys.argv[1:] else "ML1:pick-place").train_tasks)
    print("| part | µs for a step of 200 environments | share |\n|---|--:|--:|")
    for part, spent in times.items():
        print(f"| {part} | {spent:,.0f} | {spent / sum(times.values()):.1%} |")
