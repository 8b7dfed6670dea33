"""The locomotion tasks of the MAML, PEARL and VariBAD papers, on Gymnasium's robots."""

from metabench.families.locomotion import variations

__all__ = ["variations"]
