"""`mb.verify`: any number of objects and files, each log read in the one way that it allows."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from metabench._util import files
from metabench.errors import ConfigError, FormatError
from metabench.runtime import minari_datasets
from metabench.runtime.dataset_format.folder import FILES, Folder, is_dataset
from metabench.runtime.rollouts import HEADER, Archive, Rollouts
from metabench.verification.goals import LEAST_DECIMALS
from metabench.verification.logs import parquet, readers
from metabench.verification.logs.cells import Labels
from metabench.verification.logs.columns import Ambiguity, LogOptions, Source, flags
from metabench.verification.logs.log import Log
from metabench.verification.report import NOT_CHECKED, PASSED, Report
from metabench.verification.steps import check_comparable
from metabench.verification.verifier import Verifier

Files = list[tuple[str, Path]]
"""Each file's name for messages, and where it can be read any number of times."""


def verify(
    data: Any,
    tasks: Any = None,
    *,
    max_tasks: int | None = None,
    task_column: str | Sequence[str] | None = None,
    goal_column: str | Sequence[str] | None = None,
    goal_size: int | None = None,
    labels: str | None = None,
    where: str | Sequence[str] | None = None,
    ignore_column: str | Sequence[str] | None = None,
) -> Report:
    """Check data against every rule that it holds enough to check.

    If a log can be read in two ways that give different verdicts, that is a `FormatError`, which
    names the option that chooses.

    Args:
        data: `Rollouts`, an info dict, a `Report`, the path of a rollouts file or of a log (CSV,
            TSV, JSON, JSON Lines, Parquet or NPZ), a `Dataset` or its folder, a Minari dataset's
            folder or id, or any number of these.
        tasks: the task set that the data should come from. A benchmark means its train set.
        max_tasks: how many distinct tasks are allowed; by default, as many as the set has.
        task_column: a log's column of task ids, after any columns that they are numbered within.
        goal_column: a log's column of goals, the prefix of its goal columns, or all their names.
        goal_size: how many numbers a goal has. A cell with more holds several goals.
        labels: "exact" takes each cell as one label; "normalized" reads `7.0` as `7`.
        where: conditions such as "split=train" or "task!=Total" on the rows to read.
        ignore_column: columns that do not mean what their names suggest.
    """
    verifier = Verifier(tasks, max_tasks=max_tasks)
    reading = LogOptions().given(
        task_column=task_column,
        goal_column=goal_column,
        goal_size=goal_size,
        labels=labels,
        where=where,
        ignore_column=ignore_column,
    )
    single = isinstance(data, str | bytes | Mapping | Rollouts) or not isinstance(data, Iterable)
    with contextlib.ExitStack() as stack:
        paths: Files = []
        for part in [data] if single or _folder_of(data) else data:
            if stored := _folder_of(part):
                verifier._check_trials(stored)
            elif not isinstance(part, str | os.PathLike):
                verifier.update(part)
            elif folder := minari_datasets.find(f"{part}"):
                verifier._check_minari(minari_datasets.Stored(folder, f"{part}"))
            else:
                paths.append((f"{part}", files.make_rereadable(files.location(part), stack)))
        return _read_unambiguously(verifier, paths, reading)


def _folder_of(data: Any) -> Folder | None:
    """That of an `mb.Dataset`, or the data set at a path."""
    if isinstance(data, str | os.PathLike):
        if Path(data).name in FILES and is_dataset(Path(data).parent):
            raise FormatError(f"{data} is one file of a data set: name its folder instead")
        return Folder(data) if is_dataset(data) else None
    return own if isinstance(own := getattr(data, "_folder", None), Folder) else None


