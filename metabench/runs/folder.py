"""The folder of a training run, as `metabench train` writes it."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator, Mapping
from typing import Any

import pydantic

from metabench import files, yaml_files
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
