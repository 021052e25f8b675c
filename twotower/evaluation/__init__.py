"""Held-out events, baselines and metrics: for `evaluate`, the gate, the ranker and benchmarks."""
