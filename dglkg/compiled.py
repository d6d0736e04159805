"""The decorator for loops that numba compiles."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

# As `fastmath`, these let sums be vectorised. Full fastmath would also assume that nothing is infinite.
VECTORISED = {"reassoc", "contract"}


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with these options. The function releases the GIL, and does not check bounds.

    The machine code is cached on disk. Where numba can write nowhere, as in a read-only install with no
    home folder, each process compiles it again.

    numba checks only the function's own file for changes, though it also compiles in the functions and
    constants of others. It names its files after the function, so we add the package's checksum to that name.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_package_checksum()}"
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:
            return numba.njit(nogil=True, **options)(function)

    return decorate


@cache
def _package_checksum() -> str:
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("[!.]*.py")))
    return hashlib.sha256(code).hexdigest()[:12]
