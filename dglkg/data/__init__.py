"""Readers, ids, splits and the demo catalogue. Nothing here imports torch or DGL."""
