import pandas as pd
import pytest

import dglkg
from dglkg.graph.backend import dgl
from dglkg.graph.hetero import Edges
from dglkg.graph.part import Part, Sizes
from tests.support import generated, hops


def read_parts(folder, data, count):
    return [Part.load(folder / f"part-{index}.dgl", Sizes.of(data)) for index in range(count)]


def edges_of(part):
    columns = part.numbers[part.heads], part.relations, part.numbers[part.tails]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def knowledge_graph(rows):
    return dglkg.Dataset.from_tables(triples=pd.DataFrame(rows, columns=["head", "relation", "tail"]))


@pytest.mark.parametrize("method", ["metis", "random"])
@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 2), (2, 3), (3, 7)])
def test_each_node_and_edge_lands_in_exactly_one_part(tmp_path, method, seed, count):
    data = generated(seed)
    report = dglkg.partition(data, count, tmp_path / "parts", method=method)
    parts = read_parts(tmp_path / "parts", data, count)
    assert sorted(edge for part in parts for edge in edges_of(part)) == hops(data)
    assert sorted(node for part in parts for node in part.owned.tolist()) == list(range(data.n_nodes))

    cut = 0
    for part in parts:
        owned, edges = set(part.owned.tolist()), edges_of(part)
        assert {head for head, _, _ in edges} <= owned
        assert set(part.halo.tolist()) == {tail for _, _, tail in edges} - owned
        assert part.graph.ndata["type"].tolist() == data.types[part.numbers].tolist()
        cut += sum(tail not in owned for _, _, tail in edges)
    total = len(hops(data))
    assert report["edge_cut"] == pytest.approx(cut / total)
    assert report["edge_imbalance"] == pytest.approx(max(len(part.heads) for part in parts) * count / total)
    assert report["halo_share"] == pytest.approx(sum(len(part.halo) for part in parts) / count / data.n_nodes)


def test_metis_finds_two_clusters_and_random_does_not(tmp_path):
    data = knowledge_graph(
        [(f"{side}{a}", "near", f"{side}{b}") for side in "xy" for a in range(20) for b in range(a)]
    )
    assert dglkg.partition(data, 2, tmp_path / "metis")["edge_cut"] == 0
    assert dglkg.partition(data, 2, tmp_path / "random", method="random")["edge_cut"] > 0.4


def test_nodes_are_balanced_as_well_as_edges(tmp_path):
    """The clique and the ring have as many edges, and the ring has nearly all the nodes."""
    clique = [(f"c{a}", "near", f"c{b}") for a in range(40) for b in range(a)]
    ring = [(f"r{a}", "near", f"r{(a + 1) % 780}") for a in range(780)]
    report = dglkg.partition(knowledge_graph([*clique, *ring, ("c0", "near", "r0")]), 2, tmp_path / "parts")
    assert report["node_imbalance"] <= 1.1 and report["edge_imbalance"] <= 1.1


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        (
            [("hub", name, f"n{n}") for name in ("a", "http://b/c:d") for n in range(1500)]
            + [("n0", "rare", "n1")],
            4,
        ),
        ([(f"n{n}", "interact", f"n{n}") for n in range(5)], 2),  # only self-loops: isolated nodes to METIS
        ([("a", "r", "b"), ("b", "r", "c")], 3),
    ],
)
def test_awkward_graphs_partition(cli, tmp_path, rows, count):
    data = knowledge_graph(rows)
    data.save(tmp_path / "data")
    report = cli("partition", "data", "--parts", count, "--out", "parts", "--json")
    assert sorted(
        edge for part in read_parts(tmp_path / "parts", data, count) for edge in edges_of(part)
    ) == hops(data)
    assert cli("info", "parts", "--json")["edge_cut"] == report["edge_cut"]
    assert "no training interactions" in cli("train", "kgat", "parts", "--out", "run", code=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("count", [0, 10_000])
def test_an_impossible_number_of_parts_is_refused(data, tmp_path, count):
    with pytest.raises(dglkg.DglkgError, match="--parts must be from 1"):
        dglkg.partition(data, count, tmp_path / "parts")
    assert not list(tmp_path.iterdir())


def test_the_input_is_never_overwritten(cli, data):
    data.save("data")
    assert "would delete the input" in cli(
        "partition", "data", "--parts", 2, "--out", "data", "--overwrite", code=2
    )


def test_a_part_with_arrays_that_go_unchecked_is_refused(data, tmp_path):
    part, path = Part.cut(data, Edges.of(data)), tmp_path / "part.dgl"
    dgl.save_graphs(str(path), [part.graph], formats=["coo", "csc"])
    with pytest.raises(dglkg.DglkgError, match="is damaged"):
        Part.load(path, Sizes.of(data))
