"""Writing a run's metrics, as JSON lines and as TensorBoard events."""

from __future__ import annotations

import json
import math
import time
from typing import Any

from metabench._util import files, resources
from metabench.runs.folder import METRICS_FORMAT, RunFolder


class MetricsLog:
    """Continues a run's metrics after `iteration`, and drops the rows of later ones.

    Those are from after the last checkpoint of a run that was killed, and will be measured again.

    Every write is synchronous, so that a failed one raises in the training loop.

    Attributes:
        iteration: that of the last row.
        seconds: the training time up to the last row.
        last_row: empty until there is one.
    """

    def __init__(self, folder: RunFolder, iteration: int) -> None:
        self._tensorboard = resources.require("tensorboardX", "learn")
        stored = folder.read_metrics() if folder.metrics.exists() else []
        kept = [row for row in stored if row["iteration"] <= iteration]
        self.last_row: dict[str, Any] = kept[-1] if kept else {}
        self.seconds: float = self.last_row.get("seconds", 0.0)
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
        self.iteration, self.last_row = self.iteration + 1, row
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
