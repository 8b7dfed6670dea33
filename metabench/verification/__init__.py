"""The verifier: six rules over one table of steps, and the adapters that fill it."""
