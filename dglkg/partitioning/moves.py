"""What clustering and refining share. Both move nodes between groups, and keep count of each group's load."""

import numpy as np

from dglkg.compiled import compiled

# The columns of an array of loads. A node of the input counts as one node and its own edges. A cluster
# counts as all that its members do.
NODES, EDGES = 0, 1


def node_loads(offsets: np.ndarray) -> np.ndarray:
    """The loads of a graph's own nodes, with shape (nodes, 2)."""
    loads = np.ones((len(offsets) - 1, 2), np.float32)
    loads[:, EDGES] = np.diff(offsets)
    return loads


@compiled()
def total_loads(loads: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """The sum of the loads in each group, with shape (groups, 2)."""
    totals = np.zeros((n_groups, 2))
    for node, group in enumerate(groups):
        totals[group, NODES] += loads[node, NODES]
        totals[group, EDGES] += loads[node, EDGES]
    return totals


@compiled(inline="always")
def move(groups: np.ndarray, loads: np.ndarray, totals: np.ndarray, node: int, target: int) -> None:
    """Move a node to another group, and update the groups' total loads."""
    for kind in (NODES, EDGES):
        totals[groups[node], kind] -= loads[node, kind]
        totals[target, kind] += loads[node, kind]
    groups[node] = target


@compiled()
def gather(groups: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """`groups[nodes]`. In a loop of their own, the processor overlaps these reads' cache misses."""
    found = np.empty(len(nodes), groups.dtype)
    for index, node in enumerate(nodes):
        found[index] = groups[np.uint32(node)]
    return found


@compiled(inline="always")
def visited(first: int, node: int, neighbour: int) -> bool:
    """Whether `first <= neighbour <= node`, in one comparison.

    A block's nodes are visited in order from `first`, so such a neighbour already has a proposal. Counting
    it in its proposed group stops two neighbours from swapping places for ever.
    """
    return bool(np.uint64(neighbour - first) <= np.uint64(node - first))


@compiled(inline="always")
def uniform(seed: int, node: int, choice: int) -> float:
    """A number from 0 up to 1 that is a hash of the arguments, so any thread draws the same one."""
    bits = np.uint64(seed + (choice << 32)) + np.uint64(node) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(40)) / 2.0**24
