"""Held-out events, baselines and metrics: how any lists are scored.

It builds nothing and needs no Spark. The gate, the ranker and the benchmarks call it, and so does
`backtest/`, which is the command `twotower evaluate`.
"""
