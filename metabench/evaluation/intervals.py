"""Bootstrap intervals. They are keyed draws, so the same scores always give the same interval."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from metabench.arrays import Floats
from metabench.draws.keyed import Draws, derive, key_of

Interval: TypeAlias = tuple[float, float]

RESAMPLES = 2000
LEVEL = 0.95
_TAILS = ((1 - LEVEL) / 2, (1 + LEVEL) / 2)
_NUMBERS_AT_ONCE = 2_000_000


def mean(samples: Floats) -> Floats:
    """The mean along the last axis."""
    return np.asarray(samples.mean(axis=-1))


def interquartile_mean(samples: Floats) -> Floats:
    """The mean of the middle half along the last axis."""
    cut = samples.shape[-1] // 4
    return mean(np.sort(samples, axis=-1)[..., cut : samples.shape[-1] - cut])


def bootstrap(scores: Floats, statistic: Callable[[Floats], Floats] = mean) -> Interval:
    """The 95% percentile interval of a statistic of `scores` `(runs, tasks)`.

    Runs and tasks are both resampled, since each is a draw from what a claim is about.
    """
    runs, tasks = scores.shape
    keys = derive(key_of("bootstrap"), np.arange(RESAMPLES))
    values = []
    for part in np.array_split(keys, 1 + RESAMPLES * scores.size // _NUMBERS_AT_ONCE):
        if len(draws := Draws(part)):
            rows = draws.integers("runs", runs, (runs, 1))
            columns = draws.integers("tasks", tasks, (1, tasks))
            values.append(statistic(scores[rows, columns].reshape(len(draws), -1)))
    low, high = np.quantile(np.concatenate(values), _TAILS)
    return float(low), float(high)


def bootstrap_band(curves: Floats) -> Floats:
    """The 95% percentile interval `(2, points)` of the mean of `curves` `(runs, points)`."""
    runs = len(curves)
    keys = derive(key_of("bootstrap"), np.arange(RESAMPLES))
    rows = Draws(keys).integers("runs", runs, (runs,))
    weights = (rows[..., None] == np.arange(runs)).mean(axis=1)
    parts = np.array_split(curves, 1 + RESAMPLES * curves.shape[1] // _NUMBERS_AT_ONCE, axis=1)
    return np.hstack([np.quantile(weights @ part, _TAILS, axis=0) for part in parts])
