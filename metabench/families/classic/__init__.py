"""The small tasks of the meta-RL literature, in pure NumPy."""

from metabench.families.classic import mdp, point

__all__ = ["mdp", "point"]
