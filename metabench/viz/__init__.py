"""Plots and videos. They need the extra `viz`, which is imported on first use.

Every plot draws on `ax`, or on new Matplotlib axes if that is None, and returns them.
"""

from metabench.viz import cards as cards
from metabench.viz.filming import video
from metabench.viz.learning import plot_learning
from metabench.viz.references import plot_references
from metabench.viz.scores import plot_adaptation, plot_families
from metabench.viz.tasks import plot_goals, plot_paths, plot_task_counts
from metabench.viz.train_sizes import plot_train_sizes

__all__ = [
    "plot_adaptation",
    "plot_families",
    "plot_goals",
    "plot_learning",
    "plot_paths",
    "plot_references",
    "plot_task_counts",
    "plot_train_sizes",
    "video",
]
