"""Data sets: trials on disk, to write, collect and train on."""
