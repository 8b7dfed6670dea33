"""Reading runs, and grouping the seeds of each configuration."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from metabench import files
from metabench.benchmarks import manifest
from metabench.errors import ConfigError, FormatError
from metabench.evaluation.aggregation import comparable
from metabench.evaluation.result import Result
from metabench.runs.checks import check_folder
from metabench.runs.folder import PLACEMENT, RunFolder, flatten
from metabench.verification.report import BROKEN, PASSED, verdict

# The manifest's fingerprint stands for `benchmark`. The rest picks the noise or the machines.
_NOT_CONFIGURATION = {
    *("format", "benchmark", "seed", "evaluation.seed", "evaluation.workers"),
    *PLACEMENT,
}


@dataclass(frozen=True)
class Run:
    """A run's folder, or a bare result, which has none of the fields after `result`.

    Attributes:
        settings: by dotted name, those on which the outcome depends, without the seed.
        training_rules: the state of each of the verifier's rules on the training.
        notes: on what could not be checked of the folder.
    """

    path: Path
    label: str | None
    result: Result | None
    benchmark: str | None = None
    benchmark_fingerprint: str | None = None
    settings: dict[str, Any] | None = None
    seed: Any = None
    metrics: Sequence[dict[str, Any]] = ()
    training_rules: dict[str, str] | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seeds. Either all have finished, or none has."""

    label: str
    runs: list[Run]

    @functools.cached_property
    def results(self) -> list[Result]:
        """They count as scored with hidden tasks only if all of them were."""
        results = [run.result for run in self.runs if run.result is not None]
        hidden = all(result.protocol.get("hide_tasks") for result in results)
        return [replace(each, protocol=each.protocol | {"hide_tasks": hidden}) for each in results]

    @property
    def verdict(self) -> str:
        """The verifier's, on training and evaluation. One run that broke a rule breaks it for all."""
        trained = [run.training_rules for run in self.runs if run.training_rules is not None]
        stages = {"training": trained, "evaluation": [r.report["rules"] for r in self.results]}
        broken = {
            f"{rule} in {stage}": BROKEN
            for stage, reports in stages.items()
            for rules in reports
            for rule, status in rules.items()
            if status == BROKEN
        }
        passed = [
            stage
            for stage, reports in stages.items()
            if sum(PASSED in rules.values() for rules in reports) == len(self.runs)
        ]
        if broken or not passed:
            return verdict(broken)
        budgets = {rules.get("budget") for reports in stages.values() for rules in reports}
        limits = [f"{passed[0]} only"] if len(passed) < len(stages) else []
        limits += ["budget not checked"] if budgets != {PASSED} else []
        return f"OK ({', '.join(limits)})" if limits else "OK"


def read_run(path: files.PathLike, label: str | None = None) -> Run:
    """What a run's folder or a result's file holds."""
    folder = RunFolder(path)
    if not folder.path.exists():
        raise FormatError(f"{path} does not exist: expected a run's folder or a result's file")
    if not folder.path.is_dir():
        return Run(folder.path, label, Result.load(folder.path))
    settings, head = folder.read_settings(), manifest.read_plain(folder.manifest)
    result = Result.load(folder.result) if folder.result.exists() else None
    checked = check_folder(folder, result)
    metrics = folder.read_metrics() if result is not None or folder.metrics.exists() else []
    flat, seed = dict(flatten(settings, _NOT_CONFIGURATION)), settings.get("seed")
    name, fingerprint = head["name"], head["fingerprint"]
    return Run(folder.path, label, result, name, fingerprint, flat, seed, metrics, *checked)


def grouped(runs: Iterable[Run]) -> list[Group]:
    """The groups, finished ones first. Different task sets or protocols never share one."""
    by_key: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.result is None):
        identity = [run.label, run.settings, run.benchmark_fingerprint]
        if run.label is None and run.settings is None:
            identity.append(f"{run.path.resolve()}")
        if run.result is not None:
            # A folder's settings fix its protocol, but for what older releases did not record.
            newer = ("hide_tasks", "restore_memory") if run.settings else ()
            protocol = {name: v for name, v in run.result.protocol.items() if name not in newer}
            identity += [run.result.fingerprint, protocol]
        seeds = by_key.setdefault(json.dumps(identity, sort_keys=True, default=str), [])
        _check_new(run, seeds)
        seeds.append(run)
    firsts = [seeds[0] for seeds in by_key.values()]
    groups = [Group(_label(seeds[0], firsts), seeds) for seeds in by_key.values()]
    _check_labels(groups)
    for group in groups:
        if group.results:
            comparable(group.results)
    return groups


def _check_new(run: Run, seeds: list[Run]) -> None:
    """Counting one run twice would narrow the intervals for nothing."""
    for other in seeds:
        if run.path.resolve() == other.path.resolve():
            raise ConfigError(f"{run.path} is given twice")
        if run.settings is not None and run.seed == other.seed:
            raise ConfigError(
                f"{other.path} and {run.path} have the same configuration and the same seed "
                f"({run.seed}), so they are one run twice: leave one out, or label them apart"
            )


def _label(run: Run, others: list[Run]) -> str:
    """The learner's name, and the settings that tell it from its like on the same benchmark."""
    if run.label is not None or run.settings is None:
        label = run.label or f"{run.path}"
    else:
        learner = run.settings.get("learner.name", "run")
        peers = [
            other.settings
            for other in others
            if other.settings is not None
            and other.benchmark_fingerprint == run.benchmark_fingerprint
            and other.settings.get("learner.name", "run") == learner
        ]
        varied = [
            f"{name.removeprefix('learner.')}={value}"
            for name, value in run.settings.items()
            if any(name not in peer or peer[name] != value for peer in peers)
        ]
        label = " ".join([f"{learner}", *varied])
    return label if run.result is not None else f"{label} (unfinished)"


def _check_labels(groups: list[Group]) -> None:
    seen: dict[tuple[str, str], Run] = {}
    for group in groups:
        run = group.runs[0]
        for place in {run.benchmark_fingerprint, run.result and run.result.fingerprint}:
            if place and (other := seen.setdefault((place, group.label), run)) is not run:
                raise ConfigError(
                    f"{other.path} and {run.path} would both be called {group.label!r}, but their "
                    "configurations or protocols differ. Label them apart, as in NAME=RUN."
                )
