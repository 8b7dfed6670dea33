"""Streaming readers for the logs of other libraries: CSV, TSV, JSON Lines and NPZ."""
