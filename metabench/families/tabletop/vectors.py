"""Lengths and distances, added up in one order so that they round alike whatever the batch's size."""

from __future__ import annotations

import numpy as np

from metabench.arrays import Floats


def length(vectors: Floats) -> Floats:
    """The lengths `(n,)` of vectors `(n, 2)` or `(n, 3)`."""
    squares = (vectors * vectors).T
    total: Floats = squares[0] + squares[1]
    if len(squares) == 3:
        total = total + squares[2]
    return np.sqrt(total)


def distance(a: Floats, b: Floats) -> Floats:
    return length(a - b)
