"""The folder of a training run: where its files are, and reading and writing its metrics."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Container, Iterator, Mapping
from typing import Any

import pydantic

from metabench._util import files, resources, yaml_files
from metabench.config import reading, schema
from metabench.errors import FormatError

METRICS_FORMAT = 1
PLACEMENT = tuple(
    f"sampler.{name}"
    for name in ("workers", "threads", "backend", "address", "timeout", "max_restarts")
)
"""Where the episodes run, which never changes them."""


class _Row(pydantic.BaseModel):
    iteration: pydantic.NonNegativeInt
    steps: pydantic.NonNegativeInt
    seconds: pydantic.FiniteFloat


class RunFolder:
    """Knows where a run's files are, and reads those that need no learner."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = files.location(path)
        self.config = self.path / "config.yaml"
        self.manifest = self.path / "manifest.json"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoint = self.path / "checkpoint.npz"
        self.training_report = self.path / "training-report.json"
        self.result = self.path / "result.json"

    def check_exists(self) -> None:
        if not self.config.is_file():
            raise FormatError(
                f"{self.path} is not a run, as `metabench train --out` writes it: it has no "
                f"{self.config.name}"
            )

    def read_settings(self) -> dict[str, Any]:
        """The experiment file as plain data, with defaults. Its families need not be registered."""
        self.check_exists()
        settings: dict[str, Any] = yaml_files.read(self.config, reading.KIND).plain(unquote=False)
        files.check_format(settings, f"{self.config}", reading.KIND, schema.FORMAT)
        document = files.validated(schema.Document, settings, f"the {reading.KIND} {self.config}")
        return document.model_dump(exclude_none=True) | {"learner": settings.get("learner", {})}

    def read_metrics(self) -> list[dict[str, Any]]:
        """A row for each iteration, with its `iteration`, `steps`, `seconds` and measurements."""
        lines = files.read_bytes(self.metrics, "metrics file").splitlines(keepends=True)
        rows = []
        for number, line in enumerate(lines, 1):
            where = f"line {number} of {self.metrics}"
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                if not line.endswith((b"\n", b"\r")):
                    break  # The run is writing this line, or was killed in it.
                raise FormatError(f"{where} is not JSON") from None
            files.check_format(row, where, "row of metrics", METRICS_FORMAT)
            files.validated(_Row, row, where)
            rows.append(row)
        return rows


def flatten(
    settings: Mapping[str, Any], without: Container[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """The settings by their dotted names."""
    for key, value in settings.items():
        if (name := f"{prefix}{key}") in without:
            continue
        if isinstance(value, Mapping):
            yield from flatten(value, without, f"{name}.")
        else:
            yield name, value


class MetricsLog:
    """Continues a run's metrics after `iteration`, and drops the rows of later ones.

    Those are from after the last checkpoint of a run that was killed, and will be measured again.

    Every write is synchronous, so that a failed one raises in the training loop.

    Attributes:
        iteration: that of the last row.
        seconds: the training time up to the last row.
    """

    def __init__(self, folder: RunFolder, iteration: int) -> None:
        self._tensorboard = resources.require("tensorboardX", "learn")
        stored = folder.read_metrics() if folder.metrics.exists() else []
        kept = [row for row in stored if row["iteration"] <= iteration]
        self.seconds: float = kept[-1]["seconds"] if kept else 0.0
        self.iteration, self._path = iteration, folder.metrics
        files.write_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))
        # Written afresh, since a killed run may also have lost events from before its checkpoint.
        for events in folder.tensorboard.glob("events.out.tfevents.*"):
            events.unlink()
        folder.tensorboard.mkdir(exist_ok=True)
        self._events = folder.tensorboard.resolve() / f"events.out.tfevents.{time.time():.6f}"
        self._board = self._tensorboard.RecordWriter(f"{self._events}")
        self._write_event(file_version="brain.Event:2")
        for row in kept:
            self._plot(row)

    def add(self, metrics: dict[str, float], seconds: float) -> dict[str, Any]:
        """Record an iteration that took `seconds`, and return its row."""
        self.seconds += seconds
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        row = {"format": METRICS_FORMAT, **finite, "seconds": round(self.seconds, 3)}
        with files.writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self.iteration += 1
        self._plot(row)
        with files.writing(self._events):
            self._board.flush()
        return row

    def close(self) -> None:
        with files.writing(self._events):
            self._board.close()

    def _plot(self, row: dict[str, Any]) -> None:
        tags = (name for name in row if name not in ("format", "iteration", "steps"))
        values = [{"tag": tag, "simple_value": row[tag]} for tag in tags]
        self._write_event(step=row["steps"], summary={"value": values})

    def _write_event(self, **fields: Any) -> None:
        event = self._tensorboard.proto.event_pb2.Event(wall_time=time.time(), **fields)
        with files.writing(self._events):
            self._board.write(event.SerializeToString())
