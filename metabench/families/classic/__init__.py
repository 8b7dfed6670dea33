"""The small tasks of the meta-RL literature, in pure NumPy."""
