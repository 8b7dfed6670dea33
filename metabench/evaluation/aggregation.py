"""Combining the results of several training seeds."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from metabench._util import arguments, files, frames
from metabench._util.notebook import HasCard
from metabench.errors import ConfigError
from metabench.evaluation.caveats import caveats, repeats
from metabench.evaluation.intervals import interquartile_mean
from metabench.evaluation.references import References
from metabench.evaluation.result import (
    Result,
    Scores,
    adapt_sees_tasks,
    estimates,
    summarize,
    summarize_control,
)


@dataclass(frozen=True)
class Aggregate(HasCard):
    """Statistics of all runs' task scores, with 95% intervals over runs and tasks.

    On a space that is scored whole, the mean's interval is over runs and trials.

    Attributes:
        runs: how many results were combined.
        fingerprint: the fingerprint of the runs' task set. Those of pooled sets are joined by
            commas.
        mean: the mean over runs and tasks, as `Scores` with their intervals.
        interquartile_mean: the mean of the middle half of the runs' task scores, as `Scores`.
        caveats: what a reader of the scores must know, such as that `adapt` could see the tasks.
        before: the mean `Scores` before adaptation, if the runs have those.
        control: the mean `Scores` of the runs' controls, if they have those.
        floor: the mean of the runs' floors, if each has one.
        ok: whether every run is OK.
        solved_episodes, naive_explorer, explorer, optimum, trial: the means of the runs' own, if each
            has one.
    """

    runs: int
    fingerprint: str
    mean: Scores
    interquartile_mean: Scores
    caveats: tuple[str, ...] = ()
    before: Scores | None = None
    control: Scores | None = None
    floor: float | None = None
    ok: bool = True
    solved_episodes: float | None = None
    naive_explorer: tuple[float, ...] | None = None
    explorer: tuple[float, ...] | None = None
    optimum: float | None = None
    trial: int | None = None

    def to_frame(self) -> frames.DataFrame:
        """A pandas row for each `statistic` and defined `measure`, with `value`, `low` and `high`."""
        rows = [
            {"statistic": statistic, "measure": measure, "value": value, "low": low, "high": high}
            for statistic in ("mean", "interquartile_mean")
            for measure, (value, low, high) in estimates(getattr(self, statistic)).items()
        ]
        return frames.frame(rows)

    def __str__(self) -> str:
        references = References.of([self]).shown().items()
        return (
            f"{self.runs} runs on the task set {self.fingerprint}{'' if self.ok else ': NOT OK'}\n"
            f"  mean:               {self.mean}\n"
            f"  interquartile mean: {self.interquartile_mean}"
            + (f"\n  before adaptation:  {self.before}" if self.before else "")
            + (f"\n  control:            {self.control}" if self.control else "")
            + (f"\n  floor:              {self.floor:.1%}" if self.floor is not None else "")
            + "".join(f"\n  {f'{name}:':<20}{cell}" for name, cell in references)
            + "".join(f"\nNote: {caveat}" for caveat in self.caveats)
        )


def aggregate(
    results: Iterable[Result | files.PathLike], *, pool_benchmark_seeds: bool = False
) -> Aggregate:
    """The mean and the interquartile mean of results, or of their files.

    They must share their task set and their protocol, or the number would mean nothing.

    Args:
        pool_benchmark_seeds: accept the same split of one benchmark under different seeds.
    """
    runs = comparable(results, arguments.flag("pool_benchmark_seeds", pool_benchmark_seeds))
    for message in repeats(runs):
        warnings.warn(message, stacklevel=2)
    fingerprint = ", ".join(dict.fromkeys(run.fingerprint for run in runs))
    middle = summarize(runs, statistic=interquartile_mean)
    before = summarize(runs, step=0) if runs[0].protocol["adaptation_steps"] else None
    mean, control = summarize(runs), summarize_control(runs)
    floors = [run.floor for run in runs if run.floor is not None]
    floor = sum(floors) / len(floors) if len(floors) == len(runs) else None
    ok = all(run.ok for run in runs)
    references = References.of(runs)._asdict()
    return Aggregate(
        len(runs),
        fingerprint,
        mean,
        middle,
        caveats(runs),
        before,
        control,
        floor,
        ok,
        **references,
    )


def comparable(results: Iterable[Result | files.PathLike], pool: bool = False) -> list[Result]:
    """The results, with their files read, if they share their protocol and their kind of tasks."""
    if isinstance(results, str) or not isinstance(results, Iterable):
        raise ConfigError(f"expected a list of results or of their paths, got {results!r}")
    runs = [Result.load(each) if isinstance(each, str | os.PathLike) else each for each in results]
    if not runs or not all(isinstance(run, Result) for run in runs):
        raise ConfigError(f"expected one or more results of mb.evaluate, got {runs!r:.200}")
    first = runs[0]
    for number, run in enumerate(runs):
        same_set = run.fingerprint == first.fingerprint
        if not (same_set or pool):
            raise ConfigError(
                f"results 0 and {number} are from different task sets ({first.fingerprint} and "
                f"{run.fingerprint}). Keep the benchmark's seed, or let mb.aggregate pool several "
                "with pool_benchmark_seeds=True."
            )
        for name, value in _design(run, same_set).items():
            if value != _design(first, same_set)[name]:
                cause = "one of them has been edited" if same_set else "they cannot be pooled"
                raise ConfigError(f"results 0 and {number} differ in their {name}, so {cause}")
    for name in protocol_differences(runs):
        values = arguments.quoted(run.protocol.get(name) for run in runs)
        raise ConfigError(f"the results follow different protocols: their {name} is {values}")
    return runs


def protocol_differences(runs: Sequence[Result]) -> list[str]:
    """The settings in which the protocols are known to differ in effect."""
    values: dict[str, set[str]] = {}
    for run in runs:
        effective = run.protocol | {"hide_tasks": not adapt_sees_tasks(run.protocol)}
        for name, value in effective.items():
            values.setdefault(name, set()).add(json.dumps(value, sort_keys=True))
    return [name for name in values if len(values[name]) > 1]


def _design(run: Result, same_set: bool) -> dict[str, object]:
    """What results on one task set share, or else those on one benchmark under other seeds."""
    shared = {"families or number of tasks": run.families, "measures": run.measured.success is None}
    if same_set:
        return shared | {"tasks": run.task_ids}
    return shared | {"split": run.split, "notes": run.report["notes"]}
