from pathlib import Path

import numpy as np
import torch

from dglkg.distributed.group import Group
from dglkg.distributed.host_memory import shared_on_host
from dglkg.models.kprn.inputs import Graph
from tests.support import small


def shared_spans():
    lines = [
        line for line in Path("/proc/self/maps").read_text().splitlines() if " rw-s " in line and "/#" in line
    ]
    return [range(*(int(address, 16) for address in line.split()[0].split("-"))) for line in lines]


def test_a_graphs_arrays_are_mapped_and_are_freed_with_it(data, monkeypatch):
    """The jobs in test_ranks.py show that other processes read the same values."""
    monkeypatch.setenv("LOCAL_RANK", "0")
    group, built = Group(torch.device("cpu")), Graph.of(small("kprn"), data)
    group.local_size = 2
    shared = shared_on_host(group, lambda: built)

    def arrays(graph):
        counts = graph.through_users.onward.values, graph.through_facts.back.columns
        return [*graph.edges.choices, *graph.edges.neighbours, graph.history.columns, *counts]

    (span,) = shared_spans()
    assert all(array.ctypes.data in span for array in arrays(shared))
    assert all(map(np.array_equal, arrays(shared), arrays(built)))
    del shared
    assert not shared_spans()
