"""Writes what the tests compare against: the published manifests and each family's behaviour.

Only what is missing is written. A released family never changes, so an entry that no longer matches
calls for a new version of the family. Before a family's first release, delete its entry and rerun.
"""

import json
from pathlib import Path

import numpy as np

import metabench as mb
from metabench.tasks.registry import family_names, find_family

ROOT = Path(__file__).parents[1]
PINS = ROOT / "tests" / "families" / "pins.json"
PUBLISHED = [
    "ML1:reach",
    "ML1:push",
    "ML1:pick-place",
    "ML10",
    "ML25",
    "ML45",
    "MT10",
    "MT25",
    "MT50",
    "Puzzles",
]
OPEN_LOOP_STEPS = 10
"""Few enough that rounding differences between CPUs stay small, even in a falling humanoid."""


def manifest_path(name):
    return ROOT / "tasks" / f"{name.lower().replace(':', '-')}.json"


def behaviour(family):
    """A summary of an expert's episodes, or of a fixed wiggle where there is no expert."""
    tasks = mb.ML1(family, random_init=find_family(family).has_random_init).train_tasks[:2]
    if not tasks[0].definition.has_expert:
        tasks = tasks.replace(horizon=OPEN_LOOP_STEPS)
    with mb.Sampler(tasks, 2, 2, threads=1) as sampler:
        wiggle = np.sin(np.arange(np.prod(sampler.action_space.shape), dtype=float))
        if tasks[0].definition.has_expert:
            rollouts = sampler.collect(mb.expert(tasks), tasks)
        else:
            rollouts = sampler.collect(lambda obs, rng: 0.3 * np.tile(wiggle, (2, 2, 1)), tasks)
    return {
        "mean_rewards": (rollouts.returns / rollouts.valid.sum(axis=2)).ravel().round(4).tolist(),
        "mean_obs": rollouts.obs[rollouts.valid].mean(axis=0, dtype=float)[:18].round(4).tolist(),
    }


def main():
    for name in PUBLISHED:
        if not manifest_path(name).exists():
            mb.load(name, seed=0).save(manifest_path(name))
    pins = json.loads(PINS.read_text()) if PINS.exists() else {}
    for family in set(family_names()) - set(pins):
        pins[family] = {"fingerprint": mb.ML1(family).fingerprint, **behaviour(family)}
    lines = (f"  {json.dumps(family)}: {json.dumps(pins[family])}" for family in sorted(pins))
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
