"""Divide the graph into parts, and store them."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from dglkg.data.dataset import Dataset, as_dataset
from dglkg.errors import DglkgError
from dglkg.graph.hetero import Edges
from dglkg.graph.metis import metis_owners
from dglkg.graph.part import Part
from dglkg.storage import Manifest, PathLike, checksums, new_folder

MAX_PARTS = 4_096
OWNERS = "owners.safetensors"


def partition(
    data: Dataset | PathLike,
    parts: int,
    out: PathLike,
    *,
    method: str = "metis",
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a PARTS folder, and return its cut, its balance, its halo and the memory that a rank needs."""
    with new_folder(out, overwrite, source=data) as draft:
        data = as_dataset(data)
        data.save(draft / "data")
        return write_parts(data, parts, draft, method, seed)


def part_file(index: int) -> str:
    return f"part-{index}.dgl"


def write_parts(data: Dataset, parts: int, folder: Path, method: str, seed: int) -> dict[str, Any]:
    if not 1 <= parts <= min(data.n_nodes, MAX_PARTS):
        most = min(data.n_nodes, MAX_PARTS)
        raise DglkgError(f"--parts must be from 1 to {most:,} for a graph of {data.n_nodes:,} nodes")
    if method not in ("metis", "random"):
        raise DglkgError(f"--method is metis or random, not {method!r}")
    edges = Edges.of(data)
    if method == "random" or parts == 1:  # METIS kills the process when asked for one part
        owners = np.random.default_rng(seed).permutation(data.n_nodes) % parts
    else:
        owners = metis_owners(edges, data.n_nodes, parts)
    owners = owners.astype(np.int16)
    save_file({"owners": owners}, folder / OWNERS)

    shares = []
    for index in range(parts):
        part = Part.cut(data, edges, owners, index)
        part.save(folder / part_file(index))
        shares.append({"nodes": part.n_owned, "halo": len(part.halo), "edges": len(part.heads)})
    nodes, halos, sizes = np.array([list(share.values()) for share in shares]).T
    n_edges = max(len(edges.heads), 1)
    report = {
        "parts": parts,
        "method": method,
        "edge_cut": int((owners[edges.heads] != owners[edges.tails]).sum()) / n_edges,
        "edge_imbalance": float(sizes.max() * parts / n_edges),
        "node_imbalance": float(nodes.max() / nodes.mean()),
        "halo_share": float(halos.mean() / data.n_nodes),
        "memory_per_rank_mb": round(max(rank_bytes(**share) for share in shares) / 2**20),
        "shares": shares,
    }
    Manifest(folder, "parts", data.fingerprint, report, checksums(folder)).write()
    return report


def rank_bytes(nodes: int, halo: int, edges: int) -> int:
    """A rank's peak above an idle process under the default recipe; see docs/distributed.md."""
    return 6_000 * nodes + 1_500 * halo + 80 * edges + 60 * 2**20
