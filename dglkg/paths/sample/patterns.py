"""Metapath patterns, written as relations in turn with `~` for an inverse: `interact>Genre>~Genre`."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dglkg.errors import DglkgError, option

RELATIONS_LISTED = 20  # in the message for an unknown relation


def hop_names(relations: Sequence[str]) -> list[str]:
    """The name of each directed relation, in the order of their numbers."""
    return [mark + name for name in relations for mark in ("", "~")]


def parse_patterns(patterns: Sequence[str], relations: Sequence[str], max_hops: int) -> np.ndarray:
    """A row of directed relations for each pattern, padded with -1: int32 [patterns, max_hops]."""
    numbers = {name: number for number, name in enumerate(hop_names(relations))}
    parsed = np.full((len(patterns), max_hops), -1, np.int32)
    for row, pattern in zip(parsed, patterns, strict=True):
        hops = _split(pattern, numbers)
        if unknown := [hop for hop in hops if hop not in numbers]:
            known = ", ".join(relations[:RELATIONS_LISTED])
            raise DglkgError(
                f"pattern {pattern!r}: there is no relation {unknown[0]!r}; the data has {known}"
            )
        if not 2 <= len(hops) <= max_hops:
            limit = f"{option('max_hops')} ({max_hops})"
            raise DglkgError(f"pattern {pattern!r} has {len(hops)} hops; give 2 to {limit}")
        row[: len(hops)] = [numbers[hop] for hop in hops]
    return parsed


def _split(pattern: str, known: dict[str, int]) -> list[str]:
    """Split at each `>` that is not part of a name, as the last one of `<http://x/y>` is.

    Each hop is the longest known name that fits. Failing that it is the text up to the next `>`, or an
    address in angle brackets.
    """
    names = sorted((name for name in known if ">" in name), key=len, reverse=True)
    hop = "|".join([*map(re.escape, names), "~?<[^<>]*>", "[^>]*?"])
    return re.findall(rf"\s*({hop})\s*>", pattern + ">")


def count_patterns(relations: np.ndarray) -> Counter[tuple[int, ...]]:
    """How many rows of the padded [paths, max_hops] `relations` follow each sequence of relations."""
    # Number the distinct rows one column at a time, which is much faster than sorting the rows.
    kinds = np.zeros(len(relations), np.int64)
    for column in relations.T:
        kinds = pd.factorize(kinds * 2**16 + column + 1)[0]
    example = np.empty(kinds.max(initial=-1) + 1, np.int64)
    example[kinds] = np.arange(len(kinds))
    patterns = (tuple(hop for hop in row if hop >= 0) for row in relations[example].tolist())
    return Counter(dict(zip(patterns, np.bincount(kinds).tolist(), strict=True)))
