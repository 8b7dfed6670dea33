"""The rows and notes that compare groups of runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from metabench.evaluation.aggregation import protocol_differences
from metabench.evaluation.intervals import interquartile_mean, mean
from metabench.evaluation.references import References
from metabench.evaluation.result import (
    HEADINGS,
    MEASURES,
    Scores,
    adapt_sees_tasks,
    control_name,
    plain,
    summarize,
    summarize_control,
)
from metabench.viz import limits
from metabench.viz.groups import Group, finished_groups, task_sets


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

    @functools.cached_property
    def _trained(self) -> tuple[Scores | None, float | None]:
        """The scores on training tasks and their floor, where there are any."""
        results = self.group.train_results
        if not results or self.family not in (None, *results[0].families):
            return None, None
        return summarize(results, family=self.family), limits.floor(results, self.family)

    def _train_cells(self) -> dict[str, str]:
        (scores, floor), count = self._trained, self.group.train_size
        beside = "" if floor is None else f" (floor {floor:.1%})"
        return {
            "training tasks": f"{count:,}" if count else "",
            "on training tasks": limits.headline(scores) + beside if scores else "",
        }

    def cells(self) -> dict[str, str]:
        """The row for a reader."""
        group, first = self.group, self.group.results[0]
        floor = limits.floor(group.results, self.family)
        return {
            "run": group.label,
            "tasks": group.task_set,
            "family": self.family or "",
            "seeds": f"{len(group.runs)}",
            **self._train_cells(),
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
            scores = summarize(group.results, family=self.family, statistic=statistic)
            record |= _columns(scores, suffix)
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
        record |= {} if self.family else self._references.plain()
        trained, floor = self._trained
        record["training_tasks"] = group.train_size
        return record | _columns(trained, "_train") | {"floor_train": floor}


def _columns(scores: Scores | None, suffix: str) -> dict[str, float | None]:
    """Each measure, and the ends of its interval."""
    values = plain(scores) if scores else {}
    columns: dict[str, float | None] = {}
    for name in MEASURES:
        column, (low, high) = name + suffix, values.get(f"{name}_interval") or (None, None)
        columns |= {column: values.get(name), f"{column}_low": low, f"{column}_high": high}
    return columns


def cells(rows: Sequence[Row], without: Sequence[str] = ()) -> list[list[str]]:
    """A heading and the rows for a reader, without the columns that are empty."""
    each = [row.cells() for row in rows]
    names = [name for name in each[0] if name not in without and any(own[name] for own in each)]
    return [names, *([own[name] for name in names] for own in each)]


def _headline(scores: Scores | None) -> str:
    """The final success or, without a notion of it, the mean return."""
    return limits.headline(scores).partition(" ")[0] if scores else ""


def notes(groups: Sequence[Group]) -> list[str]:
    """What a reader of the tables must know."""
    finished, sets = finished_groups(groups), task_sets(groups)
    lines = ["Means after adaptation, with 95% intervals over seeds and tasks."] if finished else []
    if any(group.results[0].protocol["adaptation_steps"] for group in finished):
        lines.append(
            "Before and control are the final success or, where there is none, the return."
        )
    if scored := [len(g.train_results[0].task_ids) for g in finished if g.train_results]:
        lines.append(
            f"The score on training tasks is the final success or return on {max(scored):,} of them "
            "at most. All other scores are on the tasks that the row names."
        )
    meanings = (note for group in finished for note in limits.reference_notes(group.results))
    lines += [f"{note.capitalize()}." for note in dict.fromkeys(meanings)]
    lines += limits.by_label(
        (f"{g.name} on {g.task_set}" if len(sets) > 1 else g.name, _own_notes(g)) for g in finished
    )
    if len(sets) > 1:
        lines.append(f"There are {len(sets)} task sets here. Compare only rows on the same one.")
    for own in sets.values():
        for name in protocol_differences([group.results[0] for group in own]):
            # Learners differ in how they adapt, and whether they saw the tasks has a column.
            if name not in ("adaptation", "hide_tasks"):
                values = (f"{g.label}: {g.results[0].protocol.get(name)}" for g in own)
                each = "; ".join(dict.fromkeys(values))
                lines.append(f"On {own[0].task_set}, the evaluations differ in {name} ({each}).")
    return lines


def _own_notes(group: Group) -> list[str]:
    first = group.results[0]
    control = f"the control is the same policy, {control_name(first.protocol)}"
    lines = [*([control] if first.control else []), *group.notes]
    if not group.train_results and any(run.train_result for run in group.runs):
        lines.append("only some seeds have a score on training tasks, so it is left out")
    return lines


def folder_notes(groups: Sequence[Group]) -> list[str]:
    """Which runs are unfinished, and which could be checked only in part."""
    lines = []
    for group in groups:
        if not group.results:
            paths = ", ".join(f"{run.path}" for run in group.runs)
            lines.append(f"Unfinished, and so in no table: {paths}. Verifier: {group.verdict}.")
    return lines + [note for group in groups for run in group.runs for note in run.notes]
