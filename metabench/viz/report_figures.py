"""Which figures a report has, and which curves and panels each has."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from metabench._util.resources import require
from metabench._util.text import counted
from metabench.benchmarks.benchmark import Benchmark
from metabench.evaluation.result import MEASURES
from metabench.runs.folder import DIVERGED, VALIDATION, RunFolder
from metabench.viz import limits, plotting, train_sizes
from metabench.viz.groups import Group, numbered, sweeps, task_sets, without_size
from metabench.viz.learning import counter, counter_name, has, have_a_mean, plot_learning
from metabench.viz.report_pages import PANEL, Curve, FigurePlan
from metabench.viz.scores import families_height, plot_adaptation, plot_families

_MOST_PANELS = 12
_BOOKKEEPING = {"format", "iteration", "epoch", "steps", "seconds", "floor", DIVERGED}


class _Member(NamedTuple):
    """A group, with its label and its curve in some figures."""

    label: str
    group: Group
    curve: Curve


def plan_figures(groups: Sequence[Group]) -> list[FigurePlan]:
    """The figures that these groups give data for, under names that are safe for files.

    A sweep's sizes are compared with each other, and its largest size with the other runs.
    """
    labels, every = list(dict.fromkeys(group.label for group in groups)), sweeps(groups)
    figures = list(_figures_of_sizes(groups, labels))
    compared = [own[-1] for own in every if len(own) == 1 or len(every) > 1]
    compared += [group for group in groups if not group.results]
    members = [_Member(g.name, g, _curve(g.name, [g], labels.index(g.label))) for g in compared]
    figures += [*_figures_of_results(members, None), *_figures_of_training(members, None)]
    for sweep in (own for own in every if len(own) > 1):
        members, label = _members_by_size(sweep), sweep[0].label
        figures += [*_figures_of_results(members, label), *_figures_of_training(members, label)]
    figures = [figure for figure in figures if figure.panels]
    words = (re.findall(r"[A-Za-z0-9]+", figure.name) for figure in figures)
    names = numbered(dict(enumerate("-".join(each)[:100].lower() for each in words)), "{}_{}")
    return [replace(figure, name=names[number]) for number, figure in enumerate(figures)]


def _curve(label: str, groups: Sequence[Group], number: int) -> Curve:
    """The label of each `number` has one colour in all figures. A sweep has its worst verdict."""
    palette = require("matplotlib", "viz").color_sequences["tab10"]
    fewest, *_, most = sorted([len(group.runs) for group in groups] * 2)
    seeds = ("" if fewest == most else f"{fewest} to ") + counted(most, "seed")
    worst = min(groups, key=lambda group: (group.ok, group.verdict == "OK"))
    dashes = ("-", "--", ":", "-.")[number // len(palette) % 4]
    return Curve(
        f"{label}: {seeds}, verifier {worst.verdict}", palette[number % len(palette)], dashes
    )


def _members_by_size(sweep: Sequence[Group]) -> list[_Member]:
    shades = require("matplotlib", "viz").colormaps["viridis"](np.linspace(0.9, 0, len(sweep)))
    labels = [counted(group.train_size or 0, "task") for group in sweep]
    return [
        _Member(label, group, _curve(label, [group], 0)._replace(colour=tuple(shade)))
        for label, group, shade in zip(labels, sweep, shades, strict=True)
    ]


def _figures_of_sizes(groups: Sequence[Group], labels: list[str]) -> Iterator[FigurePlan]:
    """For each test set with a sweep. A run at a single size is a point in it."""
    for key, scored in task_sets(groups).items():
        every = sweeps([group for group in scored if group.train_size])
        if not any(len(own) > 1 for own in every):
            continue
        data = {
            own[0].label: {group.train_size: group.train_results + group.results for group in own}
            for own in every
        }
        curves = {
            own[0].label: _curve(own[0].label, own, labels.index(own[0].label)) for own in every
        }
        parts = train_sizes.parts_of([own[0].results[0] for own in every])
        title = scored[0].task_set.removesuffix(" test")
        plan = f"train sizes {title}", title, key, curves, dict.fromkeys(parts, data), _plot_part
        unmet = [f"{g.label}: {note}." for own in every for g in own for note in g.size_notes]
        yield FigurePlan(*plan, train_sizes.notes(data) + unmet, panel_size=train_sizes.PANEL)


def _plot_part(data: Any, part: str | None, ax: Any) -> None:
    train_sizes.plot_train_sizes(data, part=part, ax=ax)


def _figures_of_results(members: Sequence[_Member], sweep: str | None) -> Iterator[FigurePlan]:
    for key, scored in task_sets([member.group for member in members]).items():
        own = [member for member in members if any(member.group is group for group in scored)]
        results = [result for group in scored for result in group.results]
        values = {
            name: np.concatenate([getattr(result.measured, name).ravel() for result in results])
            for name in MEASURES
            if getattr(results[0].measured, name) is not None
        }
        measures, repeated = _distinct(values)
        title = _title(scored[0].task_set, sweep)
        data = {member.label: member.group.results for member in own}
        figure = FigurePlan(
            f"adaptation {title}",
            title,
            key,
            {member.label: member.curve for member in own},
            dict.fromkeys(measures, data),
            plot_adaptation,
            limits.by_label((member.label, member.group.notes) for member in own) + repeated,
            _references(own, "test"),
        )
        yield figure
        if (families := len(set(results[0].families))) > 1:
            size = PANEL[0], families_height(families, len(own))
            changes: dict[str, Any] = {"references": None, "panel_size": size, "shares_y": True}
            yield replace(figure, name=f"families {title}", plot=plot_families, **changes)


def _figures_of_training(members: Sequence[_Member], sweep: str | None) -> Iterator[FigurePlan]:
    """For each benchmark, or for the sweep. Runs that count other things than steps stay apart."""
    runs = [member.group.runs[0] for member in members if member.group.runs[0].benchmark]
    titles = numbered({run.benchmark_fingerprint: f"{run.benchmark}" for run in runs})
    together: dict[tuple[Any, str], list[_Member]] = {}
    for member in members:
        if rows := [row for run in member.group.runs for row in run.metrics]:
            run = member.group.runs[0]
            key = (runs[-1] if sweep else run).benchmark_fingerprint
            axis = counter_name(counter(rows), RunFolder(run.path))
            together.setdefault((key, axis), []).append(member)
    for (key, axis), own in together.items():
        title = _title(without_size(titles[key]) if sweep else titles[key], sweep)
        name = f"{title} by {axis}" if sum(key == other for other, _ in together) > 1 else title
        empty = FigurePlan(name, title, key, {}, {}, plot_learning, x_label=axis)
        yield from _learning_figures(empty, own, is_sweep=sweep is not None)


def _learning_figures(
    empty: FigurePlan, members: Sequence[_Member], is_sweep: bool
) -> Iterator[FigurePlan]:
    """The scores on training and on validation tasks, and then all other metrics."""
    rows = [row for member in members for run in member.group.runs for row in run.metrics]
    logged = dict.fromkeys(name for row in rows for name in row)
    for prefix, name, split in (
        ("", "learning", "train"),
        (VALIDATION, "validation", "validation"),
    ):
        names = [prefix + measure for measure in MEASURES if has(rows, prefix + measure)]
        values = {n: np.array([row.get(n, np.nan) for row in rows], float) for n in names}
        measures, repeated = _distinct(values)
        # The sizes of a sweep have different training tasks, so no line would hold for all.
        lines = None if is_sweep and not prefix else _references(members, split)
        yield replace(_filled(empty, name, members, measures, repeated), references=lines)
    others = [name for name in logged if _is_own_metric(name) and has(rows, name)]
    for start in range(0, len(others), _MOST_PANELS):
        yield _filled(empty, "metrics", members, others[start : start + _MOST_PANELS], [])


def _is_own_metric(name: str) -> bool:
    bare = name.removeprefix(VALIDATION)
    return bare not in _BOOKKEEPING and bare.removeprefix("before/") not in MEASURES


def _filled(
    empty: FigurePlan, name: str, members: Sequence[_Member], keys: Sequence[str], notes: list[str]
) -> FigurePlan:
    """A panel for each key, with the seeds that logged it."""
    panels: dict[str, dict[str, Any]] = {}
    gaps = []
    for key, (label, group, _) in itertools.product(keys, members):
        if not (seeds := [run.metrics for run in group.runs if has(run.metrics, key)]):
            continue
        if not have_a_mean(seeds, key):
            gaps.append(f"{label}: the seeds logged {key} at different times, so it has no curve.")
            continue
        panels.setdefault(key, {})[label] = seeds
        if len(seeds) < len(group.runs):
            gaps.append(f"{label}: only {counted(len(seeds), 'seed')} logged {key}.")
    shown = [member for member in members if any(member.label in data for data in panels.values())]
    curves = {member.label: member.curve for member in shown}
    notes = limits.by_label((m.label, m.group.notes) for m in shown if m.group.results) + notes
    return replace(
        empty, name=f"{name} {empty.name}", curves=curves, panels=panels, notes=notes + gaps
    )


def _distinct(values: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The measures whose values repeat no other's, and a sentence on any that are left out."""
    kept: list[str] = []
    for name in sorted(values, key=lambda name: not name.endswith("final_success")):
        if not any(np.allclose(values[name], values[other], equal_nan=True) for other in kept):
            kept.append(name)
    repeats = [plotting.name_of(n.removeprefix(VALIDATION)) for n in values if n not in kept]
    sentence = f"Left out for repeating a panel: {', '.join(repeats)}."
    return [name for name in values if name in kept], [sentence] if repeats else []


def _title(tasks: str, sweep: str | None) -> str:
    return f"{tasks}: {sweep} by train size" if sweep else tasks


def _references(members: Sequence[_Member], split: str) -> tuple[Benchmark, str] | None:
    loaded = (run.tasks for member in members for run in member.group.runs)
    return next(((benchmark, split) for benchmark in loaded if benchmark is not None), None)
