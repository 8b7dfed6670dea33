"""The small tasks of the meta-RL literature, in pure NumPy."""

from metabench.families.classic import bandit, point

__all__ = ["bandit", "point"]
