"""The form of a stored sampler state. The verifier and the wrappers check their own entries."""

from typing import Annotated, Any

from pydantic import Field, FiniteFloat, NonNegativeInt
from typing_extensions import TypedDict

Count = Annotated[int, Field(ge=0, lt=2**63)]


class Stream(TypedDict):
    rounds: Count
    uses: list[Count]


class Standing(TypedDict):
    lesson: Count
    episodes: Count
    recent: list[FiniteFloat]
    smoothed: FiniteFloat | None


class State(TypedDict):
    tasks: str
    settings: dict[str, Any]
    seed: NonNegativeInt
    collects: Count
    steps: Count
    stream: Stream
    wrappers: list[dict[str, Any]]
    lessons: dict[str, Standing]
    verifier: dict[str, Any]
