"""`format="distdgl"`, read back by DGL's own loader."""

import re
import sys
from urllib.parse import unquote

import pandas as pd
import pytest
import torch

import dglkg
from dglkg.graph.backend import dgl
from tests.support import ROOT, finish, generated, hops, start


def with_rare_types():
    """Two cliques, of which one has a node type and a relation that the other lacks. Names are awkward."""
    rows = [
        (f"{side}{a}", "http://x/near", f"{side}{b}") for side in "xy" for a in range(9) for b in range(a)
    ]
    rows += [("x0", "likes", "rare"), ("x1", "likes-rev", "rare"), ("y0", "100%~", "y1")]
    return dglkg.Dataset.from_tables(
        triples=pd.DataFrame(rows, columns=["head", "relation", "tail"]),
        entities=pd.DataFrame({"entity": ["rare"], "name": ["Rare"], "type": ["a:b/c"]}),
    )


def directed_relation(data, name):
    name = unquote(name)
    if name in data.relations:
        return 2 * data.relations.index(name)
    return 2 * data.relations.index(name.rstrip("'").removesuffix("-rev")) + 1


@pytest.mark.parametrize(("make", "count"), [(generated, 1), (generated, 3), (with_rare_types, 2)])
def test_dgl_opens_every_part_and_together_they_hold_every_edge(cli, tmp_path, monkeypatch, make, count):
    monkeypatch.setenv("DGL_DIST_DEBUG", "1")  # DGL then checks each part against its partition book
    data = make()
    data.save("data")
    cli("partition", "data", "--parts", count, "--out", "parts", "--format", "distdgl")
    from dgl.distributed import load_partition  # after dglkg has loaded DGL, with its work-arounds

    loaded = [load_partition("parts/graph.json", index) for index in range(count)]
    _, _, _, book, _, node_types, edge_types = loaded[0]
    numbers = {name: torch.cat([part[1][f"{name}/number"] for part in loaded]) for name in node_types}
    for name, found in numbers.items():
        assert {data.type_names[kind] for kind in data.types[found.numpy()]} == {unquote(name)}
    assert sorted(torch.cat(list(numbers.values())).tolist()) == list(range(data.n_nodes))

    edges, edge_ids = [], []
    for index, (graph, *_) in enumerate(loaded):
        inner = graph.ndata["inner_node"].bool()
        assert torch.equal(graph.ndata[dgl.NID][inner], book.partid2nids(index))
        assert inner[graph.edges()[1]].all()
        types, places = book.map_to_per_ntype(graph.ndata[dgl.NID])
        assert types.tolist() == graph.ndata[dgl.NTYPE].tolist()
        assert book.map_to_per_etype(graph.edata[dgl.EID])[0].tolist() == graph.edata[dgl.ETYPE].tolist()
        edge_ids += graph.edata[dgl.EID].tolist()
        for source, target, kind in zip(*graph.edges(), graph.edata[dgl.ETYPE], strict=True):
            source_type, name, target_type = edge_types[kind]
            assert (node_types[types[source]], node_types[types[target]]) == (source_type, target_type)
            head, tail = numbers[source_type][places[source]], numbers[target_type][places[target]]
            edges.append((int(head), directed_relation(data, name), int(tail)))
    assert sorted(edges) == hops(data) and edge_ids == list(range(len(edges)))

    if make is with_rare_types:
        assert min(len(graph.edata[dgl.ETYPE].unique()) for graph, *_ in loaded) < len(edge_types)
        assert min(len(graph.ndata[dgl.NTYPE].unique()) for graph, *_ in loaded) < len(node_types)
    assert cli("info", "parts", "--json")["format"] == "distdgl"


# DGL 2.4 does not import `dgl.distributed` by itself. This leaves an older one in the same state.
WITHOUT_DISTRIBUTED = """
import sys, dglkg
vars(dglkg.dgl).pop("distributed", None)
sys.modules.pop("dgl.distributed", None)
"""


@pytest.mark.parametrize(
    "setup", ["import dglkg", WITHOUT_DISTRIBUTED], ids=["as installed", "as in DGL 2.4"]
)
def test_the_manuals_example_runs_in_a_new_process(data, tmp_path, setup):
    data.save(tmp_path / "data/films")
    (example,) = re.findall("```python\n(.*?)```", (ROOT / "docs/partitioning.md").read_text(), re.DOTALL)
    script = f"{setup}\n{example}\nprint(book.num_partitions())"
    assert finish(start(sys.executable, "-c", script, cwd=tmp_path))[0] == "2\n"
