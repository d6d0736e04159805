"""Fit glibc's allocator to large tensors."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # glibc's numbers for mallopt


def map_large_tensors() -> None:
    """glibc puts blocks of up to 32 MB on its heap, which a large graph's steps fragment by a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(TRIM_THRESHOLD, 32 * 2**20)
        libc.mallopt(MMAP_THRESHOLD, 3 * 2**20)
