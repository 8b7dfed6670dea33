"""Measuring families."""
