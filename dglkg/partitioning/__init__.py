"""Divide the graph into parts, in bounded memory.

`folder` runs these steps in order:

1. `source` reads the triples in batches, and `disk_graph` sorts them on disk.
2. `methods` gives each node to a part, with `clustering`, `metis` and `refinement`.
3. `formats` writes the parts, as dglkg's own files or with `distdgl`.
"""

from dglkg.partitioning.folder import partition, rank_bytes, write_parts
from dglkg.partitioning.formats import OWNERS, part_file

__all__ = ["OWNERS", "part_file", "partition", "rank_bytes", "write_parts"]
