"""A floating gripper over a table, and the families that it acts in."""

from metabench.families.tabletop import manipulation, mechanisms

__all__ = ["manipulation", "mechanisms"]
