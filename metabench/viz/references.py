"""Reference lines: what a random policy and the scripted expert score."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

from metabench.evaluation.evaluating import evaluate
from metabench.evaluation.floors import floor_of
from metabench.evaluation.result import Scores
from metabench.runtime.policies import RandomPolicy, expert
from metabench.tasks.task_set import TaskSet, runnable
from metabench.viz import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TASKS = 500
_DASHES = {"random": (0, (3, 3)), "expert, told the task": (0, (6, 2, 1, 2))}


def plot_references(tasks: TaskSet, measure: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the scores of a random policy and, if the families have one, of the expert, as lines.

    The success on puzzles also gets their floor.

    Each runs one episode of each task, or of 500 that are spread over a larger set, without
    wrappers, randomization or action repeat.

    Args:
        measure: "success", "final_success" or "mean_return", with the default of `plot_adaptation`.
    """
    measure = plotting.chosen_measure(measure, runnable(tasks).has_success)
    ax = plotting.axes(ax)
    draw_policies(ax, tasks, measure)
    if measure != "mean_return" and (floor := floor_of(tasks, None)) is not None:
        plotting.floor_lines(ax, {floor: None})
    plotting.legend(ax)
    return ax


def draw_policies(ax: Axes, tasks: TaskSet, measure: str) -> None:
    """The lines of the random policy and of the expert."""
    for label, scores in _scores(tasks).items():
        score, dashes = getattr(scores, measure), _DASHES[label]
        ax.axhline(score, label=label, color="0.45", linestyle=dashes, linewidth=1.2, zorder=1)


@functools.lru_cache(maxsize=8)
def _scores(tasks: TaskSet) -> dict[str, Scores]:
    tasks = tasks[:: math.ceil(len(tasks) / MAX_TASKS)]
    policies: dict[str, Any] = {"random": RandomPolicy(tasks)}
    if all(family.has_expert for family in tasks.definitions):
        policies["expert, told the task"] = expert(tasks)
    once: dict[str, Any] = {"adaptation_steps": 0, "episodes": 1}
    return {label: evaluate(policy, tasks, **once).curve[-1] for label, policy in policies.items()}
