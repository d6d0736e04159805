"""The weight of a sampled path, which tells KPRN how much of the graph the path stands for."""

import numpy as np

from dglkg.compiled import compiled
from dglkg.paths.sample.joining import hops_from_user
from dglkg.paths.sample.slots import PathSlots

HOP_DECAY = 0.3  # for each hop past three: a long path is weaker evidence, and a noisier estimate


@compiled()
def log_weights(slots: PathSlots, log_degrees: np.ndarray) -> np.ndarray:
    """The logarithm of each slot's weight, as float32 [pairs, per_pair]. The weight is the product of:

    - draws × √degree(item) ÷ degree(meeting node). Summed over a pair's paths of one length, this is in
      proportion to the chance that a walk from the user ends on the item, divided by √degree(item).
    - The geometric mean of the inner nodes' degrees, because that chance alone is too hard on busy nodes.
    - `HOP_DECAY` to the power of (hops − 3).
    """
    result = np.zeros(slots.hops.shape, np.float32)
    for pair, count in enumerate(slots.counts):
        for slot in range(count):
            nodes, hops = slots.nodes[pair, slot], slots.hops[pair, slot]
            ends = log_degrees[nodes[hops]] / 2 - log_degrees[nodes[hops_from_user(hops)]]
            inner = 0.0
            for hop in range(1, hops):
                inner += log_degrees[nodes[hop]] / (hops - 1)
            result[pair, slot] = (
                np.log(slots.draws[pair, slot]) + ends + inner + (hops - 3) * np.log(HOP_DECAY)
            )
    return result
