"""Experiments that train many runs: `compare` and `tune`."""
