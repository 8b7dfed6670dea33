"""Writing a run's metrics, as JSON Lines and for TensorBoard."""

from __future__ import annotations

import json
import math
from typing import Any

from metabench import extras, files
from metabench.runs.folder import METRICS_FORMAT, RunFolder


class MetricsLog:
    """Continues a run's metrics after `iteration`, and drops the rows of later ones.

    Those are from after the last checkpoint of a run that was killed, and will be measured again.

    Attributes:
        seconds: the training time up to the last row.
    """

    def __init__(self, folder: RunFolder, iteration: int) -> None:
        tensorboard = extras.require("tensorboardX", "learn")
        stored = folder.read_metrics() if folder.metrics.exists() else []
        kept = [row for row in stored if row["iteration"] <= iteration]
        self.seconds: float = kept[-1]["seconds"] if kept else 0.0
        self._path = folder.metrics
        files.write_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))
        # Written afresh, since a killed run may also have lost events from before its checkpoint.
        for events in folder.tensorboard.glob("events.out.tfevents.*"):
            events.unlink()
        self._board = tensorboard.SummaryWriter(str(folder.tensorboard.resolve()), flush_secs=10)
        for row in kept:
            self._plot(row)

    def add(self, metrics: dict[str, float], seconds: float) -> dict[str, Any]:
        """Record an iteration that took `seconds`, and return its row."""
        self.seconds += seconds
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        row = {"format": METRICS_FORMAT, **finite, "seconds": round(self.seconds, 3)}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self._plot(row)
        return row

    def close(self) -> None:
        self._board.close()

    def _plot(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if name not in ("format", "iteration", "steps"):
                self._board.add_scalar(name, value, row["steps"])
