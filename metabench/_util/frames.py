"""Tables for pandas, which is imported when the first is made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from metabench._util.arrays import Array
from metabench._util.resources import require

if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped, unused-ignore]

DataFrame: TypeAlias = "pandas.DataFrame"


def frame(data: Any) -> DataFrame:
    """A DataFrame of a dict of columns, or of a list of rows."""
    return require("pandas", "viz").DataFrame(data)


def spread(name: str, values: Array) -> dict[str, Array]:
    """Columns for `values` `(rows, ...)`: `name` for single numbers, else `name_0`, `name_1`, ..."""
    if values.ndim == 1:
        return {name: values}
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    return {f"{name}_{number}": column for number, column in enumerate(flat.T)}
