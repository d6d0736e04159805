"""Compiled loops that stand in, on a CPU, for torch operations that would sort or make many passes.

Edges are sorted by head: those of head h are from offsets[h] up to offsets[h + 1].
"""

import numpy as np

from dglkg.compiled import VECTORISED, compiled


@compiled(fastmath=VECTORISED)
def add_to_tails(
    totals: np.ndarray, offsets: np.ndarray, tails: np.ndarray, weights: np.ndarray, vectors: np.ndarray
) -> None:
    """For each edge, add its head's vector, times its weight, to its tail's total."""
    for head in range(len(offsets) - 1):
        vector = vectors[head]
        for edge in range(offsets[head], offsets[head + 1]):
            total, weight = totals[tails[edge]], weights[edge]
            for place in range(len(vector)):
                total[place] += weight * vector[place]


@compiled(fastmath=VECTORISED)
def edge_dots(
    offsets: np.ndarray, tails: np.ndarray, tail_vectors: np.ndarray, head_vectors: np.ndarray
) -> np.ndarray:
    """For each edge, the inner product of its tail's vector and its head's."""
    dots = np.empty(len(tails), np.float32)
    for head in range(len(offsets) - 1):
        vector = head_vectors[head]
        for edge in range(offsets[head], offsets[head + 1]):
            other, dot = tail_vectors[tails[edge]], np.float32(0)
            for place in range(len(vector)):
                dot += vector[place] * other[place]
            dots[edge] = dot
    return dots


@compiled(fastmath=VECTORISED)
def edge_softmax(offsets: np.ndarray, logits: np.ndarray) -> np.ndarray:
    shares = np.empty_like(logits)
    for head in range(len(offsets) - 1):
        own, found = logits[offsets[head] : offsets[head + 1]], shares[offsets[head] : offsets[head + 1]]
        largest, total = np.float32(-np.inf), 0.0
        for logit in own:
            largest = max(largest, logit)
        for edge in range(len(own)):
            found[edge] = np.exp(own[edge] - largest)
            total += found[edge]
        for edge in range(len(own)):
            found[edge] /= np.float32(total)
    return shares


@compiled(fastmath=VECTORISED)
def edge_softmax_gradient(offsets: np.ndarray, shares: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    gradient = np.empty_like(shares)
    for head in range(len(offsets) - 1):
        start, stop, mean = offsets[head], offsets[head + 1], np.float32(0)
        own, given, found = shares[start:stop], upstream[start:stop], gradient[start:stop]
        for edge in range(len(own)):
            mean += own[edge] * given[edge]
        for edge in range(len(own)):
            found[edge] = own[edge] * (given[edge] - mean)
    return gradient


@compiled()
def renumber(known: np.ndarray, numbers: np.ndarray, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `known`, then the other numbers as they first occur; and each number's place there."""
    most = min(len(known) + len(numbers), n_nodes)
    mask = (1 << int(np.log2(2 * most + 1) + 1)) - 1
    # A hash table of the block's size stays in the cache, where an array for all nodes would not.
    slots, distinct, count = np.full(mask + 1, -1, np.int32), np.empty(most, np.int64), 0
    places = np.empty(len(numbers), np.int32)
    for index in range(-len(known), len(numbers)):
        number = np.int64(known[index + len(known)] if index < 0 else numbers[index])
        slot = (number * 0x9E3779B1 >> 8) & mask
        while slots[slot] >= 0 and distinct[slots[slot]] != number:
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot], distinct[count] = count, number
            count += 1
        if index >= 0:
            places[index] = slots[slot]
    return distinct[:count], places


@compiled()
def first_at_least(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """For each sorted run values[start:stop], the first place whose value is at least the wanted one."""
    found = np.empty(len(starts), np.int64)
    for run, start in enumerate(starts):
        found[run] = start + np.searchsorted(values[start : stops[run]], wanted[run])
    return found
