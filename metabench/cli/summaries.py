"""What `metabench train` prints after several runs: the data for --json, and the lines of text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from metabench._util.text import printable
from metabench.cli.common import table
from metabench.cli.many_runs import Outcome
from metabench.cli.one_run import Finished, format_divergences
from metabench.evaluation.aggregation import aggregate, comparable
from metabench.evaluation.caveats import caveats
from metabench.evaluation.references import References
from metabench.evaluation.result import Result, plain, summarize
from metabench.viz import limits


def over_seeds(outcome: Outcome) -> tuple[dict[str, Any], list[str]]:
    """The mean over the seeds."""
    total = aggregate(run.result for run in outcome.runs.values()) if outcome.runs else None
    data = {
        "format": 1,
        "mean": total and plain(total.mean),
        "floor": total and total.floor,
        **(References.of([total]).plain() if total else {}),
        "caveats": total.caveats if total else (),
        "ok": outcome.ok,
        "runs": {f"{point.seed}": run.result.to_dict() for point, run in outcome.runs.items()},
        "failed": {f"{point.seed}": cause for point, cause in outcome.failures.items()},
    }
    return data, [*([f"{total}"] if total else []), *_problems(outcome)]


def by_size(outcome: Outcome) -> tuple[dict[str, Any], list[str]]:
    """For each size of a sweep, the means over its seeds on the training and on the test tasks."""
    sizes: dict[Any, dict[int, Finished]] = {}
    for point in sorted(outcome.runs):
        sizes.setdefault(point.size, {})[point.seed] = outcome.runs[point]
    rows, cells, notes = [], [], []
    for size, runs in sizes.items():
        trained = comparable(run.train_result for run in runs.values() if run.train_result)
        tested = comparable(run.result for run in runs.values())
        paths = [f"{run.folder.path}" for run in runs.values()]
        scores = {"train": _record(trained), "test": _record(tested)}
        rows.append({"train_size": size, "seeds": list(runs), **scores, "paths": paths})
        sides = _cells("train", trained) | _cells("test", tested)
        cells.append({"train size": f"{size:,}", "seeds": f"{len(runs)}", **sides})
        notes.append((f"size {size:,}", caveats(tested)))
    failed = [
        {"train_size": point.size, "seed": point.seed, "cause": cause}
        for point, cause in outcome.failures.items()
    ]
    lines = []
    if cells:
        lines = [table([list(cells[0]), *([*row.values()] for row in cells)]), _legend(tested)]
        lines += map(printable, limits.by_label(notes))
    data = {"format": 1, "ok": outcome.ok, "rows": rows, "failed": failed}
    return data, [*lines, *_problems(outcome)]


def _record(runs: Sequence[Result]) -> dict[str, Any]:
    return {
        "tasks": len(runs[0].task_ids),
        "fingerprint": runs[0].fingerprint,
        "mean": plain(summarize(runs)),
        "whole_trial": plain(summarize(runs, step=None)) if runs[0].trial else None,
        "floor": limits.floor(runs),
        **References.of(runs).plain(),
        "caveats": caveats(runs),
    }


def _cells(split: str, runs: Sequence[Result]) -> dict[str, str]:
    cells = {split: limits.headline(summarize(runs))}
    if limits.is_trial(runs):
        cells[f"{split} trial"] = limits.headline(summarize(runs, step=None)).partition(" ")[0]
    if split == "train" and any(run.floor is not None for run in runs):
        cells["train floor"] = f"{limits.floor(runs):.1%}"
    return cells


def _legend(tested: Sequence[Result]) -> str:
    """What the columns hold, and the references on the test tasks, which all sizes share."""
    measure = "mean return" if tested[0].final_success is None else "final success"
    text = f"The {measure} after adaptation, with its 95% interval."
    if limits.is_trial(tested):
        text = f"The {measure} of the last episode, with its 95% interval, and of the whole trial."
    shown = {} if (floor := limits.floor(tested)) is None else {"floor": f"{floor:.1%}"}
    shown |= {name: f"{curve[-1]:.1%}" for name, curve in References.of(tested).curves.items()}
    references = ", ".join(f"{name} {cell}" for name, cell in shown.items())
    return f"{text}\nOn the test tasks: {references}." if shown else text


def _problems(outcome: Outcome) -> list[str]:
    lines = [f"{point} is NOT OK." for point, run in outcome.runs.items() if not run.ok]
    lines += [line for run in outcome.runs.values() for line in format_divergences(run.folder)]
    failures = outcome.failures.items()
    return lines + [f"{point} failed, and has no score: {cause}" for point, cause in failures]
