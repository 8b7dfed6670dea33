"""The HTML that a notebook shows for each of metabench's objects. It needs no extra.

Cards set no text or background colour, so they take those of the notebook's theme.
"""

from __future__ import annotations

import base64
import functools
import html
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from metabench._util.arrays import Floats
from metabench._util.text import counted, printable
from metabench.benchmarks.benchmark import Benchmark
from metabench.evaluation.aggregation import Aggregate
from metabench.evaluation.hiding import HiddenRollouts
from metabench.evaluation.references import References
from metabench.evaluation.result import HEADINGS, Result, control_name, summarize
from metabench.families.lockbox.generator import Wired
from metabench.runtime.rollouts import Rollouts
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.verification.report import (
    BROKEN,
    NOT_CHECKED,
    PASSED,
    RULES,
    Report,
    describe_log,
    verdict,
)
from metabench.viz import limits
from metabench.viz.filming import Video
from metabench.viz.wiring import diagram

GOOD, BAD, NEUTRAL = "#2da44e", "#e5484d", "#8888"

_COLOURS = {PASSED: GOOD, BROKEN: BAD, NOT_CHECKED: NEUTRAL}
_MOST_ROWS = 12
_MOST_TASKS = 5
_CELL = "text-align:left;padding:2px 14px 2px 0;vertical-align:top;background:none"
# These classes keep MathJax from reading what stands between two dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


@functools.singledispatch
def to_html(shown: object) -> str:
    """The card of an object whose class derives from `HasCard`."""
    raise TypeError(f"no card is registered for {type(shown).__name__}")


@to_html.register
def _show_task(task: Task) -> str:
    params = {name: np.asarray(values) for name, values in task.params.items()}
    picture = diagram(params.pop("wiring")) if isinstance(task.definition, Wired) else ""
    rows = [(name, _vector(values)) for name, values in params.items()]
    facts = {**task.options, "split": task.split, "id": task.id}
    return _card(f"Task of {task.family}", facts, picture, _table(("parameter", "value"), rows))


@to_html.register
def _show_task_set(tasks: TaskSet) -> str:
    if len(tasks.families) == 1:
        kind, first = tasks.families[0], tasks[:_MOST_TASKS]
        rows = [(position, task.id, _vector(task.goal)) for position, task in enumerate(first)]
        table = _table(("position", "id", "goal"), rows, len(tasks))
    else:
        kind, counts = f"{len(tasks.families)} families", _family_counts(tasks)
        table = _table(("family", "tasks"), counts.items(), len(counts))
    title = f"TaskSet of {counted(len(tasks), 'task')} from {kind}"
    facts = {"split": tasks.split, **tasks.rules, "fingerprint": tasks.fingerprint}
    return _card(title, facts, table, notes=tasks.notes)


@to_html.register
def _show_benchmark(benchmark: Benchmark) -> str:
    train, test = _family_counts(benchmark.train_tasks), _family_counts(benchmark.test_tasks)
    alike = itertools.groupby(train | test, lambda name: (train[name], test[name]))
    rows = [(", ".join(names), *counts) for counts, names in alike]
    table = _table(("families", "train tasks each", "test tasks each"), rows, len(rows))
    title = f"Benchmark {benchmark.name}: {train.total():,} train and {test.total():,} test tasks"
    facts = {
        "seed": benchmark.seed,
        "shift": benchmark.shift,
        **benchmark.train_tasks.rules,
        "fingerprint": benchmark.fingerprint,
    }
    return _card(title, facts, table, notes=benchmark.notes)


@to_html.register
def _show_rollouts(rollouts: Rollouts) -> str:
    scores = {"mean return": (rollouts.returns, ".4g")}
    if rollouts.success is not None and rollouts.final_success is not None:
        scores["success"] = (rollouts.success.astype(float), ".0%")
        scores["final success"] = (rollouts.final_success.astype(float), ".0%")
    rows = (
        [row, task.family, task.id]
        + [f"{np.atleast_2d(values)[row].mean():{form}}" for values, form in scores.values()]
        for row, task in enumerate(rollouts.tasks[:_MOST_TASKS])
    )
    means = {name: f"{x.mean():{form}}" for name, (x, form) in scores.items() if x.size}
    table = _table(("row", "family", "task id", *scores), rows, len(rollouts))
    return _card(rollouts._title(), means, table)


@to_html.register
def _show_hidden_rollouts(rollouts: HiddenRollouts) -> str:
    return f"{rollouts._title()}, with their tasks hidden"


@to_html.register
def _show_report(report: Report) -> str:
    states = report.rules
    rows = [(r, _Badge(states[r], _COLOURS[states[r]]), report.details[r]) for r in RULES]
    colour = BAD if report.violations else GOOD if report.ok else NEUTRAL
    table = _table(("rule", "status", "details"), rows)
    facts = {"checked against": report.task_set, "randomized": ", ".join(report.randomized) or None}
    notes = [*map(describe_log, report.logs), *report.notes]
    return _card(report._headline(), facts, table, notes=notes, colour=colour)


