"""Randomness derives from (seed, epoch, step, purpose), so a resume needs no generator state."""

import hashlib

import torch


def derive_seed(*key: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4]) >> 1  # DGL takes 31 bits


def generator(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(*key))
