"""95% confidence intervals for scores `(seeds, tasks)`, stratified by each task's family.

Seeds, and the tasks within each family, are random samples. The families are fixed. On a space that
is scored whole the same holds one level down: its tasks take the place of the families, and their
trials that of the tasks. Where tasks were drawn in clusters, such as the lockboxes of one structure,
the clusters are the sample.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from metabench._util.arrays import Floats, Ints

Interval: TypeAlias = tuple[float, float]

TAIL = 0.025
_NO_MARGIN = 1e-9


def mean(
    scores: Floats, families: Ints, is_rate: bool, clusters: Ints | None = None
) -> tuple[float, Interval]:
    """The mean and its interval. Rates lie between 0 and 1; `families` are numbered from 0.

    Args:
        clusters: for one family, each score's cluster, likewise numbered.
    """
    centre, (scores, families) = float(scores.mean()), _as_samples(scores, families, clusters)
    margin = _margin(scores, families)
    if not is_rate:
        return centre, (centre - margin, centre + margin)

    # So large a share of tasks can behave unlike all that were drawn, which no variance shows.
    tasks = scores.shape[1]
    unseen = 1 - TAIL ** (1 / tasks)
    margin = max(margin, min(unseen, _margin(scores, np.zeros_like(families))))
    low, high = _rate_interval(np.array(centre), np.array(margin), tasks)
    return centre, (min(float(low), 1 - unseen), max(float(high), unseen))


def interquartile_mean(
    scores: Floats, families: Ints, is_rate: bool, clusters: Ints | None = None
) -> tuple[float, Interval]:
    """The mean of the middle half of all scores, and its interval."""
    cut = scores.size // 4
    middle = np.sort(scores, axis=None)[cut : scores.size - cut]
    centre = float(middle.mean())
    if is_rate:
        # Ties can leave the middle half without variance. So integrate, over each level x, the
        # interval of the share of scores that reach x, of which the middle half sees 25 to 75%.
        levels = np.union1d(scores, [0, 1])
        shares = [mean(1.0 * (scores >= x), families, is_rate, clusters)[1] for x in levels[1:]]
        low, high = np.diff(levels) @ np.clip(2 * np.array(shares) - 0.5, 0, 1)
        return centre, (min(float(low), centre), max(float(high), centre))
    winsorized = scores.clip(middle[0], middle[-1])  # Tukey and McLaughlin's standard error.
    margin = _margin(*_as_samples(winsorized, families, clusters)) * scores.size / len(middle)
    return centre, (centre - margin, centre + margin)


def t_interval(curves: Floats, is_rate: bool = False) -> Floats:
    """The t-interval `(2, points)` of the mean of two or more `curves` `(seeds, points)`."""
    seeds, centre = len(curves), curves.mean(axis=0)
    margin = _t(seeds - 1) * curves.std(axis=0, ddof=1) / np.sqrt(seeds)
    if is_rate:
        return _rate_interval(centre, margin, flips_if_equal=1e12)
    return np.array([centre - margin, centre + margin])


def _as_samples(scores: Floats, families: Ints, clusters: Ints | None) -> tuple[Floats, Ints]:
    """A column for each cluster, with the same means and the variance of a ratio estimate."""
    if clusters is None:
        return scores, families
    count, means = int(clusters.max()) + 1, scores.mean(axis=1, keepdims=True)
    sums = [np.bincount(*each, count) for each in zip(clusters, scores - means, strict=True)]
    return means + np.array(sums) * count / scores.shape[1], np.zeros(count, np.int64)


def _rate_interval(rate: Floats, margin: Floats, flips_if_equal: float) -> Floats:
    """Jeffreys' interval `(2, ...)`, for as many coin flips as would have this margin."""
    from scipy.special import betaincinv, ndtri

    flips = rate * (1 - rate) * (ndtri(TAIL) / margin.clip(_NO_MARGIN)) ** 2
    flips = np.where(margin > _NO_MARGIN, flips, flips_if_equal)
    low, high = (
        betaincinv(rate * flips + 0.5, (1 - rate) * flips + 0.5, q) for q in (TAIL, 1 - TAIL)
    )
    return np.array([np.minimum(low, rate), np.maximum(high, rate)])


def _t(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - TAIL))


def _margin(scores: Floats, families: Ints) -> float:
    """Half the width of a t-interval of the mean, in a model with seed and task effects.

    The variances over seeds and over tasks each get the t of their own degrees of freedom. Pooled
    degrees of freedom cover too little when three seeds happen to agree.
    """
    seeds, tasks = scores.shape
    if tasks == 1:
        return float(np.ptp(t_interval(scores)) / 2) if seeds > 1 else np.inf
    if np.bincount(families).min() < 2:  # One task shows no variance within its family.
        families = np.zeros_like(families)
    sizes = np.bincount(families)
    family_means = np.array([np.bincount(families, row) / sizes for row in scores])
    within = (scores - family_means[:, families]) * np.sqrt(sizes / (sizes - 1))[families]
    task_variance = np.mean(within.mean(axis=0) ** 2) / tasks
    task_t = _t(tasks - len(sizes))
    squared = task_t**2 * task_variance
    if seeds > 1:
        seed_variance = scores.mean(axis=1).var(ddof=1) / seeds
        # Both variances include the residual's, so each gives up half of it.
        half = within.var(axis=0, ddof=1).mean() / scores.size / 2
        squared += max(_t(seeds - 1) ** 2 * (seed_variance - half) - task_t**2 * half, 0)
    return float(np.sqrt(squared))
