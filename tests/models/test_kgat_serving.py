"""What a trained KGAT does for new items, new users and visitors, on generated data with planted tastes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import dglkg
from dglkg.scoring.queries import Queries
from tests.support import small

GENRES, SOLD, UNSOLD = 4, 40, 48


def genre(name):
    return int(name[1:]) % GENRES


@pytest.fixture(scope="module")
def shop():
    """Each user likes one genre, which their town and friends give away. Users from 80 on have no history.

    Items from `SOLD` on have none either. The items below 8 are best sellers, and share a maker with i40.
    """
    random, appeal = np.random.default_rng(0), np.array([8, 8, *[1] * 8]) / 24
    liked = [
        (f"u{user}", f"i{GENRES * item + user % GENRES}")
        for user in range(80)
        for item in random.choice(SOLD // GENRES, 4, replace=False, p=appeal)
    ]
    items = pd.DataFrame(
        [(f"i{item}", f"g{item % GENRES}", f"m{int(item < 8 or item == 40)}") for item in range(UNSOLD)],
        columns=["item", "genre", "maker"],
    )
    return dglkg.Dataset.from_tables(
        pd.DataFrame(liked, columns=["user", "item"]),
        items=items,
        attributes="genre,maker",
        users=pd.DataFrame(
            [(f"u{user}", f"t{user % GENRES}") for user in range(84)], columns=["user", "town"]
        ),
        user_attributes="town",
        friends=pd.DataFrame(
            [(f"u{user}", f"u{user - 8}") for user in range(8, 88)], columns=["user", "friend"]
        ),
        split="100/0/0",
    )


def trained(data, folder, **settings):
    dglkg.train(small("kgat", dim=16, layers=[8], negatives=40, epochs=10, **settings), data, folder)
    return dglkg.load(folder)


@pytest.fixture(scope="module", params=["tuned", "whole-graph"])
def model(shop, tmp_path_factory, request):
    return trained(shop, tmp_path_factory.mktemp("shop") / "run", recipe=request.param)


def test_a_user_with_only_a_town_or_only_a_friend_gets_their_own_genre(model):
    frame = model.recommend([f"u{user}" for user in range(80, 86)], k=2)
    assert frame["item"].map(genre).tolist() == frame["user"].map(genre).tolist()


def test_an_unsold_item_is_like_others_of_its_genre_and_suits_its_fans(model):
    unsold = [f"i{item}" for item in range(44, UNSOLD)]
    for item in unsold:
        assert set(model.similar(item, k=3)["item"].map(genre)) == {genre(item)}
    frame = model.recommend([f"u{user}" for user in range(8)], k=1, candidates=unsold)
    assert frame["item"].map(genre).tolist() == frame["user"].map(genre).tolist()


def test_popularity_is_learned_and_a_new_item_inherits_some_from_its_facts(model, shop):
    term = model._scorer.item_vectors[:, -1]
    best_seller, ordinary, by_good_maker, by_other = term[
        shop.catalogue.columns(shop.numbers(1, ["i0", "i20", "i40", "i44"]))
    ]
    assert best_seller > ordinary > by_good_maker > by_other


def test_a_visitor_gets_their_genre_and_a_visit_moves_a_known_user(model):
    for item in ("i8", "i9", "i10", "i11"):
        assert set(model.recommend(liked=[item], k=2)["item"].map(genre)) == {genre(item)}
    visit = [f"i{item}" for item in range(9, SOLD, GENRES)]
    assert model.recommend("u0", k=2)["item"].map(genre).tolist() == [0, 0]
    moved = model.recommend("u0", k=4, liked=visit)["item"]
    assert genre(moved[0]) == 1 and {"i1", "i5"} <= set(moved)


def test_heavier_interactions_raise_their_items(shop, tmp_path):
    item = shop.numbers(1, ["i20"])[0]
    extras = {
        split: {"weight": np.where(getattr(shop, split)[:, 1] == item, 20, 1).astype(np.float32)}
        for split in ("train", "valid", "test")
    }
    # With no term for popularity, only the loss can tell the model about the weights.
    fans, mean_ranks = [f"u{user}" for user in range(0, 88, GENRES)], []
    for name, data in {"plain": shop, "weighted": replace(shop, extras=extras)}.items():
        frame = trained(data, tmp_path / name, popularity=False).recommend(fans, k=UNSOLD)
        mean_ranks.append(frame["rank"][frame["item"] == "i20"].mean())
    assert mean_ranks[1] < mean_ranks[0] - 1


def test_the_score_drop_is_the_score_lost_without_the_paths_edges(model, shop):
    """A query that lacks the path's first item gets that much less."""
    scorer, query, column = model._scorer, Queries.of_users(shop, np.array([0])), 44
    paths = scorer.explainer.paths(query, np.array([column]), 1)[0]
    path = paths.where(paths.relations[:, 0] == 0).where(slice(1))
    first_hop = path._replace(nodes=path.nodes[:, :2], relations=path.relations[:, :1])
    drop = scorer.explainer.score_drop(query, column, first_hop)
    if scorer.config.history:
        kept = query.history.toarray() * (shop.catalogue.nodes(np.arange(shop.n_items)) != path.nodes[0, 1])
        after = scorer.scores(replace(query, history=sp.csr_array(kept)))[0, column]
        assert drop == pytest.approx(scorer.scores(query)[0, column] - after, abs=1e-5)
    assert drop != 0 and scorer.explainer.score_drop(query, column, path) != pytest.approx(drop, abs=1e-5)
