"""`Rollouts` and their files."""
