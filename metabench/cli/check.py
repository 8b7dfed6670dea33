"""The command that measures whether families are sound."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from metabench._util import arguments
from metabench.benchmarks.benchmark import Benchmark
from metabench.cli.common import (
    JsonFlag,
    Options,
    emit,
    is_benchmark,
    load_benchmark,
    parse_options,
    progress,
    table,
)
from metabench.cli.sampling import Threads
from metabench.evaluation.checks import POLICIES, STRESS_STEPS, FamilyCheck, Score, check_family
from metabench.tasks.registry import family_names, find_family, is_native

_LEGEND = f"""\
Each cell: % success at any step / % success at the last step (mean return).
goal-blind expert: the expert, told the mean training task in place of the true one.
ahead: the episodes in which the expert's return is above that of doing nothing and of random.
stable: no divergence, and no observation outside its space in {STRESS_STEPS} steps of rough actions."""


def check(
    name: Annotated[
        str | None,
        typer.Argument(help="A family or a benchmark.  [default: all of metabench's families]"),
    ] = None,
    tasks: Annotated[int, typer.Option(help="How many tasks of each family to run.")] = 200,
    threads: Threads = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure families with their expert, a goal-blind expert and two baselines, and abuse them.

    The exit status is 1 if a simulation diverged or an observation left its space. A weak expert
    or an easy task gets a remark.
    """
    arguments.integer("--tasks", tasks)
    within = load_benchmark(name, None, option) if name and is_benchmark(name) else None
    checks = [
        check_family(family, options=options, tasks=tasks, threads=threads, within=within)
        for family, options in progress(_subjects(name, option, within), "Checking")
    ]
    ok = all(each.ok for each in checks)
    findings = [
        f"{kind}: {label(each)}: {finding}"
        for each in checks
        for kind, found in (("FAULT", each.faults), ("remark", each.remarks))
        for finding in found
    ]
    parts = [table(rows(checks)), _LEGEND, "\n".join(findings)]
    data = {"ok": ok, "families": [each.to_dict() for each in checks]}
    emit(data, "\n\n".join(filter(None, parts)), as_json)
    if not ok:
        raise typer.Exit(1)


def rows(checks: Sequence[FamilyCheck]) -> list[list[str]]:
    """A table's heading, and a row for each family."""
    lines = [["family", "tasks", *POLICIES.values(), "ahead", "stable"]]
    for each in checks:
        cells = [_lack(each, run) or cell(getattr(each, run)) for run in POLICIES]
        ahead = "n/a" if each.expert_ahead is None else f"{_percent(each.expert_ahead)}%"
        lines.append([label(each), str(each.tasks), *cells, ahead, "yes" if each.ok else "NO"])
    return lines


def label(checked: FamilyCheck) -> str:
    """The family's shortest name."""
    return checked.family.removesuffix("-v1")


def cell(score: Score | None) -> str:
    """A score as the legend explains it."""
    if score is None:
        return "diverged"
    mean_return = f"{score.mean_return:.{0 if abs(score.mean_return) >= 10 else 1}f}"
    if score.success is None or score.final_success is None:
        return f"not defined ({mean_return})"
    return f"{_percent(score.success)} / {_percent(score.final_success)} ({mean_return})"


def _lack(checked: FamilyCheck, run: str) -> str | None:
    if not checked.has_expert and run not in ("zero", "random"):
        return "no expert"
    return "not offered" if run == "expert_random_init" and not checked.has_random_init else None


def _percent(share: float) -> str:
    """Rounded to a tenth, but only 0 for none and only 100 for all."""
    return f"{share * 100 if share in (0, 1) else min(max(round(share * 100, 1), 0.1), 99.9):g}"


def _subjects(
    name: str | None, option: Sequence[str] | None, within: Benchmark | None
) -> list[tuple[str, dict[str, Any]]]:
    """The families to check, each with its options."""
    if within is not None:
        families = (within.train_tasks + within.test_tasks).definitions
        return [(family.name, dict(family.options)) for family in families]
    names = [name] if name else [each for each in family_names() if is_native(find_family(each))]
    return [(each, parse_options(option)) for each in names]
