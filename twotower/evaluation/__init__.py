"""Held-out events, baselines and metrics: for the gate, the ranker, the report and benchmarks."""
