"""Paths from users to items: sampled with DGL random walks, or counted exactly."""
