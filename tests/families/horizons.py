"""Short episodes for the tests that run every family."""

from metabench.tasks.registry import find_family


def short(name, steps):
    """`steps`, or for a puzzle the shortest horizon that it allows."""
    family = find_family(name)
    return max(steps, family.horizon) if family.horizon_is_minimum else steps
