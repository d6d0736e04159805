"""Give each node to a part with the METIS that DGL is built with."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch

from dglkg.errors import DglkgError
from dglkg.graph.backend import dgl
from dglkg.graph.hetero import Edges

METIS_OK = 1


def metis_owners(edges: Edges, n_nodes: int, parts: int) -> np.ndarray:
    """Each node's part. The parts are balanced by nodes and by edges."""
    simple = _simple(edges, n_nodes)
    graph = dgl.from_scipy(sp.csr_matrix(simple), idtype=torch.int64)
    one_type = torch.zeros(n_nodes, dtype=torch.int64)  # without types, DGL balances the edges alone
    with _silenced():
        try:
            return dgl.metis_partition_assignment(graph, parts, one_type, balance_edges=True).numpy()
        except dgl.DGLError as error:
            if "sizeof(idx_t)" not in str(error):
                raise
        return _call_32_bit_metis(simple, parts)


def _simple(edges: Edges, n_nodes: int) -> sp.csr_array:
    """METIS corrupts memory on parallel edges."""
    edges = edges.where(edges.heads != edges.tails)
    simple = sp.csr_array(
        (np.ones(len(edges.heads), bool), edges.tails, edges.offsets(n_nodes)), (n_nodes, n_nodes)
    )
    simple.sum_duplicates()
    return simple


def _call_32_bit_metis(simple: sp.csr_array, parts: int) -> np.ndarray:
    """conda-forge links DGL to a 32-bit METIS, which DGL itself then refuses to call."""
    if simple.nnz >= 2**31:
        raise DglkgError("this DGL's METIS takes fewer than 2³¹ edges; partition with PyPI's DGL")
    degrees = np.diff(simple.indptr)
    weights, owners = np.stack([np.ones_like(degrees), degrees], 1), np.empty(len(degrees), np.int32)
    nodes, constraints, offsets, tails, node_weights, count, cut = (
        np.ascontiguousarray(values, np.int32).ctypes
        for values in (len(owners), weights.shape[1], simple.indptr, simple.indices, weights, parts, 0)
    )
    status = dgl._ffi.base._LIB.METIS_PartGraphKway(
        nodes,
        constraints,
        offsets,
        tails,
        node_weights,
        None,
        None,
        count,
        None,
        None,
        None,
        cut,
        owners.ctypes,
    )
    if status != METIS_OK:
        raise DglkgError(f"METIS failed with status {status}; --method random does without it")
    return owners


@contextmanager
def _silenced() -> Iterator[None]:
    """METIS prints from C, and DGL from C++ and Python."""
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
