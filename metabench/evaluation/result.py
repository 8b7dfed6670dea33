"""What an evaluation found, and its file."""

from __future__ import annotations

import dataclasses
import functools
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metabench import files
from metabench.arrays import Floats
from metabench.errors import FormatError
from metabench.evaluation.intervals import Interval, bootstrap

FORMAT = 1
MEASURES = ("success", "final_success", "mean_return")
_KIND = "result"


class Measured(NamedTuple):
    """Each task's means over its episodes, `(adaptation_steps + 1, tasks)`.

    The first two are None if a family has no notion of success.
    """

    success: Floats | None
    final_success: Floats | None
    mean_return: Floats


@dataclass(frozen=True)
class Scores:
    """Means over tasks, with 95% bootstrap intervals over tasks.

    Attributes:
        success: the share of episodes that were solved at any step; None if that is not defined.
        final_success: the share that were solved at their last step.
    """

    success: float | None
    success_interval: Interval | None
    final_success: float | None
    final_success_interval: Interval | None
    mean_return: float
    mean_return_interval: Interval

    def __str__(self) -> str:
        parts = []
        for name in MEASURES:
            value, form = getattr(self, name), ".4g" if name == "mean_return" else ".1%"
            if value is None:
                parts.append(f"{name} not defined")
            else:
                low, high = getattr(self, f"{name}_interval")
                parts.append(f"{name} {value:{form}} [{low:{form}}, {high:{form}}]")
        return ", ".join(parts)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The scores after the last adaptation step, with their parts and their provenance.

    Attributes:
        fingerprint: the evaluated task set's.
        benchmark_fingerprint: that of the benchmark which the set came from, if it did.
        protocol: the settings on which the scores depend.
        report: the verifier's, as `Report.to_dict` gives it.
    """

    task_ids: tuple[int, ...]
    families: tuple[str, ...]
    measured: Measured
    fingerprint: str
    benchmark_fingerprint: str | None
    protocol: dict[str, Any]
    seed: int
    versions: dict[str, str]
    report: dict[str, Any]

    @functools.cached_property
    def curve(self) -> list[Scores]:
        """The scores after 0, 1, ... adaptation steps."""
        return [self._scores(step, slice(None)) for step in range(len(self.measured.mean_return))]

    @functools.cached_property
    def by_family(self) -> dict[str, Scores]:
        """The final scores of each family."""
        names = np.array(self.families)
        return {name: self._scores(-1, names == name) for name in dict.fromkeys(self.families)}

    @property
    def by_task(self) -> dict[int, dict[str, Any]]:
        """For each task id, its `family` and its final `success`, `final_success` and `mean_return`."""
        columns = self.measured._asdict().items()
        return {
            task: {"family": family}
            | {name: None if values is None else float(values[-1, at]) for name, values in columns}
            for at, (task, family) in enumerate(zip(self.task_ids, self.families, strict=True))
        }

    @property
    def success(self) -> float | None:
        """At any step. A blind sweep can earn this, so claims rest on `final_success`."""
        return self.curve[-1].success

    @property
    def success_interval(self) -> Interval | None:
        return self.curve[-1].success_interval

    @property
    def final_success(self) -> float | None:
        """At the last step."""
        return self.curve[-1].final_success

    @property
    def final_success_interval(self) -> Interval | None:
        return self.curve[-1].final_success_interval

    @property
    def mean_return(self) -> float:
        """Never normalised."""
        return self.curve[-1].mean_return

    @property
    def mean_return_interval(self) -> Interval:
        return self.curve[-1].mean_return_interval

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data for JSON."""
        measured = self.measured._asdict().items()
        return {
            "format": FORMAT,
            **dataclasses.asdict(self.curve[-1]),
            "curve": [dataclasses.asdict(scores) for scores in self.curve],
            "by_family": {name: dataclasses.asdict(each) for name, each in self.by_family.items()},
            "by_task": {str(task): scores for task, scores in self.by_task.items()},
            **{field.name: getattr(self, field.name) for field in dataclasses.fields(self)},
            "measured": {name: None if rows is None else rows.tolist() for name, rows in measured},
        }

    def save(self, path: files.PathLike) -> None:
        """Write `to_dict()` as JSON, atomically."""
        files.write_text(path, json.dumps(self.to_dict(), indent=2) + "\n")

    @classmethod
    def load(cls, path: files.PathLike) -> Result:
        """Read a file that `save` wrote. Summaries are computed again from each task's scores."""
        document = files.read_document(path, _KIND, FORMAT)
        try:
            fields = {field.name: document[field.name] for field in dataclasses.fields(cls)}
            fields["task_ids"] = tuple(map(int, fields["task_ids"]))
            fields["families"] = tuple(map(str, fields["families"]))
            shape = (fields["protocol"]["adaptation_steps"] + 1, len(fields["task_ids"]))
            stored = [fields["measured"][name] for name in MEASURES]
            arrays = [None if rows is None else np.array(rows, float) for rows in stored]
        except (KeyError, TypeError, ValueError) as error:
            raise FormatError(f"the {_KIND} {path} is damaged ({error!r})") from None
        success, final_success, mean_return = arrays
        fitting = all(a is None or (a.shape == shape and np.isfinite(a).all()) for a in arrays)
        if mean_return is None or not fitting or len(fields["families"]) != shape[1]:
            raise FormatError(f"the {_KIND} {path} is damaged: its scores do not fit its tasks")
        return cls(**{**fields, "measured": Measured(success, final_success, mean_return)})

    def __repr__(self) -> str:
        return f"<Result on {len(self.task_ids)} tasks ({self.fingerprint}): {self.curve[-1]}>"

    def _scores(self, step: int, tasks: Any) -> Scores:
        fields: dict[str, Any] = {}
        for name, values in self.measured._asdict().items():
            chosen = None if values is None else values[step, tasks]
            fields[name] = None if chosen is None else float(chosen.mean())
            fields[f"{name}_interval"] = None if chosen is None else bootstrap(chosen[None])
        return Scores(**fields)
