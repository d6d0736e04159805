"""Protocols, ranks of held-out items, and metrics."""