@to_html.register
def _show_result(result: Result) -> str:
    heading, first = limits.curve_axis([result])
    steps = [(f"{step}", *scores.cells()) for step, scores in enumerate(result.curve, first)]
    few = steps if len(steps) < _MOST_ROWS else [steps[0], steps[-1]]
    few += [(control_name(result.protocol), *result.control.cells())] if result.control else []
    tables = [_table((heading, *HEADINGS), few)]
    if len(names := dict.fromkeys(result.families)) > 1:
        floors = {name: [_percent(floor)] for name, floor in result.floors.items()}
        rows = ((n, *summarize([result], family=n).cells(), *floors.get(n, ())) for n in names)
        tables.append(
            _table(("family", *HEADINGS, *(["floor"] if floors else [])), rows, len(names))
        )
    facts = {
        "floor": _percent(result.floor),
        **References.of([result]).shown(),
        "verifier": verdict(result.report["rules"]),
        "scored episodes per task": result.protocol["episodes"],
        "intervals": "95%",
        "fingerprint": result.fingerprint,
    }
    title = f"Result on {counted(len(result.task_ids), 'task')}"
    return _score_card(result, title, facts, tables, limits.notes([result]))


@to_html.register
def _show_aggregate(total: Aggregate) -> str:
    named = {
        "mean": total.mean,
        "interquartile mean": total.interquartile_mean,
        "mean before adaptation": total.before,
        "mean of the control": total.control,
    }
    rows = [(name, *scores.cells()) for name, scores in named.items() if scores]
    table = _table(("statistic", *HEADINGS), rows)
    facts = {
        "floor": _percent(total.floor),
        **References.of([total]).shown(),
        "intervals": "95%",
        "fingerprint": total.fingerprint,
    }
    title = f"Aggregate of {counted(total.runs, 'run')}"
    return _score_card(total, title, facts, [table], total.caveats)


def _score_card(
    scored: Result | Aggregate,
    title: str,
    facts: Mapping[str, object],
    tables: Sequence[str],
    notes: Sequence[str],
) -> str:
    notes = [*notes, *limits.reference_notes([scored])]
    title, colour = (title, GOOD) if scored.ok else (f"NOT OK: {title}", BAD)
    return _card(title, facts, *tables, notes=notes, colour=colour)


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


@to_html.register
def _show_video(video: Video) -> str:
    source = f"data:video/mp4;base64,{base64.b64encode(video.mp4).decode()}"
    player = f'<video controls autoplay loop muted playsinline src="{source}"></video>'
    return f"{player}<div>{_escape(video.caption)}</div>"


def _family_counts(tasks: TaskSet) -> Counter[str]:
    counts = Counter[str]()
    for family, positions in zip(tasks.definitions, tasks.members, strict=True):
        counts[family.name] += len(positions)
    return counts


def _card(
    title: str,
    facts: Mapping[str, object],
    *tables: str,
    notes: Iterable[str] = (),
    colour: str = NEUTRAL,
) -> str:
    """A title, a line of facts without those that are None, what `_table` made, and notes."""
    line = " · ".join(
        f'<span style="opacity:.7">{_escape(name)}</span>&nbsp;{_escape(value)}'
        for name, value in facts.items()
        if value is not None
    )
    footnotes = "".join(f"<div><i>Note: {_escape(note)}</i></div>" for note in notes)
    return (
        f'<div class="{_NO_MATH}" style="border-left:3px solid {colour};padding:2px 10px;'
        f'line-height:1.5;overflow-x:auto"><b>{_escape(title)}</b><div>{line}</div>'
        f"{''.join(tables)}{footnotes}</div>"
    )


def _table(
    header: Sequence[str], rows: Iterable[Sequence[object]], total: int | None = None
) -> str:
    """A table of the first few rows, which says how many of `total` it leaves out."""
    shown = list(itertools.islice(rows, _MOST_ROWS))
    if not shown:
        return ""
    head = "".join(f'<th style="{_CELL}">{_escape(name)}</th>' for name in header)
    lines = ["".join(f'<td style="{_CELL}">{_cell(cell)}</td>' for cell in row) for row in shown]
    if total is not None and total > len(shown):
        more = f"… {total - len(shown):,} more: see to_frame()"
        lines.append(f'<td colspan="{len(header)}" style="{_CELL};opacity:.7">{more}</td>')
    body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
    return (
        '<table style="border-collapse:collapse;margin:6px 0 2px;table-layout:auto;color:inherit;'
        f'font-variant-numeric:tabular-nums"><thead><tr style="border-bottom:1px solid {NEUTRAL}">'
        f"{head}</tr></thead><tbody>{body}</tbody></table>"
    )


class _Badge(NamedTuple):
    """A cell with a coloured mark before its text."""

    text: str
    colour: str


def _cell(cell: object) -> str:
    if isinstance(cell, _Badge):
        mark = f'<span style="color:{cell.colour}">●</span>'
        return f'<span style="white-space:nowrap">{mark} {_escape(cell.text)}</span>'
    return _escape(cell)


def _vector(values: Floats, most: int = 5) -> str:
    """The first few numbers of `values` `(size,)`."""
    shown = [f"{value:.3g}" for value in np.ravel(values)[:most]]
    return ", ".join(shown + ["…"] * (np.size(values) > most))


def _escape(text: object) -> str:
    """Anything as HTML that shows it and does nothing else."""
    return html.escape(printable(text))
