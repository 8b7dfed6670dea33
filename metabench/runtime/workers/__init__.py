"""Slots on processes and Ray actors, which are replaced when they fail."""
