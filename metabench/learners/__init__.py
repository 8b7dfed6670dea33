"""Reference learners, one in each file. They need the extra `learn`."""
