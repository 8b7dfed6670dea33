"""What a sampler's state and a checkpoint's header must hold. Reports read them too, without JAX."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt
from typing_extensions import TypedDict

from metabench._util import files
from metabench._util.arrays import Array
from metabench.errors import FormatError

FORMAT = 2
"""A checkpoint's."""
ENTRY = "header"
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Stream(TypedDict, total=False):
    given: list[Count]
    first: list[list[Count]]
    uses: list[Count]  # Format 1 has this in their place.


class LessonProgress(TypedDict):
    lesson: Count
    episodes: Count
    recent: list[FiniteFloat]
    smoothed: FiniteFloat | None


class SamplerState(TypedDict):
    tasks: str
    settings: dict[str, Any]
    seed: NonNegativeInt
    collects: Count
    steps: Count
    stream: Stream
    wrappers: list[dict[str, Any]]
    lessons: dict[str, LessonProgress]
    verifier: dict[str, Any]


class Header(BaseModel):
    learner: str
    iteration: NonNegativeInt
    sampler: dict[str, Any]
    options: dict[str, Any] = {}  # Format 1 has none.

    @classmethod
    def parse(cls, arrays: Mapping[str, Array], path: files.PathLike) -> Header:
        """The header among the arrays of the checkpoint at `path`."""
        if ENTRY not in arrays:
            raise FormatError(f"{path} is not a checkpoint: it has no header")
        document = files.parse_document(arrays[ENTRY].tobytes(), path, "checkpoint", FORMAT)
        return files.validated(cls, document, f"the checkpoint {path}")
