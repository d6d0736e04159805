"""What only some recommenders do: stages, attention paths, new items and export."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import dglkg
from dglkg import DglkgError
from dglkg.data.demo import demo_catalogue
from dglkg.scoring.queries import Queries
from tests.support import generated, hops, small


def test_a_hybrids_report_heads_each_stage_with_its_name(runs, tmp_path):
    both = dglkg.load(runs["hybrid"])
    both.report(tmp_path / "report.html")
    page, stages = (tmp_path / "report.html").read_text(), both.evaluate()["stages"]
    assert re.findall('<th scope="col">(.*?)</th>', page)[1 : 1 + len(stages)] == list(stages)
    row = page.partition('<th scope="row">ndcg@10</th>')[2]
    assert re.findall(r"0\.\d{4}", row)[: len(stages)] == [
        f"{each['ndcg@10']:.4f}" for each in stages.values()
    ]


def test_one_new_item_in_a_large_catalogue_is_still_known_as_new(model, tmp_path):
    liked = pd.DataFrame({"user": np.arange(7_000) % 50, "item": np.arange(7_000)})
    items = pd.DataFrame({"item": np.arange(7_001), "genre": np.arange(7_001) % 5})
    data = dglkg.Dataset.from_tables(liked, items=items, attributes="genre", split="100/0/0")
    dglkg.train(small(model, epochs=1, max_steps=1), data, tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
    assert loaded._run.config.cold_share > 0
    if model == "kprn":
        with pytest.raises(DglkgError, match="no interactions"):
            loaded.similar(7_000)
        assert "7000" not in loaded.similar(0, 7_001)["item"].tolist()


def test_an_output_never_replaces_a_piece_of_its_input(runs, data, tmp_path):
    run = shutil.copytree(runs["kgat"], tmp_path / "run")
    with pytest.raises(DglkgError, match="would replace the input"):
        dglkg.train(small("kprn", init=run), data, run, overwrite=True)
    with pytest.raises(DglkgError, match="inside the input"):
        dglkg.load(run).export(run / "data", overwrite=True)
    assert dglkg.load(run).recommend("u0").equals(dglkg.load(runs["kgat"]).recommend("u0"))


def test_a_model_without_vectors_is_not_exported(runs, tmp_path):
    with pytest.raises(DglkgError, match="export a KGAT run"):
        dglkg.load(runs["kprn"]).export(tmp_path / "vectors")


def test_exported_vectors_give_the_scores_and_attention_gives_the_path_weights(runs, data, tmp_path):
    loaded = dglkg.load(runs["kgat"])
    loaded.export(tmp_path / "out")
    users, items, attention = (
        pd.read_parquet(tmp_path / f"out/{name}.parquet") for name in ("users", "items", "attention")
    )
    products = np.stack(users["vector"]) @ np.stack(items["vector"]).T
    scores = loaded.score([(user, item) for user in users["user"] for item in items["item"]])["score"]
    np.testing.assert_allclose(products.ravel(), scores, atol=1e-5)
    assert len(attention) == len(hops(data))
    np.testing.assert_allclose(attention.groupby(["head", "head_type"])["attention"].sum(), 1, atol=1e-5)

    weights = attention.set_index(["head", "relation", "inverse", "tail"])["attention"]
    for path in loaded.explain("u0", "i23", paths=5).paths:
        steps = zip(path.nodes[:-1], path.relations, path.inverse, path.nodes[1:], strict=True)
        assert path.weight == pytest.approx(np.prod([weights[step] for step in steps]), rel=1e-4)

    vectors = torch.nn.functional.normalize(torch.tensor(np.stack(items["vector"])))
    nearest = (vectors @ vectors[4]).topk(4).indices[1:]
    assert loaded.similar(items["item"][4], 3)["item"].tolist() == items["item"][nearest.tolist()].tolist()


def test_the_attention_search_finds_every_short_path(runs, data):
    scorer, edges = dglkg.load(runs["kgat"])._scorer, hops(data)
    onward = {node: [(r, t) for h, r, t in edges if h == node] for node in range(data.n_nodes)}
    items = np.arange(data.n_items) + data.n_users
    for item, paths in zip(
        items,
        scorer.explainer.paths(Queries.of_users(data, np.array([0])), np.arange(data.n_items), 0),
        strict=True,
    ):
        short = [(a, item, -1, r, s, -1) for r, a in onward[0] for s, end in onward[a] if end == item != a]
        short += [
            (a, b, item, r, s, t)
            for r, a in onward[0]
            for s, b in onward[a]
            for t, end in onward[b]
            if end == item and len({0, a, b, item}) == 4
        ]
        assert sorted(
            map(tuple, np.column_stack([paths.nodes[:, 1:4], paths.relations[:, :3]]).tolist())
        ) == sorted(short)


def test_a_far_item_is_explained_by_a_long_path(tmp_path):
    chain = pd.DataFrame(
        [(a, "next", b) for a, b in zip("a1234", "1234z", strict=True)], columns=["head", "relation", "tail"]
    )
    liked = pd.DataFrame({"user": ["u", "v"], "item": ["a", "z"]})
    dglkg.train(small("kgat", epochs=1), dglkg.Dataset.from_tables(liked, triples=chain), tmp_path / "run")
    assert [path.nodes for path in dglkg.load(tmp_path / "run").explain("u", "z").paths] == [list("ua1234z")]


def test_items_held_out_whole_are_ranked_through_their_facts(tmp_path):
    whole = demo_catalogue()
    ids, relations = np.array(whole.ids.to_pylist()), np.array(whole.relations)
    liked = pd.DataFrame(ids[whole.train], columns=["user", "item"])
    heads, kinds, tails = whole.triples.T
    triples = pd.DataFrame({"head": ids[heads], "relation": relations[kinds], "tail": ids[tails]})
    data = dglkg.Dataset.from_tables(liked, triples=triples, split_by="item", split="70/10/20")
    dglkg.train(dglkg.KGATConfig(epochs=4), data, tmp_path / "run")
    result = dglkg.load(tmp_path / "run").evaluate(k=5)
    assert result["protocol"] == "full ranking, new items only"
    by_chance = 5 / len(np.unique(data.test[:, 1]))
    assert result["metrics"]["recall@5"] > 3 * by_chance


def test_a_report_measures_every_user_and_shows_the_curves_from_before_a_refit(tmp_path):
    data = generated(users=5_200, items=12, each=5, split="60/20/20")
    dglkg.train(small("mf", refit=True, epochs=1), data, tmp_path / "run")
    loaded = dglkg.load(tmp_path / "run")
    loaded.report(tmp_path / "report.html")
    page, result = (tmp_path / "report.html").read_text(), loaded.evaluate()
    assert result["users"] > 5_000 and f"over {result['users']:,} users" in page
    assert f"{result['metrics']['ndcg@10']:.4f}" in page
    assert re.findall("Learning curves: (.*)</h2>", page) == ["mf, before the refit", "mf"]
