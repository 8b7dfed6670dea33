"""Tasks and task sets: plain, immutable data."""
