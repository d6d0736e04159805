"""Exact search for one query on a CPU, which reads only a quarter of the item vectors' bytes.

One query's product with a large table waits for memory, not for arithmetic. So we scan a copy that is
rounded to 8 bits. By the Cauchy-Schwarz inequality, an item's true score is at most its rounded score plus
|query| × |rounding error|. Only an item whose bound beats the k-th best score so far is scored in full.
"""

import heapq

import numpy as np

from dglkg.compiled import VECTORISED, compiled
from dglkg.scoring.lists import Lists, batches

LARGEST_CODE = 127
ROWS_AT_ONCE = 2**12
# This share of an item's length is added to its error, to cover the rounding of float32 sums.
FLOAT_SLACK = 1e-4


class Scan:
    def __init__(self, items: np.ndarray) -> None:
        """`items` is [items, width], in float32."""
        self.items = np.ascontiguousarray(items)
        largest = np.maximum(items.max(0), -items.min(0))
        self.steps = np.where(largest > 0, largest / LARGEST_CODE, 1)  # what a code of 1 is, in each column
        self.codes, self.errors = np.empty(items.shape, np.int8), np.empty(len(items), np.float32)
        for block in batches(len(items), ROWS_AT_ONCE):
            self.codes[block] = np.rint(items[block] / self.steps)
            rounding = np.linalg.norm(items[block] - self.codes[block] * self.steps, axis=1)
            self.errors[block] = rounding + FLOAT_SLACK * np.linalg.norm(items[block], axis=1)

    def top(self, query: np.ndarray, excluded: np.ndarray, allowed: np.ndarray | None, k: int) -> Lists:
        """One list: the k allowed items with the largest inner products, but for the `excluded` columns."""
        is_open = np.ones(len(self.items), bool) if allowed is None else allowed.copy()
        is_open[excluded] = False
        k = min(int(k), len(self.items))
        found = Lists.empty(1, k)
        _scan(query, query * self.steps, self.items, self.codes, self.errors, is_open, *found)
        return found


@compiled(fastmath=VECTORISED)
def _scan(
    query: np.ndarray,
    query_for_codes: np.ndarray,
    items: np.ndarray,
    codes: np.ndarray,
    errors: np.ndarray,
    is_open: np.ndarray,
    columns: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `columns` and `scores`, both [1, k], with the best open items, in any order."""
    length = np.float32(0)
    for value in query:
        length += value * value
    length = np.sqrt(length)
    # A heap of (score, -column) with the worst on top, so that a tie goes to the earlier item.
    best = [(np.float32(-np.inf), 1) for _ in range(columns.shape[1])]
    to_beat = best[0][0]
    for item in range(len(items)):
        if not is_open[item]:
            continue
        rounded = np.float32(0)
        for place in range(len(query)):
            rounded += query_for_codes[place] * np.float32(codes[item, place])
        if rounded + length * errors[item] > to_beat:
            score = np.float32(0)
            for place in range(len(query)):
                score += query[place] * items[item, place]
            if score > to_beat:
                heapq.heapreplace(best, (score, -item))
                to_beat = best[0][0]
    for place, (score, negated) in enumerate(best):
        columns[0, place], scores[0, place] = -negated, score
