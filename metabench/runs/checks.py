"""Checking that the files in a run's folder belong to one run, on the tasks of its manifest."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import pydantic

from metabench._util import files
from metabench._util.files import open_npz
from metabench.benchmarks import manifest, suites
from metabench.benchmarks.benchmark import Benchmark
from metabench.config.checkpoint_header import ENTRY, Header
from metabench.errors import ConfigError, DependencyError, FormatError
from metabench.evaluation.result import Result
from metabench.runs.folder import RunFolder
from metabench.runtime.loop import WrapperStack
from metabench.tasks.registry import find_family
from metabench.verification import report
from metabench.verification.verifier import Verifier
from metabench.wrappers.names import as_wrappers


class _TrainingReport(pydantic.BaseModel):
    task_set: str
    rules: dict[str, Literal["passed", "broken", "not checked"]] = pydantic.Field(min_length=6)


def check_folder(folder: RunFolder, result: Result | None) -> tuple[dict[str, str], list[str]]:
    """Refuse a mixed or edited folder. Gives the training's rules, and notes on what is unchecked."""
    head, rules, gaps = manifest.read_plain(folder.manifest), {}, []
    if (benchmark := _load_benchmark(folder, head)) is None:
        gaps.append("its manifest needs a family that is not available here (see --import)")
    if result is not None:
        _check_result(folder, result, head, benchmark)
    if folder.training_report.exists():
        rules = _read_training_rules(folder, benchmark)
    if not folder.checkpoint.exists():
        gaps.append("it has no checkpoint")
    else:
        header = check_checkpoint(folder, benchmark)
        if result is not None:
            _check_finished(folder, header, result)
        # A kill can leave the report behind the checkpoint, so a breach in either counts.
        if benchmark is not None:
            verifier = Verifier(benchmark.train_tasks)
            verifier.load_state_dict(header.sampler.get("verifier", {}))
            rules |= {violation.rule: report.BROKEN for violation in verifier.report().violations}
    return rules, [f"{folder.path} could be checked only in part: {gap}." for gap in gaps]


def check_checkpoint(folder: RunFolder, benchmark: Benchmark | None) -> Header:
    """Refuse a checkpoint that was not trained as the folder's config says, but for `total_steps`."""
    with open_npz(folder.checkpoint) as npz:
        arrays = {name: npz.read(name) for name in npz.names if name == ENTRY}
    header, settings = Header.parse(arrays, folder.checkpoint), folder.read_settings()
    state, options, sizes = header.sampler, settings["learner"], settings["sampler"]
    layout = files.validated(dict[str, Any], state.get("settings"), f"{folder.checkpoint}")
    pairs = {
        "learner": (header.learner.lower(), options.get("name")),
        "seed": (state.get("seed"), settings.get("seed")),
        **{name: (layout.get(name), sizes[name]) for name in ("meta_batch_size", "envs_per_task")},
        **{k: (v, options.get(k, v)) for k, v in header.options.items() if k != "total_steps"},
    }
    if benchmark is not None:
        tasks = benchmark.train_tasks
        _expect(folder.checkpoint, folder.manifest, tasks=(state.get("tasks"), tasks.fingerprint))
        stack = WrapperStack(as_wrappers(settings.get("wrappers")), tasks, 0, online=False)
        pairs["wrappers"] = (layout.get("wrappers"), list(map(repr, stack.wrappers)))
    _expect(folder.checkpoint, folder.config, **pairs)
    return header


def _load_benchmark(folder: RunFolder, head: manifest.Manifest) -> Benchmark | None:
    """The manifest's benchmark, or None if a family is not registered or lacks its package."""
    try:
        for entry in {each["family"]: each for each in head["train"] + head["test"]}.values():
            find_family(entry["family"], entry.get("options"))
    except (ConfigError, DependencyError):
        return None
    benchmark, named = suites.load(folder.manifest), folder.read_settings().get("benchmark", {})
    # A suite draws the same tasks for good, whereas a file or another package may have changed.
    kind = f"{named.get('name')}".partition(":")[0] if isinstance(named, dict) else None
    if kind in suites.ONE_FAMILY | suites.MANY_FAMILIES and not benchmark.versions:
        drawn = suites.load(**named).fingerprint
        _expect(folder.config, folder.manifest, benchmark=(drawn, benchmark.fingerprint))
    return benchmark


def _read_training_rules(folder: RunFolder, benchmark: Benchmark | None) -> dict[str, str]:
    document = files.read_document(path := folder.training_report, "report", report.FORMAT)
    stored = files.validated(_TrainingReport, document, f"the report {path}")
    if benchmark is not None and benchmark.train_tasks.fingerprint not in stored.task_set:
        _expect(path, folder.manifest, tasks=(stored.task_set, benchmark.train_tasks.describe()))
    return dict(stored.rules)


def _check_result(
    folder: RunFolder, result: Result, head: manifest.Manifest, benchmark: Benchmark | None
) -> None:
    tasks, own = head["test"] or head["train"], head["fingerprint"]
    pairs = {
        "benchmark": (result.benchmark_fingerprint or own, own),
        "task_count": (len(result.task_ids), len(tasks)),
        "task_ids": (list(result.task_ids), [task["id"] for task in tasks]),
        "families": (list(result.families), [task["family"] for task in tasks]),
        "rules": ({rule: result.protocol.get(rule) for rule in head["rules"]}, head["rules"]),
    }
    if benchmark is not None:
        scored = benchmark.test_tasks or benchmark.train_tasks
        pairs["fingerprint"] = (result.fingerprint, scored.fingerprint)
    _expect(folder.result, folder.manifest, **pairs)


def _check_finished(folder: RunFolder, header: Header, result: Result) -> None:
    settings = folder.read_settings()
    steps = max((row["steps"] for row in folder.read_metrics()), default=0)
    _expect(folder.metrics, folder.checkpoint, steps=(steps, header.sampler.get("steps")))
    if steps < settings["learner"].get("total_steps", 0):
        raise FormatError(f"{folder.result} is from another run: this one has not finished")
    used = result.protocol | {"seed": result.seed}
    for name in ("seed", "adaptation_steps", "episodes"):
        _expect(folder.result, folder.config, **{name: (used[name], settings["evaluation"][name])})


def _expect(path: Path, source: Path, /, **pairs: tuple[object, object]) -> None:
    """Refuse `path` unless, in each pair, what it holds equals what `source` gives."""
    for name, (found, expected) in pairs.items():
        if found != expected:
            raise FormatError(
                f"{path} is from another run or has been edited: it has {name} {found!r:.120}, "
                f"but {source.name} gives {expected!r:.120}"
            )
