"""Find ids among millions, without a Python object for each."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

PIECE = 1 << 18  # ids
_BITS = 31  # for a place, and for a hash


class IdIndex:
    """A sorted array with each id's hash and place in 8 bytes. A dictionary takes about 130."""

    def __init__(self, ids: pa.Array) -> None:
        self._ids, self._keys = ids, np.arange(len(ids), dtype=np.int64)
        for start in range(0, len(ids), PIECE):
            texts = ids[start : start + PIECE].cast(pa.large_binary())
            self._keys[start : start + PIECE] |= _first_keys(texts.to_numpy(zero_copy_only=False))
        self._keys.sort()

    def places(self, texts: Sequence[str]) -> np.ndarray:
        """The place of each text among the ids, or -1."""
        keys = _first_keys(text.encode(errors="replace") for text in texts)
        starts, stops = self._keys.searchsorted([keys, keys + (1 << _BITS)])
        found = np.full(len(texts), -1, np.int64)
        # Ids can share a hash, so each candidate is compared with the text.
        for step in range((stops - starts).max(initial=0)):
            asked = np.flatnonzero(starts + step < stops)
            places = self._keys[starts[asked] + step] % (1 << _BITS)
            candidates = zip(asked.tolist(), self._ids.take(places).to_pylist(), strict=True)
            is_same = [texts[at] == text for at, text in candidates]
            found[asked[is_same]] = places[is_same]
        return found


def _first_keys(texts: Iterable[bytes]) -> np.ndarray:
    """Each text's key at place 0. Unlike Python's own hash, a CRC is the same in every process."""
    return np.fromiter(map(zlib.crc32, texts), np.int64) % (1 << _BITS) << _BITS
