"""The plot of how often each task was sampled."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from metabench import cards
from metabench.errors import ConfigError
from metabench.rollouts.rollouts import Rollouts
from metabench.tasks.task import Task
from metabench.tasks.task_set import TaskSet
from metabench.viz import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_task_counts(sampled: Any, tasks: TaskSet | None = None, *, ax: Axes | None = None) -> Axes:
    """Show how often each task was sampled, with those outside the set in red after its own.

    Args:
        sampled: `Rollouts`, tasks or task ids, or lists of these. A row of rollouts counts once
            for each task that its environments reported.
        tasks: the set that they should come from, whose order the bars follow. Without it, the most
            frequent task comes first.
    """
    if tasks is not None and not isinstance(tasks, TaskSet):
        raise ConfigError(
            f"tasks must be a TaskSet, such as benchmark.train_tasks, got a {type(tasks).__name__}"
        )
    if not (counts := Counter(_ids(sampled))):
        raise ConfigError("there is nothing to plot: no task was sampled")
    ax = drawing.axes(ax, (6.0, 2.8))
    inside = [] if tasks is None else [counts.pop(task.id, 0) for task in tasks]
    others = sorted(counts.values(), reverse=True)
    if tasks is None:
        _bars(ax, 0, others, "C0", f"{cards.counted(len(others), 'task')} seen")
    else:
        _bars(ax, 0, inside, "C0", f"{np.count_nonzero(inside):,} of the set's {len(tasks):,}")
        _bars(ax, len(inside), others, cards.BAD, f"{len(others):,} outside the set")
    ax.set(xlabel="task", ylabel="times sampled")
    drawing.whole_ticks(ax.xaxis)
    drawing.whole_ticks(ax.yaxis)
    drawing.legend(ax, columns_above=2)
    return ax


def _bars(ax: Axes, first: int, counts: list[int], colour: str, label: str) -> None:
    if counts:  # One outline, because thousands of rectangles take seconds.
        edges = first - 0.5 + np.arange(len(counts) + 1)
        ax.stairs(counts, edges, fill=True, color=colour, label=label)


def _ids(sampled: Any) -> Iterator[int]:
    if isinstance(sampled, Rollouts):
        reported = sampled.env_info["task_id"][..., 0]
        for row in np.atleast_2d(reported):
            yield from set(row.tolist())
    elif isinstance(sampled, Task):
        yield sampled.id
    elif isinstance(sampled, numbers.Integral):
        yield int(sampled)
    elif isinstance(sampled, Iterable) and not isinstance(sampled, str | bytes | Mapping):
        for part in sampled:
            yield from _ids(part)
    else:
        raise ConfigError(f"expected Rollouts, tasks or task ids, but found {sampled!r:.100}")
