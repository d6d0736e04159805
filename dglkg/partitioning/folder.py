"""`partition`: check what is asked for, run the steps, and write the PARTS folder."""

import errno
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from dglkg.arguments import check_choice, passed_on
from dglkg.data.dataset import Dataset, data_manifest
from dglkg.errors import DglkgError, option
from dglkg.graph.devices import default_threads
from dglkg.partitioning.disk_graph import DiskGraph, InputGraph
from dglkg.partitioning.formats import OWNERS, SHARED_NODE_MEMORY, DistDGLWriter, PartWriter
from dglkg.partitioning.methods import METHODS, assign, metis_bytes
from dglkg.partitioning.workspace import Workspace, removed_if_killed
from dglkg.progress import log
from dglkg.resources import check_free_disk, format_size, parse_size, usable_cores
from dglkg.storage import Manifest, PathLike, checksums, link_folder, new_folder

MAX_PARTS = 4_096
DEFAULT_MEMORY = 2**30
WRITERS: dict[str, type[PartWriter]] = {"dglkg": PartWriter, "distdgl": DistDGLWriter}

CLUSTERING_NODE_MEMORY = 56  # bytes for each node, in the step that needs the most
# Bytes of temporary files for each edge: while the edges are sorted, and while the parts are written.
SORTING_EDGE_DISK, WRITING_EDGE_DISK = 14, 6


def partition(
    data: Dataset | PathLike,
    parts: int,
    out: PathLike,
    *,
    method: str = "auto",
    memory: str | int | None = None,
    format: str = "dglkg",
    threads: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Divide the graph into parts, and write them as a PARTS folder.

    Args:
        data: A data set, or a DATA, PARTS or RUN folder. A folder is read in batches, and never whole.
        parts: How many parts; for training, the number of ranks.
        out: The folder to write.
        method: "stream" keeps the edges on disk. "metis" holds the whole graph in memory. "auto" runs
            "stream", and also "metis" if it fits in `memory`, and keeps the smaller cut. "random" is for
            comparison.
        memory: The budget above an idle process, such as "2GB". By default it is 1 GB, or the least that
            the graph needs if that is more.
        format: "dglkg" to train on, or "distdgl" for `dgl.distributed.load_partition`.
        threads: By default, one for each core.
        seed: For the random choices of "stream" and "random".
        overwrite: Whether to replace a PARTS folder at `out`.

    Returns:
        The `method` that was kept, the `edge_cut`, the `edge_imbalance` and `node_imbalance`, the
        `halo_share`, the `memory_per_rank_mb` for training KGAT, and each part's sizes in `shares`.
    """
    options = passed_on(locals(), "out", "overwrite")
    try:
        with new_folder(out, "parts", overwrite, inputs=data) as draft, removed_if_killed(draft):
            if isinstance(data, Dataset):
                data.write(draft / "data")
            else:
                link_folder(data_manifest(data), draft / "data")
                options["data"] = draft / "data"  # The original may be replaced while we read it.
            return write_parts(folder=draft, **options)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DglkgError(f"could not write {out} ({error.strerror}); free some disk space") from None


def write_parts(
    data: Dataset | PathLike,
    parts: int,
    folder: Path,
    method: str,
    seed: int,
    memory: str | int | None,
    format: str,
    threads: int | None,
) -> dict[str, Any]:
    """Write the parts, the owners and a manifest into an existing folder. See `partition` for the rest."""
    check_choice("method", method, ["auto", *METHODS])
    check_choice("format", format, list(WRITERS))
    if seed < 0 or (threads is not None and threads < 1):
        raise DglkgError(f"{option('seed')} must be at least 0, and {option('threads')} at least 1")
    budget = DEFAULT_MEMORY if memory is None else parse_size(memory)
    source = InputGraph.in_memory(data) if isinstance(data, Dataset) else InputGraph.stored(data)
    n_nodes, n_edges = len(source.types), 2 * source.n_triples
    most = min(n_nodes, MAX_PARTS)
    if not isinstance(parts, int | np.integer) or not 1 <= parts <= most:
        raise DglkgError(f"{option('parts')} must be from 1 to {most:,} for a graph of {n_nodes:,} nodes")
    parts, writer_class = int(parts), WRITERS[format]
    if memory is not None:
        _check_memory(budget, method, writer_class, n_nodes, n_edges, parts)
    check_free_disk(folder, _disk_bytes(writer_class, n_nodes, n_edges, parts))

    with Workspace(folder, budget, threads or default_threads()) as workspace:
        graph = DiskGraph.of(source, workspace)
        found = assign(graph, parts, method, seed)
        writer = writer_class(folder, source, graph, found.owners, parts)
        shares = writer.write_all()
    writer.finish(found.method)
    # The library's `save_file` would ignore the umask, and other accounts could not read the file.
    (folder / OWNERS).write_bytes(safetensors.numpy.save({"owners": found.owners}))

    report = {
        "parts": parts,
        "method": found.method,
        "format": format,
        "edge_cut": found.edge_cut,
        "edge_imbalance": found.edge_imbalance,
        "node_imbalance": found.node_imbalance,
        "halo_share": sum(share["halo"] for share in shares) / parts / n_nodes,
        "memory_per_rank_mb": max(map(_rank_mb, shares)),
        "shares": shares,
    }
    Manifest(folder, "parts", source.fingerprint(), report, checksums(folder)).write()
    return report


def assign_owners(data: Dataset, parts: int, scratch: Path) -> np.ndarray:
    """The part of each node, as `partition` chooses it by default. No part is written."""
    with Workspace(scratch, DEFAULT_MEMORY, usable_cores()) as workspace:
        return assign(DiskGraph.of(InputGraph.in_memory(data), workspace), parts, "auto", 0).owners


def _rank_mb(share: dict[str, int]) -> int:
    """Roughly a KGAT rank's peak memory above an idle process. docs/distributed.md gives its limits."""
    return round(600 + (1_000 * share["nodes"] + 12 * share["halo"]) / 2**20)


def _disk_bytes(writer: type[PartWriter], n_nodes: int, n_edges: int, parts: int) -> int:
    """The most disk space in use at one time, with the largest possible halos."""
    held_nodes = min(n_nodes * parts, n_nodes + n_edges)
    writing = (WRITING_EDGE_DISK + writer.edge_disk) * n_edges + writer.node_disk * held_nodes
    return max(SORTING_EDGE_DISK * n_edges, writing)


def _check_memory(
    budget: int, method: str, writer: type[PartWriter], n_nodes: int, n_edges: int, parts: int
) -> None:
    """Refuse METIS if it cannot fit. Warn if even streaming cannot, since nothing would use less."""
    if method == "metis" and (needed := metis_bytes(n_nodes, n_edges)) > budget:
        raise DglkgError(
            f"{option('method', 'metis')} needs about {format_size(needed)} for this graph; "
            f"raise {option('memory')}, or use {option('method', 'stream')}"
        )
    writing = SHARED_NODE_MEMORY * n_nodes + writer.part_memory(n_nodes, n_edges // parts)
    if (needed := max(CLUSTERING_NODE_MEMORY * n_nodes, writing)) > budget:
        log.warning(
            f"this may take {format_size(needed)}, which is more than {option('memory')}: "
            "the arrays for all nodes, and one whole part, must be in memory"
        )
