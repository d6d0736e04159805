"""Randomness derives from (seed, epoch, step, purpose), so a resume needs no generator state."""

import hashlib

import torch


def derive_seed(*key: int | str) -> int:
    """A seed that depends only on the key, in every process and on every machine."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4]) >> 1  # DGL takes 31 bits


def generator(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    """A generator on this device, seeded from the key."""
    return torch.Generator(device).manual_seed(derive_seed(*key))
