"""The decorator for loops that numba compiles."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options. The function releases the GIL, and does not check bounds.

    The machine code is cached on disk. Where numba can write nowhere, as in a read-only install with no
    home folder, each process compiles it again.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            return numba.njit(nogil=True, **options)(function)

    return decorate
