"""The JSON header of a learner's checkpoint. Reports read it too, and they do without JAX."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pydantic

from metabench._util import files
from metabench._util.arrays import Array
from metabench.errors import FormatError

FORMAT = 2
ENTRY = "header"


class Header(pydantic.BaseModel):
    learner: str
    iteration: pydantic.NonNegativeInt
    sampler: dict[str, Any]
    options: dict[str, Any] = {}  # Format 1 has none.

    @classmethod
    def parse(cls, arrays: Mapping[str, Array], path: files.PathLike) -> Header:
        """The header among the arrays of the checkpoint at `path`."""
        if ENTRY not in arrays:
            raise FormatError(f"{path} is not a checkpoint: it has no header")
        document = files.parse_document(arrays[ENTRY].tobytes(), path, "checkpoint", FORMAT)
        return files.validated(cls, document, f"the checkpoint {path}")
