"""What a result's file must hold, and what one of format 1 lacks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

from metabench.tasks.task_set import FINGERPRINT_DIGITS, SPLITS
from metabench.wrappers.names import WRAPPERS

Fingerprint = Annotated[str, Field(pattern=f"^[0-9a-f]{{{FINGERPRINT_DIGITS}}}$")]
Rate = Annotated[float, Field(ge=0, le=1)]
Rates = list[list[Rate]]


class _Measured(BaseModel):
    success: Rates | None
    final_success: Rates | None
    mean_return: list[list[FiniteFloat]]


class _Protocol(BaseModel):
    adaptation: Literal["function", "trial", "agent"] | None
    adaptation_steps: NonNegativeInt
    adaptation_episodes: NonNegativeInt
    episodes: PositiveInt
    goal_visible: bool
    demonstrations: NonNegativeInt = 0
    hide_tasks: bool = False
    restore_memory: bool | None = False
    action_repeat: PositiveInt = 1
    wrappers: list[str] = []
    randomize: dict[str, str] = {}


class _Trials(BaseModel):
    counts: list[PositiveInt]
    measured: _Measured
    control_measured: _Measured | None


class _Leak(BaseModel):
    family: str
    score: str
    rate: Rate
    floor: Rate


class _Report(BaseModel):
    unique_tasks: int
    max_tasks: int
    rules: dict[str, Literal["passed", "broken", "not checked"]]
    notes: list[str]


class StoredResult(BaseModel):
    """The fields of a `Result`. The file's summaries follow from them."""

    task_ids: Annotated[list[NonNegativeInt], Field(min_length=1)]
    families: list[str]
    measured: _Measured
    fingerprint: Fingerprint
    benchmark_fingerprint: Fingerprint | None
    protocol: _Protocol
    seed: NonNegativeInt
    versions: dict[str, Any]
    report: _Report
    floor: Rate | None = None
    explorer: list[Rate] | None = None
    control_measured: _Measured | None = None
    trials: _Trials | None = None
    floors: dict[str, Rate] = {}
    split: str | None = None
    shared_families: list[str] = []
    own_wrappers: list[str] = []
    diverged: NonNegativeInt = 0
    trained_on: NonNegativeInt = 0
    leaks: list[_Leak] = []
    naive_explorer: list[Rate] | None = None
    optimum: Annotated[FiniteFloat, Field(ge=0)] | None = None
    structures: list[NonNegativeInt] | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        tasks, points = len(self.task_ids), self.protocol.adaptation_steps + 1
        if len(set(self.task_ids)) < tasks:
            raise ValueError("a task id is repeated")
        reported = max(self.report.unique_tasks, self.report.max_tasks)
        for source, count in (("families", len(self.families)), ("report", reported)):
            if count != tasks:
                raise ValueError(f"it has {tasks} task ids, but {count} tasks by its {source}")
        for name, rows in self.measured:
            if rows is not None and (len(rows), {*map(len, rows)}) != (points, {tasks}):
                raise ValueError(f"measured.{name} must be {points} rows of {tasks} scores")
        for name, rows in self.control_measured or ():
            wanted = None if getattr(self.measured, name) is None else [tasks]
            if (None if rows is None else [*map(len, rows)]) != wanted:
                raise ValueError(f"control_measured.{name} must be like one row of measured.{name}")
        if (self.measured.success is None) != (self.measured.final_success is None):
            raise ValueError("it has only one of success and final_success")
        for explorer in (self.explorer, self.naive_explorer):
            if explorer is not None and (self.floor is None or len(explorer) != points):
                raise ValueError(f"the explorer must have {points} scores, and a floor beside them")
        if self.optimum is not None and (self.floor is None or self.optimum > points):
            raise ValueError(f"the optimum must be {points} at most, and have a floor beside it")
        if self.structures is not None and len(self.structures) != tasks:
            raise ValueError(f"it has {tasks} task ids, but {len(self.structures)} structures")
        if trials := self.trials:
            _check_means(trials.counts, trials.measured, self.measured)
            _check_means(trials.counts, trials.control_measured, self.control_measured)
        return self


def _check_means(counts: list[int], by_trial: _Measured | None, by_task: _Measured | None) -> None:
    for name in _Measured.model_fields:
        each, means = getattr(by_trial, name, None) or [], getattr(by_task, name, None) or []
        if not (each or means):
            continue
        if [*map(len, each)] != [sum(counts)] * len(means) or len(counts) != len(means[0]):
            raise ValueError(f"its trials' {name} must have a score for each trial of each task")
        if not np.allclose(
            np.add.reduceat(each, np.cumsum(counts) - counts, axis=1) / counts, means
        ):
            raise ValueError(f"its trials' {name} disagrees with the tasks' scores")


def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a result of format 1 as those of today's.

    It ran one trial of each task, so its tasks count as a sample even if they are a whole space.
    """
    protocol = {"hide_tasks": False, "action_repeat": 1, "demonstrations": 0, **fields["protocol"]}
    if protocol["adaptation"] == "function" or protocol["episodes"] == 1:
        protocol["restore_memory"] = True  # No scored episode follows another.
    elif protocol["adaptation"]:  # Without adaptation, a missing value is unknown.
        protocol.setdefault("restore_memory", False)
    # Its floor and its explorer were those of the standard physics, whatever it ran under.
    randomized = protocol.get("randomize", {})
    floor = fields.get("floor") if all(name.endswith("_noise") for name in randomized) else None
    is_standard = not randomized and protocol["action_repeat"] == 1
    families = list(dict.fromkeys(fields["families"]))
    # It has the other facts only as text.
    described, notes = f"{fields['report'].get('task_set')}", fields["report"]["notes"]
    built_in = {kind.__name__ for kind in WRAPPERS.values()}
    wrappers = [name.partition("(")[0] for name in protocol.get("wrappers", ())]
    return fields | {
        "protocol": protocol,
        "floor": floor,
        "floors": {families[0]: floor} if floor is not None and len(families) == 1 else {},
        "explorer": fields.get("explorer") if is_standard else None,
        "split": next((name for name in SPLITS if described.startswith(f"the {name} set")), None),
        "shared_families": tuple(
            family
            for family in families
            if any(f" tasks of {family}: it has too few" in note for note in notes)
        ),
        "own_wrappers": tuple(name for name in wrappers if name not in built_in),
    }


def disagreements(stored: Any, computed: Any, place: str) -> Iterator[str]:
    """The places at which a stored summary is not the computed one, apart from intervals."""
    if isinstance(stored, list) and isinstance(computed, list):
        stored, computed = dict(enumerate(stored)), dict(enumerate(computed))
    if isinstance(stored, dict) and isinstance(computed, dict) and stored.keys() == computed.keys():
        for key in computed:
            if not f"{key}".endswith("_interval"):
                yield from disagreements(stored[key], computed[key], f"{place}.{key}")
    elif isinstance(stored, float) and isinstance(computed, float):
        yield from [] if math.isclose(stored, computed, abs_tol=1e-9) else [place]
    elif stored != computed:
        yield place
