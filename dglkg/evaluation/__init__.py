"""Ranks of held-out items, metrics, protocols and baselines."""
