"""Gymnasium's robots, simulated in batches."""
