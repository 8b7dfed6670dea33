"""Gymnasium environments over the episode loop."""
