"""Training runs: their folders, checkpoints and loop."""
