"""Random numbers that are pure functions of a key, and the distributions built on them."""
