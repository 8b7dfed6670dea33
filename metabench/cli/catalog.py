"""The commands that describe families and benchmarks: list, show and export."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from metabench.benchmarks.benchmark import Benchmark
from metabench.benchmarks.catalog import SUITES
from metabench.cli.common import (
    BenchmarkName,
    JsonFlag,
    Options,
    Seed,
    emit,
    is_benchmark,
    load_benchmark,
    parse_options,
    table,
)
from metabench.tasks.family import BaseFamily
from metabench.tasks.registry import family_names, find_family, summary


def list_(as_json: JsonFlag = False) -> None:
    """List the benchmarks and the families."""
    benchmarks = {
        "ML1:FAMILY": "50 train and 50 test tasks of one family, goals hidden",
        "MT1:FAMILY": "50 tasks of one family, goals shown",
    }
    for name, (train, test) in sorted(SUITES.items()):
        sides = (
            f"train and {len(test)} test families, goals hidden"
            if test
            else "families, goals shown"
        )
        benchmarks[name] = f"{len(train)} {sides}"
    families = {name: summary(name) for name in family_names()}
    text = f"Benchmarks\n{_indented(benchmarks)}\n\nFamilies\n{_indented(families)}"
    emit({"benchmarks": benchmarks, "families": families}, text, as_json)


def show(
    name: Annotated[str, typer.Argument(help="A family, a benchmark or a manifest.")],
    seed: Seed = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Describe a family (its task space and parameters) or a benchmark."""
    if is_benchmark(name):
        benchmark = load_benchmark(name, seed, option)
        data = _benchmark_facts(benchmark)
        if len(families := benchmark.train_tasks.definitions) == 1:
            data["family"] = _family_facts(families[0])
    else:
        data = _family_facts(find_family(name, parse_options(option)))
    emit(data, _as_text(data), as_json)


def export(
    benchmark: BenchmarkName,
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
    seed: Seed = None,
    option: Options = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a benchmark's manifest: its rules, every task and the fingerprint."""
    loaded = load_benchmark(benchmark, seed, option)
    loaded.save(out)
    text = (
        f"Wrote {out}: {loaded.name}, {len(loaded.train_tasks)} train and "
        f"{len(loaded.test_tasks)} test tasks, fingerprint {loaded.fingerprint}"
    )
    emit({"out": str(out), **_benchmark_facts(loaded)}, text, as_json)


def _benchmark_facts(benchmark: Benchmark) -> dict[str, Any]:
    sides = {"train": benchmark.train_tasks, "test": benchmark.test_tasks}
    return {
        "name": benchmark.name,
        "seed": benchmark.seed,
        "fingerprint": benchmark.fingerprint,
        **benchmark.train_tasks.rules,
        "notes": list(benchmark.notes),
        **{
            split: {
                "tasks": len(tasks),
                "fingerprint": tasks.fingerprint,
                "families": list(tasks.families),
            }
            for split, tasks in sides.items()
        },
    }


def _family_facts(family: BaseFamily) -> dict[str, Any]:
    parameters = {}
    for name, each in family.parameters.items():
        reach = (
            f"{each.low:g} to {each.high:g}" if each.high < math.inf else f"{each.low:g} or more"
        )
        parameters[name] = f"{each.description} (default {each.default:g}; {reach})"
    parts = family.observation_parts
    return {
        "name": family.name,
        "description": summary(family.name),
        "options": dict(family.options),
        "horizon": family.horizon,
        "has_success": family.has_success,
        "observation_space": _space(family.observation_space),
        "action_space": _space(family.action_space),
        "observation_parts": {name: f"{part.start}:{part.stop}" for name, part in parts.items()},
        "task_space": {name: repr(values) for name, values in family.task_space.items()},
        "parameters": parameters,
    }


def _space(space: Any) -> str:
    text = str(space)
    return text if len(text) < 80 or not space.shape else f"Box({space.shape}, {space.dtype})"


def _as_text(data: dict[str, Any], indent: str = "") -> str:
    width = max(map(len, data))
    lines = []
    for key, value in data.items():
        if isinstance(value, dict) and value:
            lines.append(f"{indent}{key}\n{_as_text(value, indent + '  ')}")
        elif value not in ([], {}):
            shown = ", ".join(value) if isinstance(value, list) else value
            lines.append(f"{indent}{key:<{width}}  {shown}")
    return "\n".join(lines)


def _indented(descriptions: dict[str, str]) -> str:
    return table(("", name, text) for name, text in descriptions.items())
