"""The rows and the notes of a report's tables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from metabench import cards
from metabench.evaluation.aggregation import protocol_differences
from metabench.evaluation.intervals import interquartile_mean
from metabench.evaluation.result import (
    HEADINGS,
    MEASURES,
    Scores,
    adapt_sees_tasks,
    caveats,
    plain,
    summarize,
)
from metabench.viz.comparison import Group


@dataclass(frozen=True)
class Row:
    """A group's scores, on all its tasks or on one family's."""

    group: Group
    scores: Scores
    family: str | None = None
    interquartile_mean: Scores | None = None

    def cells(self) -> dict[str, str]:
        """The row for a reader."""
        first = self.group.results[0]
        return {
            "run": self.group.label,
            **({"family": self.family} if self.family else {"tasks": task_set_name(self.group)}),
            "seeds": f"{len(self.group.runs)}",
            **dict(zip(HEADINGS, self.scores.cells(), strict=True)),
            "adapt sees tasks": "yes" if adapt_sees_tasks(first.protocol) else "no",
            "fingerprint": first.fingerprint,
            "verifier": self.group.verdict,
        }

    def record(self) -> dict[str, Any]:
        """The row for a program."""
        first = self.group.results[0]
        record: dict[str, Any] = {"run": self.group.label, "tasks": task_set_name(self.group)}
        if self.family is not None:
            record["family"] = self.family
        record["seeds"] = len(self.group.runs)
        for suffix, scores in (("", self.scores), ("_iqm", self.interquartile_mean)):
            for name in MEASURES if scores is not None else ():
                low, high = (scores and plain(scores)[f"{name}_interval"]) or (None, None)
                column = f"{name}{suffix}"
                record |= {column: getattr(scores, name), f"{column}_low": low}
                record[f"{column}_high"] = high
        for name in ("adaptation_steps", "adaptation_episodes", "episodes"):
            record[name] = first.protocol[name]
        record["adapt_sees_tasks"] = adapt_sees_tasks(first.protocol)
        return record | {"fingerprint": first.fingerprint, "verifier": self.group.verdict}


def overall_rows(groups: Sequence[Group]) -> list[Row]:
    """A row for each finished group, with those of one task set together."""
    return [
        Row(g, summarize(g.results), None, summarize(g.results, statistic=interquartile_mean))
        for g in _by_task_set(groups)
    ]


def family_rows(groups: Sequence[Group]) -> list[Row]:
    """A row for each family of each finished group whose task set has several."""
    return [
        Row(group, summarize(group.results, family=name), name)
        for group in _by_task_set(groups)
        if len(names := dict.fromkeys(group.results[0].families)) > 1
        for name in names
    ]


def task_set_name(group: Group) -> str:
    """Such as "ML1:reach test", or without a manifest "50 test tasks"."""
    first = group.results[0]
    phrase = f"{first.report.get('task_set')}"
    split = [name for name in ("train", "test") if phrase.startswith(f"the {name} set")]
    if (benchmark := group.runs[0].benchmark) is not None:
        return " ".join([benchmark, *split])
    return cards.counted(len(first.task_ids), " ".join([*split, "task"]))


def notes(groups: Sequence[Group]) -> list[str]:
    """What a reader of the tables must know."""
    finished = _by_task_set(groups)
    lines = ["Means after adaptation, with 95% intervals over seeds and tasks."] if finished else []
    for caveat in dict.fromkeys(each for group in finished for each in caveats(group.results)):
        labels = dict.fromkeys(g.label for g in finished if caveat in caveats(g.results))
        lines.append(f"{', '.join(labels)}: {caveat}.")
    if (count := len(task_sets(groups))) > 1:
        lines.append(f"There are {count} task sets here. Compare only rows with one fingerprint.")
    for fingerprint, own in task_sets(groups).items():
        for name in protocol_differences([group.results[0] for group in own]):
            # How a learner adapts is its own affair, and whether it saw the tasks has a column.
            if name not in ("adaptation", "hide_tasks"):
                each = "; ".join(f"{g.label}: {g.results[0].protocol.get(name)}" for g in own)
                lines.append(f"On {fingerprint}, the evaluations differ in {name} ({each}).")
        remarks = (note for g in own for result in g.results for note in result.report["notes"])
        lines += [f"On {fingerprint}: {note}" for note in dict.fromkeys(map(str, remarks))]
    for group in groups:
        if not group.results:
            paths = ", ".join(f"{run.path}" for run in group.runs)
            lines.append(f"Unfinished, and so in no table: {paths}. Verifier: {group.verdict}.")
    return lines


def task_sets(groups: Sequence[Group]) -> dict[str, list[Group]]:
    """The finished groups, by the fingerprint of the tasks that they were scored on."""
    sets: dict[str, list[Group]] = {}
    for group in groups:
        if group.results:
            sets.setdefault(group.results[0].fingerprint, []).append(group)
    return sets


def _by_task_set(groups: Sequence[Group]) -> list[Group]:
    return [group for own in task_sets(groups).values() for group in own]
