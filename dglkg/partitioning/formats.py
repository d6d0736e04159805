"""Cut the graph into its parts, and write them in dglkg's own format."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from dglkg.graph.part import Part
from dglkg.partitioning.disk_graph import Block, DiskGraph
from dglkg.partitioning.source import Source
from dglkg.partitioning.workspace import Buckets, group_by
from dglkg.progress import track

OWNERS = "owners.safetensors"


def part_file(index: int) -> str:
    return f"part-{index}.dgl"


class Writer:
    """Writes parts in dglkg's format. Another format is a subclass."""

    # For each edge of a part, and each node that it holds: the bytes on disk, and in memory while writing.
    edge_disk, node_disk = 10, 19
    edge_memory, node_memory = 16, 40

    def __init__(
        self, folder: Path, source: Source, graph: DiskGraph, owners: np.ndarray, parts: int
    ) -> None:
        self.folder = folder

    def write(self, index: int, part: Part) -> None:
        """Write one part. Several threads may call this at once."""
        part.save(self.folder / part_file(index))

    def finish(self, method: str) -> None:
        """Write whatever describes all the parts together."""


def split(
    graph: DiskGraph, types: np.ndarray, owners: np.ndarray, sizes: np.ndarray
) -> Callable[[int], Part]:
    """Regroup the edges on disk by the owner of their head, and close `graph`.

    Args:
        graph: The whole graph.
        types: Each node's type.
        owners: Each node's part.
        sizes: Each part's number of edges.

    Returns:
        A function that reads the part with a given index into memory.
    """
    workspace = graph.workspace
    tails, relations = Buckets(workspace, sizes, np.int32), Buckets(workspace, sizes, np.int16)

    def regroup(block: Block) -> list[tuple[np.ndarray, np.ndarray]]:
        edge_owners = block.for_each_edge(owners)
        return [group_by(each, edge_owners, len(sizes)) for each in (block.tails, graph.relations_of(block))]

    for grouped_tails, grouped_relations in track(graph.scan(regroup), "Splitting", graph.n_batches):
        tails.add(*grouped_tails)
        relations.add(*grouped_relations)
    graph.close()
    return lambda index: Part.assemble(
        index, owners, types, graph.offsets, tails.read(index), relations.read(index)
    )
