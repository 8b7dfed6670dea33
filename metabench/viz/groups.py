"""Grouping runs: the seeds of each configuration, and its sizes if it is a sweep."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metabench._util.text import counted
from metabench.errors import ConfigError
from metabench.evaluation.aggregation import comparable
from metabench.evaluation.result import Result
from metabench.runs.folder import Run
from metabench.verification.report import BROKEN, PASSED, verdict
from metabench.viz import limits


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seeds. Either all have finished, or none has.

    Attributes:
        task_set: a name for the scored tasks, which no other task set of the comparison has.
            Empty for unfinished runs.
        shows_size: whether groups on that task set differ in their number of training tasks.
    """

    label: str
    runs: list[Run]
    task_set: str
    shows_size: bool = False

    @property
    def train_size(self) -> int | None:
        """The number of training tasks, which a bare result does not tell."""
        return len(self.runs[0].train_ids) or None

    @property
    def name(self) -> str:
        """The label, with the number of training tasks where that varies."""
        shown = self.shows_size and self.train_size
        return f"{self.label} ({counted(shown, 'task')})" if shown else self.label

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs if run.result is not None]

    @property
    def train_results(self) -> list[Result]:
        """Each seed's score on training tasks. Empty unless all have one."""
        found = [run.train_result for run in self.runs if run.train_result]
        return found if len(found) == len(self.runs) else []

    @property
    def size_notes(self) -> list[str]:
        """A note if the number of training tasks is shown, but a training met fewer."""
        met = min((run.tasks_met for run in self.runs if run.tasks_met), default=None)
        if not (met and (self.shows_size or self.train_results) and met < (self.train_size or 0)):
            return []
        return [f"a training met only {met:,} of its {self.train_size:,} tasks"]

    @property
    def notes(self) -> list[str]:
        """What limits the scores."""
        notes = limits.notes(self.results) if self.results else []
        trained = (run.train_result for run in self.runs if run.train_result)
        notes += [f"on training tasks, {each.caveats[0]}" for each in trained if not each.ok]
        notes += self.size_notes
        return limits.without_train_size(notes) if self.shows_size and self.train_size else notes

    @property
    def ok(self) -> bool:
        """Whether no training broke a rule, and every result is OK."""
        trained = (run.training_rules or {} for run in self.runs)
        results = (each for run in self.runs for each in (run.result, run.train_result) if each)
        return all(BROKEN not in rules.values() for rules in trained) and all(r.ok for r in results)

    @property
    def verdict(self) -> str:
        """The verifier's, on training and evaluation. One run that broke a rule breaks it for all."""
        trained = [run.training_rules for run in self.runs if run.training_rules is not None]
        stages = {"training": trained, "evaluation": [r.report["rules"] for r in self.results]}
        rescored = [run.train_result.report["rules"] for run in self.runs if run.train_result]
        broken = {
            f"{rule} in {stage}": BROKEN
            for stage, reports in (*stages.items(), ("evaluation", rescored))
            for rules in reports
            for rule, status in rules.items()
            if status == BROKEN
        }
        passed = [
            stage
            for stage, reports in stages.items()
            if sum(PASSED in rules.values() for rules in reports) == len(self.runs)
        ]
        if not (broken or self.ok):
            return "NOT OK (leak)"
        if broken or not passed:
            return verdict(broken)
        budgets = {rules.get("budget") for reports in stages.values() for rules in reports}
        gaps = [f"{passed[0]} only"] if len(passed) < len(stages) else []
        gaps += ["budget not checked"] if budgets != {PASSED} else []
        return f"OK ({', '.join(gaps)})" if gaps else "OK"


def grouped(runs: Iterable[Run]) -> list[Group]:
    """The groups, finished ones first. Different task sets or protocols never share one."""
    by_key: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.result is None):
        identity = [run.label, run.settings, run.benchmark_fingerprint]
        if run.label is None and run.settings is None:
            identity.append(f"{run.path.resolve()}")
        if run.result is not None:
            identity += [run.result.fingerprint, run.result.protocol]
        seeds = by_key.setdefault(json.dumps(identity, sort_keys=True, default=str), [])
        _check_new(run, seeds)
        seeds.append(run)
    groups = _named(list(by_key.values()))
    _check_labels(groups)
    for group in groups:
        for results in filter(None, (group.results, group.train_results)):
            comparable(results)
    return groups


def _named(configurations: list[list[Run]]) -> list[Group]:
    """A group for each list of seeds. Those of a sweep come together, from the smallest."""
    firsts = [seeds[0] for seeds in configurations]
    sizes: dict[str, set[int]] = {}
    for run in firsts:
        if run.result and run.train_ids:
            sizes.setdefault(run.result.fingerprint, set()).add(len(run.train_ids))
    varied = {fingerprint for fingerprint, counts in sizes.items() if len(counts) > 1}
    titles = numbered(
        {
            run.result.fingerprint: _title(run, run.result, run.result.fingerprint in varied)
            for run in firsts
            if run.result
        }
    )
    by_label: dict[tuple[str, str], list[Group]] = {}
    for first, seeds in zip(firsts, configurations, strict=True):
        scored = first.result.fingerprint if first.result else ""
        group = Group(_label(first, firsts), seeds, titles.get(scored, ""), scored in varied)
        by_label.setdefault((scored, group.label), []).append(group)
    return [g for own in by_label.values() for g in sorted(own, key=lambda g: g.train_size or 0)]


