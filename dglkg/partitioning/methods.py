"""The methods that give each node to a part. All but "random" use the METIS that DGL is built with."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from dglkg.errors import DglkgError, option
from dglkg.graph.backend import dgl
from dglkg.partitioning.disk_graph import Block, DiskGraph
from dglkg.partitioning.label_propagation import EDGES, cluster, refine, total_loads

METIS_OK = 1
M_PERTURB = -6  # glibc's setting for what `malloc` fills new memory with
METIS_BYTES_PER_NODE, METIS_BYTES_PER_EDGE = 200, 100
CLUSTERS_PER_PART = 64  # a cluster holds at most this fraction of a part's nodes and of its edges
MOST_CLUSTERS = 50_000  # if there are more, they are clustered again before METIS sees them
SAMPLED_EDGES = 2**21  # about how many edges the graph of clusters keeps, or more if there are many clusters
METIS_DEGREE = 32  # how many of a cluster's edges METIS gets, on average
BALANCED = 1.1  # `auto` compares cuts among the results whose imbalances are at most this


class Assignment(NamedTuple):
    """Each node's part, and how good that is."""

    method: str
    owners: np.ndarray  # int16
    edge_cut: float
    node_imbalance: float
    edge_imbalance: float


def metis_bytes(n_nodes: int, n_edges: int) -> int:
    """About how much memory METIS needs for a graph of this size."""
    return METIS_BYTES_PER_NODE * n_nodes + METIS_BYTES_PER_EDGE * n_edges


def assign(graph: DiskGraph, parts: int, method: str, seed: int) -> Assignment:
    """Give each node to a part with one of `METHODS`, or with "auto".

    "auto" runs `stream`, and also `metis` if that fits in the workspace's memory, and keeps the better one.
    """
    names = [method]
    if method == "auto":
        metis_fits = metis_bytes(graph.n_nodes, graph.n_edges) <= graph.workspace.memory
        names = ["stream", "metis"] if metis_fits else ["stream"]
    loads = np.ones((graph.n_nodes, 2), np.float32)
    loads[:, EDGES] = np.diff(graph.offsets)
    results = []
    for name in names:
        # METIS kills the process when it is asked for one part.
        choose = METHODS[name] if parts > 1 and graph.n_edges else _random
        owners = choose(graph, loads, parts, np.random.default_rng(seed))
        totals = total_loads(loads, owners, parts)
        imbalances = totals.max(axis=0) * parts / totals.sum(axis=0).clip(min=1)
        results.append(Assignment(name, owners, _edge_cut(graph, owners), *imbalances.tolist()))
    return min(results, key=lambda one: (max(one.node_imbalance, one.edge_imbalance, BALANCED), one.edge_cut))


def _edge_cut(graph: DiskGraph, owners: np.ndarray) -> float:
    def count(block: Block) -> int:
        return int(np.count_nonzero(block.for_each_edge(owners) != owners.take(block.tails)))

    return sum(graph.scan(count)) / max(graph.n_edges, 1)


