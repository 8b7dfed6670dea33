"""Sampled data, and the verifier that checks it against the rules of a task set."""
