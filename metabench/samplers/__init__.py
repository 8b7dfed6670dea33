"""The Sampler: meta-batches, policies and saved state."""
