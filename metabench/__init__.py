"""Fixed task sets, fast simulators that obey them, and proof that an experiment kept the rules."""
