"""Metapath patterns, written as relations in turn with `~` for an inverse: `interact>Genre>~Genre`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dglkg.errors import DglkgError


def hop_names(relations: Sequence[str]) -> list[str]:
    return [mark + name for name in relations for mark in ("", "~")]


def parse_patterns(patterns: Sequence[str], relations: Sequence[str], max_hops: int) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(hop_names(relations))}
    parsed = np.full((len(patterns), max_hops), -1, np.int32)
    for row, pattern in zip(parsed, patterns, strict=True):
        hops = [hop.strip() for hop in pattern.split(">")]
        if unknown := [hop for hop in hops if hop not in numbers]:
            known = ", ".join(relations[:20])
            raise DglkgError(
                f"pattern {pattern!r}: there is no relation {unknown[0]!r}; the data has {known}"
            )
        if not 2 <= len(hops) <= max_hops:
            raise DglkgError(f"pattern {pattern!r} has {len(hops)} hops; give 2 to --max-hops ({max_hops})")
        row[: len(hops)] = [numbers[hop] for hop in hops]
    return parsed


def count_patterns(hop_relations: np.ndarray) -> Counter[tuple[int, ...]]:
    keys = np.zeros(len(hop_relations), np.int64)
    for column in hop_relations.T:
        keys = pd.factorize(keys * 2**16 + column + 1)[0]
    example = np.empty(keys.max(initial=-1) + 1, np.int64)
    example[keys] = np.arange(len(keys))
    patterns = (tuple(hop for hop in row if hop >= 0) for row in hop_relations[example].tolist())
    return Counter(dict(zip(patterns, np.bincount(keys).tolist(), strict=True)))
