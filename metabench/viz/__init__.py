"""Plots, videos and tables. They need the extra `viz`."""
