"""Recommendation quality on public data, beside baselines and peers."""