def _read_unambiguously(before: Verifier, paths: Files, reading: LogOptions) -> Report:
    """The report under `reading`, if no other reasonable one gives another verdict."""
    precisions: dict[str, int | None] = {}

    def read(options: Mapping[str, Any]) -> tuple[Report, dict[str, Ambiguity]]:
        return _read(before, paths, reading.given(**options), precisions)

    report, ambiguities = read({})
    scopes = [ambiguities.pop(kind) for kind in list(ambiguities) if kind.startswith("scope ")]
    if report.rules["goal"] == PASSED:  # The goals show that a label is always one task.
        scopes = []
    if len(scopes) > 1:
        names = [ambiguity.other["task_column"] for ambiguity in scopes]
        together = (*(name for name, _ in names), names[0][1])
        scopes.append(scopes[0]._replace(other={"task_column": together}))
    notes = list(report.notes)
    for ambiguity in [*ambiguities.values(), *scopes]:
        try:
            other, _ = read(ambiguity.other)
        except ConfigError:
            continue  # A reading that fails is not a reasonable one.
        ours, theirs = ({each.rule for each in r.violations} for r in (report, other))
        if not (other.ok or theirs):
            continue  # Nor is one under which nothing can be checked.
        if ours != theirs and not ours & theirs:
            raise FormatError(
                f"{ambiguity.cause}. So it can be read in two ways, with different verdicts. "
                f"Choose one (in Python, by the argument of that name):\n"
                f"  {flags(ambiguity.taken)} gives {report._headline()}\n"
                f"  {flags(ambiguity.other)} gives {other._headline()}"
            )
        for rule in ours ^ theirs:
            report.rules[rule], report.details[rule] = NOT_CHECKED, "depends on the reading"
        if ours != theirs or other.unique_tasks != report.unique_tasks:
            notes.append(f"{ambiguity.cause}. {flags(ambiguity.other)} gives {other._headline()}")
    return dataclasses.replace(report, notes=tuple(notes))


def _read(
    before: Verifier, paths: Files, reading: LogOptions, precisions: dict[str, int | None]
) -> tuple[Report, dict[str, Ambiguity]]:
    """The report under one reading. A log that proves to have hidden or coarse goals is read again."""
    verifier, reference, assumed = copy.copy(before), before._reference, dict(precisions)
    labels, logs = Labels(reference), []
    ambiguities: dict[str, Ambiguity] = {}
    for name, path in paths:
        source = Source(name, reading, ambiguities)
        with contextlib.ExitStack() as stack:
            npz = stack.enter_context(files.open_npz(path, name)) if files.is_zip(path) else None
            if npz and HEADER in npz.names:
                verifier._check_archive(Archive(npz), name)
                continue
            read = parquet.parquet_chunks if parquet.is_parquet(path) else readers.text_chunks
            chunks = readers.npz_chunks(npz, source) if npz else read(path, source)
            logs.append(log := Log(source, labels, reference, precisions.get(name, LEAST_DECIMALS)))
            verifier._check_log(log, stack.enter_context(contextlib.closing(chunks)))
        if log.hidden or (reference and log.decimals not in (None, LEAST_DECIMALS)):
            precisions.setdefault(name, None if log.hidden else log.decimals)
    if precisions != assumed:
        return _read(before, paths, reading, precisions)
    if not reading.labels:
        _check_label_kinds(verifier, logs)
    if any(reading) and not logs:
        raise ConfigError("only the columns of a log file can be chosen, and this data has no log")
    ignored = {name for log in logs for name in log.summary()["columns"].get("ignored", ())}
    if len(ignored) < len(names := set(reading.ignore_column)):
        raise ConfigError(f"the logs lack a column to ignore, of {', '.join(sorted(names))}")
    if reading.goal_size and all(log.decimals is None for log in logs):
        raise ConfigError("a goal size was given, but the logs have no goals")
    return verifier.report(), ambiguities


def _check_label_kinds(verifier: Verifier, logs: Sequence[Log]) -> None:
    kinds = {
        f"the column {column!r} of {log.source.path}": found
        for log in logs
        for column, found in log.label_kinds.items()
    }
    kinds["the other data"] = verifier._rules.label_kinds().difference(*kinds.values())
    advice = "Name a column that all have with --task-column, or count each with --labels exact."
    check_comparable(kinds, advice)
