"""Combining the results of several training seeds."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass

from metabench import cards, files, frames
from metabench.errors import ConfigError
from metabench.evaluation.intervals import interquartile_mean
from metabench.evaluation.result import HEADINGS, MEASURES, Result, Scores, summarize


@dataclass(frozen=True)
class Aggregate:
    """Statistics of all runs' task scores, with 95% bootstrap intervals over runs and tasks.

    Attributes:
        runs: how many results were combined.
        fingerprint: that of the task set which they share.
        mean, interquartile_mean: each has `success`, `final_success` and `mean_return`, and their
            intervals `(low, high)` as `success_interval` and so on.
    """

    runs: int
    fingerprint: str
    mean: Scores
    interquartile_mean: Scores

    def to_frame(self) -> frames.DataFrame:
        """A pandas row for each `statistic` and defined `measure`, with `value`, `low` and `high`."""
        rows = []
        for statistic in ("mean", "interquartile_mean"):
            scores = getattr(self, statistic)
            for measure in MEASURES:
                if (value := getattr(scores, measure)) is not None:
                    low, high = getattr(scores, f"{measure}_interval")
                    names = {"statistic": statistic, "measure": measure}
                    rows.append({**names, "value": value, "low": low, "high": high})
        return frames.frame(rows)

    def _repr_html_(self) -> str:
        rows = [
            ("mean", *self.mean.cells()),
            ("interquartile mean", *self.interquartile_mean.cells()),
        ]
        facts = {"intervals": "95%, over runs and tasks", "fingerprint": self.fingerprint}
        title = f"Aggregate of {cards.counted(self.runs, 'run')}"
        return cards.card(title, facts, cards.table(("statistic", *HEADINGS), rows))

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
    runs = comparable(results)
    middle = summarize(runs, statistic=interquartile_mean)
    return Aggregate(len(runs), runs[0].fingerprint, summarize(runs), middle)


def comparable(results: Iterable[Result | files.PathLike]) -> list[Result]:
    """The results, with their files read, if they share their task set and their protocol."""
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
        if run.task_ids != first.task_ids or _defined(run) != _defined(first):
            raise ConfigError(
                f"results 0 and {number} have one fingerprint but other tasks or measures, so one "
                "of them has been edited"
            )
    return runs


def _defined(run: Result) -> list[bool]:
    return [values is not None for values in run.measured]
