"""Keyed draws, distributions, the family interface and its registry, `Task` and `TaskSet`."""
