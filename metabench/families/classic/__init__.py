"""The small tasks of the meta-RL literature, in pure NumPy."""

from metabench.families.classic import bandit, gridworld, mdp, point

__all__ = ["bandit", "gridworld", "mdp", "point"]
