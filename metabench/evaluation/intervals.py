"""95% confidence intervals for scores `(seeds, tasks)`, stratified by each task's family.

Seeds, and the tasks within each family, are random samples. The families are fixed.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from scipy import special

from metabench.arrays import Floats, Ints

Interval: TypeAlias = tuple[float, float]

TAIL = 0.025


def mean(scores: Floats, families: Ints, is_rate: bool) -> tuple[float, Interval]:
    """The mean and its interval. Rates lie between 0 and 1; `families` are numbered from 0."""
    centre, margin = float(scores.mean()), _margin(scores, families)
    if not is_rate:
        return centre, (centre - margin, centre + margin)

    # So large a share of tasks can behave unlike all that were drawn, which no variance shows.
    tasks = scores.shape[1]
    unseen = 1 - TAIL ** (1 / tasks)
    margin = max(margin, min(unseen, _margin(scores, np.zeros_like(families))))
    # Jeffreys' interval, for the number of coin flips that has this margin (Korn and Graubard).
    flips = centre * (1 - centre) * (special.ndtri(TAIL) / margin) ** 2 if margin > 1e-9 else tasks
    ends = special.betaincinv(centre * flips + 0.5, (1 - centre) * flips + 0.5, [TAIL, 1 - TAIL])
    return centre, (float(min(ends[0], centre, 1 - unseen)), float(max(ends[1], centre, unseen)))


def interquartile_mean(scores: Floats, families: Ints, is_rate: bool) -> tuple[float, Interval]:
    """The mean of the middle half of all scores, and its interval."""
    cut = scores.size // 4
    middle = np.sort(scores, axis=None)[cut : scores.size - cut]
    centre = float(middle.mean())
    if is_rate:
        # Ties can leave the middle half without variance. So integrate, over each level x, the
        # interval of the share of scores that reach x, of which the middle half sees 25 to 75%.
        levels = np.union1d(scores, [0, 1])
        shares = [mean(1.0 * (scores >= x), families, is_rate)[1] for x in levels[1:]]
        low, high = np.diff(levels) @ np.clip(2 * np.array(shares) - 0.5, 0, 1)
        return centre, (min(float(low), centre), max(float(high), centre))
    winsorized = scores.clip(middle[0], middle[-1])  # Tukey and McLaughlin's standard error.
    margin = _margin(winsorized, families) * scores.size / len(middle)
    return centre, (centre - margin, centre + margin)


def student_band(curves: Floats) -> Floats:
    """The t-interval `(2, points)` of the mean of two or more `curves` `(seeds, points)`."""
    seeds = len(curves)
    margin = special.stdtrit(seeds - 1, 1 - TAIL) * curves.std(axis=0, ddof=1) / np.sqrt(seeds)
    return np.asarray(curves.mean(axis=0) + np.outer([-1, 1], margin))


def _margin(scores: Floats, families: Ints) -> float:
    """Half the width of a t-interval of the mean, in a model with seed and task effects.

    The variances over seeds and over tasks each get the t of their own degrees of freedom. Pooled
    degrees of freedom cover too little when three seeds happen to agree.
    """
    seeds, tasks = scores.shape
    if tasks == 1:
        return float(np.ptp(student_band(scores)) / 2) if seeds > 1 else np.inf
    if np.bincount(families).min() < 2:  # One task shows no variance within its family.
        families = np.zeros_like(families)
    sizes = np.bincount(families)
    family_means = np.array([np.bincount(families, row) / sizes for row in scores])
    within = (scores - family_means[:, families]) * np.sqrt(sizes / (sizes - 1))[families]
    task_variance = np.mean(within.mean(axis=0) ** 2) / tasks
    task_t, seed_t = special.stdtrit([tasks - len(sizes), max(seeds - 1, 1)], 1 - TAIL)
    squared = task_t**2 * task_variance
    if seeds > 1:
        seed_variance = scores.mean(axis=1).var(ddof=1) / seeds
        # Both variances include the residual's, so each gives up half of it.
        half = within.var(axis=0, ddof=1).mean() / scores.size / 2
        squared += max(seed_t**2 * (seed_variance - half) - task_t**2 * half, 0)
    return float(np.sqrt(squared))
