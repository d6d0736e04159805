"""Give each node to a part with the METIS that DGL is built with."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

from dglkg.errors import DglkgError, option
from dglkg.graph.backend import dgl
from dglkg.partitioning.disk_graph import Block, DiskGraph

METIS_OK = 1
METIS_BYTES_PER_NODE, METIS_BYTES_PER_EDGE = 200, 100


def metis_bytes(n_nodes: int, n_edges: int) -> int:
    """About how much memory `metis_owners` needs for a graph of this size."""
    return METIS_BYTES_PER_NODE * n_nodes + METIS_BYTES_PER_EDGE * n_edges


def metis_owners(graph: DiskGraph, loads: np.ndarray, parts: int) -> np.ndarray:
    """Each node's part, as int16. The whole graph is read into memory.

    Args:
        graph: Parallel edges count as one, since DGL gives METIS no edge weights.
        loads: With shape (nodes, 2). METIS balances both columns.
        parts: At least 2. METIS kills the process when it is asked for one part.
    """
    simple = _simple_graph(graph)
    weights = np.ascontiguousarray(loads, np.int64)
    # For a large graph METIS writes temporary files to the working folder.
    with _silenced(), chdir(graph.workspace.folder):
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
    # The default mode, k-way, reads memory that it has not set. Its result varies, and is now and then poor.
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
