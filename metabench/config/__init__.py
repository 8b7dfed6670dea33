"""Experiment files, overrides, and the files of Unity ML-Agents."""
