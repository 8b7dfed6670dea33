"""Families that run other packages' environments: Meta-World's, and any Gymnasium environment."""
