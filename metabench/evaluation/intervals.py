"""Intervals. Resamples are keyed draws, so the same scores always give the same interval."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from metabench.arrays import Floats
from metabench.draws.keyed import Draws, derive, key_of

Interval: TypeAlias = tuple[float, float]

RESAMPLES = 2000
LEVEL = 0.95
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
    low, high = np.quantile(np.concatenate(values), [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)


def student_band(curves: Floats) -> Floats:
    """Student's 95% interval `(2, points)` of the mean of two or more `curves` `(runs, points)`.

    A bootstrap of three runs would give only their range, which covers the mean in 75% of cases.
    """
    runs = len(curves)
    # With t = √(runs − 1) tan θ, the density of θ is proportional to cos(θ) ^ (runs − 2).
    angles = np.linspace(0, np.pi / 2, 100_001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (runs - 2))
    t = np.sqrt(runs - 1) * np.tan(np.interp(LEVEL * mass[-1], mass, angles[1:]))
    centre, reach = curves.mean(axis=0), t * curves.std(axis=0, ddof=1) / np.sqrt(runs)
    return np.array([centre - reach, centre + reach])
