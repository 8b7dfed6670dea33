"""Combining the results of several training seeds."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from metabench import files
from metabench.arrays import Floats
from metabench.errors import ConfigError
from metabench.evaluation.intervals import bootstrap, interquartile_mean, mean
from metabench.evaluation.result import MEASURES, Result, Scores


@dataclass(frozen=True)
class Aggregate:
    """Statistics of all runs' task scores, with 95% bootstrap intervals over runs and tasks."""

    runs: int
    fingerprint: str
    mean: Scores
    interquartile_mean: Scores

    def __str__(self) -> str:
        return (
            f"{self.runs} runs on the task set {self.fingerprint}\n"
            f"  mean:               {self.mean}\n"
            f"  interquartile mean: {self.interquartile_mean}"
        )


def aggregate(results: Iterable[Result | files.PathLike]) -> Aggregate:
    """The mean and the interquartile mean of results, or of their files.

    They must share their task set and their protocol, or the number would mean nothing.
    """
    if isinstance(results, str) or not isinstance(results, Iterable):
        raise ConfigError(f"expected a list of results or of their paths, got {results!r}")
    runs = [Result.load(each) if isinstance(each, str | os.PathLike) else each for each in results]
    if not runs or not all(isinstance(run, Result) for run in runs):
        raise ConfigError(f"expected one or more results of mb.evaluate, got {runs!r:.200}")
    first = runs[0]
    for number, run in enumerate(runs):
        if run.fingerprint != first.fingerprint:
            raise ConfigError(
                f"results 0 and {number} are from different task sets ({first.fingerprint} and "
                f"{run.fingerprint}). Vary the training seed, and keep the benchmark's seed."
            )
        if run.protocol != first.protocol:
            raise ConfigError(
                f"results 0 and {number} follow different protocols: {first.protocol} and "
                f"{run.protocol}"
            )
    return Aggregate(
        len(runs), first.fingerprint, _over(runs, mean), _over(runs, interquartile_mean)
    )


def _over(runs: list[Result], statistic: Callable[[Floats], Floats]) -> Scores:
    fields: dict[str, Any] = {}
    for name in MEASURES:
        fields[name] = fields[f"{name}_interval"] = None
        if getattr(runs[0].measured, name) is not None:
            scores = np.array([getattr(run.measured, name)[-1] for run in runs])
            fields[name] = float(statistic(scores.ravel()))
            fields[f"{name}_interval"] = bootstrap(scores, statistic)
    return Scores(**fields)
