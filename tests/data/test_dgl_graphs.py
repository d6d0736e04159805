import pytest
import torch

import dglkg
from dglkg import Dataset, DglkgError, dgl
from tests.data.views import extras, facts, frame, names, nodes, pairs


def shop(**more):
    edges = {
        ("customer", "buys", "film"): ([0, 0, 1], [0, 1, 1]),
        ("film", "bought-by", "customer"): ([0, 1, 1], [0, 0, 1]),
        ("customer", "knows", "customer"): ([0, 2], [2, 0]),
        ("film", "has", "genre"): ([0, 2], [0, 0]),
        ("genre", "rev_has", "film"): ([0, 0], [0, 2]),
    }
    return dgl.heterograph(edges | {("customer", name, "film"): ends for name, ends in more.items()})


def test_a_heterograph_comes_back_whole():
    data = Dataset.from_tables(
        frame("user item weight time", [(user, item, item + 1, 9.5) for user in "ab" for item in range(12)]),
        triples=frame(
            "head relation tail", [(1, "next", 2), (2, "inverse:next", 1), (3, "by", "k"), ("k", "in", "k")]
        ),
        items=frame("item name size", [(1, "One", 1), (99, "Unsold", None)]),
        attributes="size",
        users=frame("user size", [("c", 2)]),
        user_attributes="size",
        split="100/0/0",
    )
    again = Dataset.from_dgl(dglkg.heterograph(data))
    assert sorted(nodes(again)) == sorted(nodes(data))
    assert (facts(again), names(again), extras(again)) == (facts(data), names(data), extras(data))
    assert len(Dataset.from_dgl(dglkg.heterograph(data), split="50/0/50").test) == 12


def test_node_types_keep_their_ids_apart_and_reversed_edges_are_left_out(tmp_path):
    graph = shop()
    graph.edges["buys"].data["weight"] = torch.tensor([1.0, 2.0, 3.0])
    given = {"ids": {"film": "xyz"}, "names": {"genre": ["Noir"]}, "split": "100/0/0"}
    Dataset.from_dgl(graph, user_type="customer", item_type="film", **given).save(tmp_path / "data")
    data = Dataset.load(tmp_path / "data")
    assert (pairs(data), data.weights().tolist()) == ({("0", "x"), ("0", "y"), ("1", "y")}, [1, 2, 3])
    assert facts(data) == {
        ("user:0", "knows", "user:2"),
        ("user:2", "knows", "user:0"),
        ("item:x", "has", "genre:0"),
        ("item:z", "has", "genre:0"),
    }
    assert names(data) == {"0": "Noir"} and data.warnings[-1].endswith("bought-by, rev_has")
    later = data.updated(frame("user item", ["2z"])).updated(triples=frame("head relation tail", ["yr0"]))
    assert facts(later) == facts(data) | {("item:y", "r", "genre:0")} and names(later) == names(data)


def test_a_forgotten_user_takes_their_own_entities_along():
    edges = {("user", "buys", "item"): ([0, 1], [0, 0]), ("user", "lives", "home"): ([0, 1], [0, 1])}
    data = Dataset.from_dgl(dgl.heterograph(edges), ids={"home": ["here", "there"]}).updated(forget_users=[1])
    assert nodes(data) == [("user", "0"), ("item", "0"), ("home", "here")]
    assert data.tables["entities"]["id"].to_pylist() == ["here"]


def test_several_edge_types_are_events():
    graph, types = shop(views=([0, 2], [0, 2])), {"user_type": "customer", "item_type": "film"}
    with pytest.raises(DglkgError, match="name those that are interactions"):
        Dataset.from_dgl(graph, **types)
    data = Dataset.from_dgl(
        graph, **types, interactions=["buys", "views"], event_weights="buys=4,views=1", split="100/0/0"
    )
    assert (extras(data)["0", "0"], extras(data)["2", "2"]) == ((4, "buys", None), (1, "views", None))


def test_a_graph_given_elsewhere_is_pointed_to_from_dgl(tmp_path):
    with pytest.raises(DglkgError, match="customer, film, genre"):
        Dataset.from_dgl(shop())
    for call in (
        Dataset.from_tables,
        Dataset.load,
        dglkg.PathSampler,
        lambda graph: Dataset.from_tables(triples=graph),
        lambda graph: dglkg.partition(graph, 2, tmp_path / "parts"),
        lambda graph: dglkg.train(dglkg.KGATConfig(), graph, tmp_path / "run"),
    ):
        with pytest.raises(DglkgError, match="from_dgl"):
            call(shop())
