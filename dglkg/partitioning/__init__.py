"""Divide the graph into parts, in bounded memory.

`folder` runs these steps in order, with the threads and temporary files of a `workspace`:

1. `disk_graph` reads the triples in batches and sorts them on disk.
2. `methods` gives each node to a part, with METIS and `label_propagation`.
3. `formats` writes the parts, as dglkg's own files or as DistDGL's.
"""

from dglkg.partitioning.disk_graph import sorted_edges
from dglkg.partitioning.folder import assign_owners, partition
from dglkg.partitioning.formats import OWNERS

__all__ = ["OWNERS", "assign_owners", "partition", "sorted_edges"]
