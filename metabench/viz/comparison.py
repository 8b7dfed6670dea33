"""Grouping each configuration's seeds, and the rows and notes that compare the groups."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from metabench._util.text import counted
from metabench.errors import ConfigError
from metabench.evaluation.aggregation import comparable, protocol_differences
from metabench.evaluation.intervals import interquartile_mean, mean
from metabench.evaluation.references import References
from metabench.evaluation.result import (
    HEADINGS,
    MEASURES,
    Result,
    Scores,
    adapt_sees_tasks,
    control_name,
    plain,
    summarize,
    summarize_control,
)
from metabench.runs.folder import Run
from metabench.verification.report import BROKEN, PASSED, verdict
from metabench.viz import limits


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seeds. Either all have finished, or none has.

    Attributes:
        task_set: a name for the scored tasks, which no other task set of the comparison has.
            Empty for unfinished runs.
    """

    label: str
    runs: list[Run]
    task_set: str

    @property
    def results(self) -> list[Result]:
        return [run.result for run in self.runs if run.result is not None]

    @property
    def ok(self) -> bool:
        """Whether no training broke a rule, and every result is OK."""
        trained = (run.training_rules or {} for run in self.runs)
        return all(BROKEN not in rules.values() for rules in trained) and all(
            result.ok for result in self.results
        )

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
    firsts = [seeds[0] for seeds in by_key.values()]
    titles = numbered(
        {run.result.fingerprint: _title(run, run.result) for run in firsts if run.result}
    )
    groups = [
        Group(
            _label(first, firsts), seeds, titles[first.result.fingerprint] if first.result else ""
        )
        for first, seeds in zip(firsts, by_key.values(), strict=True)
    ]
    _check_labels(groups)
    for group in groups:
        if group.results:
            comparable(group.results)
    return groups


def _title(run: Run, result: Result) -> str:
    """Such as "ML1:reach test", or without a manifest "50 test tasks"."""
    split = [result.split] if result.split else []
    if run.benchmark is not None:
        return " ".join([run.benchmark, *split])
    return counted(len(result.task_ids), " ".join([*split, "task"]))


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
            other
            for other in others
            if other.settings is not None
            and other.benchmark_fingerprint == run.benchmark_fingerprint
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


@dataclass(frozen=True)
class Row:
    """A finished group's scores, on all its tasks or on one family's."""

    group: Group
    family: str | None = None

    @functools.cached_property
    def _comparisons(self) -> dict[str, Scores | None]:
        """The scores before adaptation and those of the control, where there are any."""
        results = self.group.results
        adapts = results[0].protocol["adaptation_steps"]
        before = summarize(results, 0, self.family) if adapts else None
        return {"before": before, "control": summarize_control(results, self.family)}

    @property
    def _references(self) -> References:
        """They are known for all tasks together, and not by family."""
        references = References.of(self.group.results)
        return References._make(None for _ in references) if self.family else references

    def cells(self) -> dict[str, str]:
        """The row for a reader."""
        group, first = self.group, self.group.results[0]
        floor = limits.floor(group.results, self.family)
        return {
            "run": group.label,
            "tasks": group.task_set,
            "family": self.family or "",
            "seeds": f"{len(group.runs)}",
            **dict(
                zip(HEADINGS, summarize(group.results, family=self.family).cells(), strict=True)
            ),
            "floor": "" if floor is None else f"{floor:.1%}",
            **{name: _headline(scores) for name, scores in self._comparisons.items()},
            **self._references.cells(),
            "sees tasks": "no" if first.protocol["hide_tasks"] else "yes",
            "fingerprint": first.fingerprint,
            "verifier": group.verdict,
        }

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """The row for a program. That of all tasks has their interquartile means too."""
        group, first = self.group, self.group.results[0]
        record: dict[str, Any] = {"run": group.label, "tasks": group.task_set}
        if self.family:
            record["family"] = self.family
        record["seeds"] = len(group.runs)
        statistics = {"": mean} if self.family else {"": mean, "_iqm": interquartile_mean}
        for suffix, statistic in statistics.items():
            scores = plain(summarize(group.results, family=self.family, statistic=statistic))
            for name in MEASURES:
                column, (low, high) = name + suffix, scores[f"{name}_interval"] or (None, None)
                record |= {column: scores[name], f"{column}_low": low, f"{column}_high": high}
        for name in ("adaptation_steps", "adaptation_episodes", "episodes"):
            record[name] = first.protocol[name]
        record["adapt_sees_tasks"] = adapt_sees_tasks(first.protocol)
        record |= {"fingerprint": first.fingerprint, "verifier": group.verdict}
        for suffix, compared in self._comparisons.items():
            record |= {
                f"{name}_{suffix}": compared and getattr(compared, name) for name in MEASURES
            }
        record |= {"floor": limits.floor(group.results, self.family), "ok": group.ok}
        record["caveats"] = "; ".join(limits.notes(group.results))
        return record | ({} if self.family else self._references.plain())


def cells(rows: Sequence[Row], without: Sequence[str] = ()) -> list[list[str]]:
    """A heading and the rows for a reader, without the columns that are empty."""
    each = [row.cells() for row in rows]
    names = [name for name in each[0] if name not in without and any(own[name] for own in each)]
    return [names, *([own[name] for name in names] for own in each)]


def _headline(scores: Scores | None) -> str:
    """The final success or, without a notion of it, the mean return."""
    if scores is None:
        return ""
    return scores.cells()[1 if scores.final_success is not None else 2].partition(" ")[0]


def notes(groups: Sequence[Group]) -> list[str]:
    """What a reader of the tables must know."""
    finished, sets = finished_groups(groups), task_sets(groups)
    lines = ["Means after adaptation, with 95% intervals over seeds and tasks."] if finished else []
    if any(group.results[0].protocol["adaptation_steps"] for group in finished):
        lines.append(
            "Before and control are the final success or, where there is none, the return."
        )
    meanings = (note for group in finished for note in limits.reference_notes(group.results))
    lines += [f"{note.capitalize()}." for note in dict.fromkeys(meanings)]
    lines += limits.by_label(
        (f"{g.label} on {g.task_set}" if len(sets) > 1 else g.label, _own_notes(g))
        for g in finished
    )
    if len(sets) > 1:
        lines.append(f"There are {len(sets)} task sets here. Compare only rows on the same one.")
    for own in sets.values():
        for name in protocol_differences([group.results[0] for group in own]):
            # Learners differ in how they adapt, and whether they saw the tasks has a column.
            if name not in ("adaptation", "hide_tasks"):
                each = "; ".join(f"{g.label}: {g.results[0].protocol.get(name)}" for g in own)
                lines.append(f"On {own[0].task_set}, the evaluations differ in {name} ({each}).")
    return lines


def _own_notes(group: Group) -> list[str]:
    first = group.results[0]
    control = f"the control is the same policy, {control_name(first.protocol)}"
    return [*([control] if first.control else []), *limits.notes(group.results)]


def folder_notes(groups: Sequence[Group]) -> list[str]:
    """Which runs are unfinished, and which could be checked only in part."""
    lines = []
    for group in groups:
        if not group.results:
            paths = ", ".join(f"{run.path}" for run in group.runs)
            lines.append(f"Unfinished, and so in no table: {paths}. Verifier: {group.verdict}.")
    return lines + [note for group in groups for run in group.runs for note in run.notes]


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
