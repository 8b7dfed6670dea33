"""The ids by which `gymnasium.make` and `gymnasium.make_vec` find the benchmarks."""

from __future__ import annotations

import gymnasium

from metabench.benchmarks.suite_table import SUITES

_ENTRY_POINTS = "metabench.benchmarks.entry_points"


def register_ids() -> None:
    """Register `metabench/ML1-train`, `metabench/ML1-test`, `metabench/MT10-train` and so on."""
    for suite in ("ML1", "MT1", *SUITES):
        for split in ("train", "test") if suite.startswith("ML") else ("train",):
            if (name := f"metabench/{suite}-{split}") not in gymnasium.registry:
                # The environment makes these checks itself, and their wrappers would hide set_task.
                gymnasium.register(
                    name,
                    entry_point=f"{_ENTRY_POINTS}:single",
                    vector_entry_point=f"{_ENTRY_POINTS}:vector",
                    order_enforce=False,
                    disable_env_checker=True,
                    kwargs={"suite": suite, "split": split},
                )
