"""The command that scores a saved run, and a result as text."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from metabench._util import arguments
from metabench._util.text import printable
from metabench.cli import common
from metabench.cli.common import JsonFlag, emit, table
from metabench.evaluation.references import References
from metabench.evaluation.result import Result, control_name
from metabench.tasks.task_set import SPLITS
from metabench.verification.report import verdict
from metabench.viz import limits


def evaluate(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `train` wrote.")],
    overrides: common.Overrides = None,
    split: Annotated[
        str | None,
        common.checked(
            arguments.one_of, SPLITS, help="train, test or validation.  [default: test, if any]"
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Also write the result to a file.")] = None,
    force: common.Force = False,
    as_json: JsonFlag = False,
) -> None:
    """Score a saved run, as in `metabench evaluate runs/reach evaluation.adaptation_steps=3`.

    The exit status is 1 if a rule was broken, or the scores prove a leak.
    """
    from metabench.learners.loading import evaluate_run

    common.check_out(out, force)
    result = evaluate_run(run, overrides or [], split)
    if out is not None:
        result.save(out)
    emit(result.to_dict(), format_result(result), as_json, failed=not result.ok)


def format_result(result: Result) -> str:
    steps = result.protocol["adaptation_steps"]
    form = f"after {{}} of {steps} steps" if steps else "all tasks"
    if first := limits.curve_axis([result])[1]:
        form = f"episode {{}} of {steps + 1}"
    rows: list[tuple[str, object]] = [
        (form.format(step), scores) for step, scores in enumerate(result.curve, first)
    ]
    if result.control:
        rows.append((control_name(result.protocol), result.control))
    notes = limits.notes([result]) + limits.reference_notes([result])
    if result.floor is not None:
        rows.append(("floor", f"{result.floor:.1%}"))
    rows += References.of([result]).shown().items()
    for family, scores in result.by_family.items() if len(result.by_family) > 1 else ():
        floor = result.floors.get(family)
        rows.append((family, scores if floor is None else f"{scores}, floor {floor:.1%}"))
    title = f"{result.report['task_set']}; verifier: {verdict(result.report['rules'])}"
    lines = [f"Note: {printable(note)}." for note in notes]
    return "\n".join([title if result.ok else f"NOT OK: {title}", table(rows), *lines])
