"""What a result's file must hold."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt, model_validator

from metabench.tasks.task_set import FINGERPRINT_DIGITS

Fingerprint = Annotated[str, Field(pattern=f"^[0-9a-f]{{{FINGERPRINT_DIGITS}}}$")]
Rates = list[list[Annotated[float, Field(ge=0, le=1)]]]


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
    restore_memory: bool = False
    action_repeat: PositiveInt = 1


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
    floor: Annotated[float, Field(ge=0, le=1)] | None = None
    explorer: list[Annotated[float, Field(ge=0, le=1)]] | None = None
    control_measured: _Measured | None = None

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
        if len(self.explorer or ()) != (0 if self.floor is None else points):
            raise ValueError(f"a floor and the explorer's {points} scores come together")
        return self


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
