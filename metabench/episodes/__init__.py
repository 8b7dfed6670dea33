"""The episode loop over a batch of slots, written once for environments, samplers and workers."""
