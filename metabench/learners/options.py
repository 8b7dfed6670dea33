"""What the learners' options have in common: their types, and how mistakes are reported."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field

from metabench import arguments
from metabench.config.schema import Natural, Positive
from metabench.errors import ConfigError

__all__ = ["Natural", "Options", "Positive", "Rate", "Share", "Weight", "Widths"]

Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Widths = Annotated[
    tuple[Positive, ...], BeforeValidator(lambda v: tuple(v) if isinstance(v, list) else v)
]


class Options(pydantic.BaseModel):
    """A learner's settings. They can be hashed, so compiled functions take them as constants."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True)

    total_steps: Positive = 10_000_000
    """Training ends with the iteration that reaches this many environment steps."""
    discount: Share = 0.99

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """The options, or one `ConfigError` that lists every fault."""
        plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
        try:
            return cls.model_validate(plain)
        except pydantic.ValidationError as failure:
            raise ConfigError("\n".join(map(cls._explained, failure.errors()))) from None

    @classmethod
    def _explained(cls, fault: Any) -> str:
        name, learner = fault["loc"][0], cls.__name__.removesuffix("Options")
        if fault["type"] == "extra_forbidden":
            return (
                f"{learner} has no option {name!r}.{arguments.did_you_mean(name, cls.model_fields)} "
                f"Its options are: {', '.join(cls.model_fields)}."
            )
        wanted = fault["msg"].replace("Input should", "must").replace("valid tuple", "list")
        return f"{learner}'s option {name} {wanted}, got {fault['input']!r}"