def _title(run: Run, result: Result, sizes_vary: bool) -> str:
    """Such as "ML1:reach test", or without a manifest "50 test tasks"."""
    split = [result.split] if result.split else []
    if run.benchmark is not None:
        return " ".join([without_size(run.benchmark) if sizes_vary else run.benchmark, *split])
    return counted(len(result.task_ids), " ".join([*split, "task"]))


def without_size(benchmark: str) -> str:
    """A benchmark's name without its `train_size`."""
    return re.sub(r" \(train_size=\d+\)|, train_size=\d+|train_size=\d+, ", "", benchmark)


def numbered(names: Mapping[Any, str], form: str = "{} ({})") -> dict[Any, str]:
    """Names that are alike, as of two benchmark seeds, get numbers."""
    totals, seen, distinct = Counter(names.values()), Counter[str](), {}
    for key, name in names.items():
        seen[name] += 1
        distinct[key] = form.format(name, seen[name]) if totals[name] > 1 else name
    return distinct


def _check_new(run: Run, seeds: list[Run]) -> None:
    """Counting one run twice would narrow the intervals for nothing."""
    for other in seeds:
        if run.path.resolve() == other.path.resolve():
            raise ConfigError(f"{run.path} is given twice")
        benchmarks = {each.result.benchmark_fingerprint for each in (run, other) if each.result}
        if len(benchmarks - {None}) > 1:
            raise ConfigError(
                f"{other.path} and {run.path} are from benchmarks with different training tasks, so "
                "they are not seeds of one row. Label them apart, or give their runs' folders."
            )
        if run.settings is not None and run.seed == other.seed:
            raise ConfigError(
                f"{other.path} and {run.path} have the same configuration and the same seed "
                f"({run.seed}), so they are one run twice: leave one out, or label them apart"
            )


def _label(run: Run, others: list[Run]) -> str:
    """The learner's name, and the settings that tell it from its like on the same tasks."""
    if run.label is not None or run.settings is None:
        label = run.label or f"{run.path}"
    else:
        learner = run.settings.get("learner.name", "run")
        peers = [
            other
            for other in others
            if other.settings is not None
            and _places(other) & _places(run)
            and other.settings.get("learner.name", "run") == learner
        ]
        varied = _differences(run.settings, [peer.settings or {} for peer in peers])
        if run.result is not None:  # Releases differ in how they score under the same settings.
            alike = [p.result.protocol for p in peers if p.result and p.settings == run.settings]
            varied += _differences(run.result.protocol, alike)
        label = " ".join([f"{learner}", *varied])
    return label if run.result is not None else f"{label} (unfinished)"


def _differences(own: Mapping[str, Any], others: list[dict[str, Any]]) -> list[str]:
    return [
        f"{name.removeprefix('learner.')}={value}"
        for name, value in own.items()
        if any(name not in other or other[name] != value for other in others)
    ]


def _places(run: Run) -> set[str]:
    """The fingerprints of the benchmark and of the scored tasks, as far as they are known."""
    return {
        each for each in (run.benchmark_fingerprint, run.result and run.result.fingerprint) if each
    }


def _check_labels(groups: list[Group]) -> None:
    """On the same tasks, only the sizes of one sweep may share a label. They come in rising order."""
    namesakes: dict[tuple[str, str], list[Run]] = {}
    for group in groups:
        for place in _places(group.runs[0]):
            namesakes.setdefault((place, group.label), []).append(group.runs[0])
    for (_, label), runs in namesakes.items():
        for smaller, larger in itertools.pairwise(runs):
            if cause := _why_no_sweep(smaller, larger):
                raise ConfigError(
                    f"{smaller.path} and {larger.path} would both be called {label!r}, but {cause}. "
                    "Label them apart, as in NAME=RUN."
                )


def _why_no_sweep(smaller: Run, larger: Run) -> str | None:
    protocols = [run.result and run.result.protocol for run in (smaller, larger)]
    if smaller.settings != larger.settings or protocols[0] != protocols[1]:
        return "their configurations or protocols differ"
    if not (smaller.train_ids and set(smaller.train_ids) < set(larger.train_ids)):
        return "the training tasks of one are not a part of the other's, as they are in a sweep"
    return None


def task_sets(groups: Sequence[Group]) -> dict[str, list[Group]]:
    """The finished groups, by the fingerprint of the tasks that they were scored on."""
    sets: dict[str, list[Group]] = {}
    for group in groups:
        if group.results:
            sets.setdefault(group.results[0].fingerprint, []).append(group)
    return sets


def finished_groups(groups: Sequence[Group]) -> list[Group]:
    """The finished groups, with those of one task set together."""
    return [group for own in task_sets(groups).values() for group in own]


def sweeps(groups: Sequence[Group]) -> list[list[Group]]:
    """The finished groups of each label and task set, by size. Most have only one."""
    found: dict[tuple[str, str], list[Group]] = {}
    for group in finished_groups(groups):
        found.setdefault((group.task_set, group.label), []).append(group)
    return list(found.values())
