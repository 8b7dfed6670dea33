"""Families in which the hand reaches, or moves free objects and tools."""
