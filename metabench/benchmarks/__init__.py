"""Benchmarks: the standard suites, manifests, and the Gymnasium ids."""