def _random(graph: DiskGraph, loads: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
    return (random.permutation(graph.n_nodes) % parts).astype(np.int16)


def _stream(graph: DiskGraph, loads: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
    """Cluster the nodes, partition the graph of clusters, and refine the result node by node."""
    limits = loads.sum(axis=0, dtype=np.float64) / parts / CLUSTERS_PER_PART
    clusters = cluster(graph, loads, limits, random)
    n_clusters = int(clusters.max()) + 1
    coarse = graph.contracted(clusters, max(SAMPLED_EDGES, METIS_DEGREE * n_clusters))
    coarse_loads = total_loads(loads, clusters, n_clusters).astype(np.float32)

    # Clustering again helps only while it still shrinks the graph.
    again = MOST_CLUSTERS < n_clusters < 0.8 * graph.n_nodes
    owners = (_stream if again else _metis_on_a_sample)(coarse, coarse_loads, parts, random)[clusters]
    coarse.close()
    refine(graph, loads, owners, parts, random)
    return owners


def _metis_on_a_sample(
    graph: DiskGraph, loads: np.ndarray, parts: int, random: np.random.Generator
) -> np.ndarray:
    """Partition a graph of clusters.

    METIS cannot see how many edges tie two clusters. A thin sample keeps mostly the strong ties, and
    refining then counts all the edges.
    """
    affordable = max(SAMPLED_EDGES, graph.workspace.memory // 2 // METIS_BYTES_PER_EDGE)
    n_edges = min(METIS_DEGREE * graph.n_nodes, affordable)
    sample = graph.contracted(np.arange(graph.n_nodes, dtype=np.int32), n_edges)
    owners = _metis(sample, loads, parts, random)
    sample.close()
    refine(graph, loads, owners, parts, random)
    return owners


def _metis(graph: DiskGraph, loads: np.ndarray, parts: int, random: np.random.Generator) -> np.ndarray:
    """Read the whole graph into memory, and balance both columns of `loads`.

    Parallel edges count as one, since DGL gives METIS no edge weights.
    """
    simple = _simple_graph(graph)
    weights = np.ascontiguousarray(loads, np.int64)
    # For a large graph METIS writes temporary files to the working folder.
    with _silenced(), _zeroed_allocations(), chdir(graph.workspace.folder):
        try:
            owners = _call_through_dgl(simple, weights, parts)
        except dgl.DGLError as error:
            if "sizeof(idx_t)" not in str(error):
                raise
            owners = _call_32_bit_metis(simple, weights, parts)
    return owners.astype(np.int16)


def _simple_graph(graph: DiskGraph) -> sp.csr_array:
    """The graph without self-loops and parallel edges, on which METIS corrupts memory."""
    numbers = np.arange(graph.n_nodes, dtype=np.int32)

    def simplify(block: Block) -> sp.csr_array:
        not_a_loop = block.for_each_edge(numbers) != block.tails
        rows = sp.csr_array((not_a_loop, block.tails, block.offsets), (len(block.offsets) - 1, graph.n_nodes))
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return rows

    return sp.vstack(list(graph.scan(simplify)), format="csr")


def _call_through_dgl(simple: sp.csr_array, weights: np.ndarray, parts: int) -> np.ndarray:
    """The call behind `dgl.metis_partition_assignment`, which itself takes no node weights."""
    offsets, tails = (torch.from_numpy(each).long() for each in (simple.indptr, simple.indices))
    graph = dgl.graph(("csr", (offsets, tails, tails[:0])), num_nodes=simple.shape[0])
    flat_weights = dgl.backend.to_dgl_nd(torch.from_numpy(weights).ravel())
    # The default mode, k-way, now and then gives a poor result.
    owners = dgl.partition._CAPI_DGLMetisPartition_Hetero(
        graph._graph, parts, flat_weights, "recursive", True
    )
    return dgl.backend.from_dgl_nd(owners).numpy()


def _call_32_bit_metis(simple: sp.csr_array, weights: np.ndarray, parts: int) -> np.ndarray:
    """conda-forge links DGL to a 32-bit METIS, which DGL itself then refuses to call."""
    if simple.nnz >= 2**31:
        raise DglkgError(f"this DGL's METIS takes fewer than 2^31 edges; use {option('method', 'stream')}")

    def pointer(values: np.ndarray | int) -> object:
        return np.ascontiguousarray(values, np.int32).ctypes

    owners = np.empty(len(weights), np.int32)
    status = dgl._ffi.base._LIB.METIS_PartGraphRecursive(
        pointer(len(weights)),
        pointer(weights.shape[1]),
        pointer(simple.indptr),
        pointer(simple.indices),
        pointer(-(-weights // (weights.sum(axis=0) // 2**30 + 1))),  # scaled so that their sums fit
        None,  # the nodes' sizes
        None,  # the edges' weights
        pointer(parts),
        None,  # the parts' target weights
        None,  # the allowed imbalance
        None,  # options
        pointer(0),  # receives the cut
        owners.ctypes,
    )
    if status != METIS_OK:
        raise DglkgError(f"METIS failed with status {status}; {option('method', 'random')} does without it")
    return owners


@contextmanager
def _zeroed_allocations() -> Iterator[None]:
    """DGL's METIS reads memory that it has not set, so its result would vary with what was there before."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_PERTURB, 0xFF)  # New memory gets the complement of this byte.
    try:
        yield
    finally:
        libc.mallopt(M_PERTURB, 0)


@contextmanager
def _silenced() -> Iterator[None]:
    """Discard all output. METIS prints from C, and DGL from C++ and Python."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        for stream in saved:
            os.dup2(nowhere.fileno(), stream)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            for stream, original in saved.items():
                os.dup2(original, stream)
                os.close(original)


# A method takes each node's load, with shape (nodes, 2), and returns each node's part as int16.
METHODS: dict[str, Callable[[DiskGraph, np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "metis": _metis,
    "stream": _stream,
    "random": _random,
}
