"""The locomotion tasks of the MAML, PEARL and VariBAD papers, on Gymnasium's robots."""

from metabench.families.locomotion import bodies, goals

__all__ = ["bodies", "goals"]
