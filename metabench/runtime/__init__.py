"""The episode loop over a batch of slots, here or on workers, and the `Rollouts` that it records."""
