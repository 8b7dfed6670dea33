"""A run's score on its own training tasks, which is read against its score on the test tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from metabench.benchmarks.benchmark import Benchmark
from metabench.errors import ConfigError
from metabench.evaluation.aggregation import protocol_differences
from metabench.evaluation.result import Result
from metabench.tasks.task_set import TaskSet, first_of_each_family

MAX_TASKS = 1_000


def train_tasks_to_score(settings: Mapping[str, Any], benchmark: Benchmark) -> TaskSet | None:
    """The first training tasks of each family, for an experiment with a `train_size` and test tasks."""
    if "train_size" not in settings["benchmark"] or not benchmark.test_tasks:
        return None
    return first_of_each_family(benchmark.train_tasks, MAX_TASKS)


def check_train_result(
    trained: Result, tested: Result, fingerprint: str, train_ids: Sequence[int]
) -> None:
    """Refuse a score that is not on this benchmark's training tasks, or was not taken like `tested`."""
    if trained.split != "train" or not set(trained.task_ids) <= set(train_ids):
        raise ConfigError(
            f"it is on {trained.report['task_set']}, and not on training tasks of this benchmark"
        )
    if trained.benchmark_fingerprint not in (None, fingerprint):
        raise ConfigError(
            f"it is on the benchmark {trained.benchmark_fingerprint}, and not on {fingerprint}"
        )
    for name in protocol_differences([trained, tested]):
        raise ConfigError(
            f"its {name} is {trained.protocol.get(name)!r}, but that of the score on the test tasks "
            f"is {tested.protocol.get(name)!r}"
        )
