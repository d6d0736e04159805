"""What a new run on a log with times goes by when it serves."""

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.registry import BUILT_IN
from tests.evaluation.events import ITEMS, STARTS, before
from tests.evaluation.test_protocols import plain_scores
from tests.support import small

MODELS = ["kgat", "kprn", "hybrid", "walk"]


@pytest.fixture(scope="module")
def users(rows):
    """Each user's likes that stand at the end, and all that they have seen."""
    return {user: before(rows, user, STARTS["end"]) for user in rows["user"].unique()}


def by_user(frame):
    return frame.groupby("user")["item"].agg(set).to_dict()


def test_a_list_goes_by_all_events_and_holds_nothing_seen(rows, timed_runs, users):
    loaded = dglkg.load(timed_runs["itemknn"])
    scores, top = plain_scores(loaded, rows), loaded.recommend(k=24)
    assert by_user(top) == {user: set(ITEMS) - seen for user, (_, seen) in users.items()}
    wanted = [scores(users[row.user][0])[row.item] for row in top.itertuples()]
    np.testing.assert_allclose(top["score"], wanted, atol=1e-4)


@pytest.mark.parametrize("model", sorted(set(BUILT_IN) - {"popularity"}))
def test_someone_with_only_held_out_events_is_served_as_a_visitor_with_them(timed_runs, users, model):
    user, liked = next(
        (user, liked)
        for user in (f"u{number}" for number in range(24, 30))
        if len(liked := [item for item, _ in users[user][0]]) == len(set(liked)) > 1
    )
    loaded = dglkg.load(timed_runs[model])
    top = loaded.recommend(user, 24)
    assert not top["fallback"].any()
    np.testing.assert_allclose(loaded.score(top[["user", "item"]])["score"], top["score"], atol=1e-4)
    assert loaded.explain(user, top["item"][0]).score == pytest.approx(top["score"][0], abs=1e-4)
    # KPRN's walks are seeded by the user. KGAT reads the events' ages and kinds, which a visit lacks.
    if model not in ("kprn", "kgat", "hybrid"):
        visitor = loaded.recommend(liked=liked, k=24, candidates=top["item"])
        np.testing.assert_allclose(visitor["score"], top["score"], atol=1e-4)


@pytest.mark.parametrize("model", ["kgat", "mf"])
def test_export_follows_recommend(timed_runs, tmp_path, model):
    loaded = dglkg.load(timed_runs[model])
    loaded.export(tmp_path / "out")
    users, items = (
        pd.read_parquet(tmp_path / f"out/{kind}s.parquet").set_index(kind)["vector"]
        for kind in ("user", "item")
    )
    top = loaded.recommend(k=3).query("not fallback")
    products = [users[row.user] @ items[row.item] for row in top.itertuples()]
    np.testing.assert_allclose(products, top["score"], atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_a_reason_cites_only_likes_that_stand(rows, timed_runs, users, model):
    liked = {user: {item for item, _ in likes} for user, (likes, _) in users.items()}
    trained = {user: {item for item, _ in before(rows, user, STARTS["valid"])[0]} for user in users}
    regretful = [user for user in users if trained[user] - liked[user]]
    top = dglkg.load(timed_runs[model]).recommend(regretful, 4, explain=True, paths=10, min_people=1)
    cited = {(row.user, path["nodes"][1]) for row in top.itertuples() for path in row.paths}
    assert all(item in liked[user] for user, item in cited)
    assert any(item not in trained[user] for user, item in cited)


@pytest.mark.parametrize("model", MODELS)
def test_only_seen_ranks_all_that_is_still_liked(timed_runs, users, model):
    loaded = dglkg.load(timed_runs[model], rerank_depth=1)
    liked = {user: {item for item, _ in likes} for user, (likes, _) in users.items() if likes}
    top = loaded.recommend(k=24, only_seen=True)
    assert by_user(top) == liked
    np.testing.assert_allclose(loaded.score(top[["user", "item"]])["score"], top["score"], atol=1e-4)
    own = top[top["user"] == "u0"]["item"].tolist()
    assert loaded.recommend("u0", 2, only_seen=True, exclude=own[0])["item"].tolist() == own[1:3]
    new = min(set(ITEMS) - liked["u0"])
    assert set(loaded.recommend("u0", 24, liked=[new, new], only_seen=True)["item"]) == {new, *own}
    assert set(loaded.recommend(liked=["i2", "i1", "i2"], only_seen=True)["item"]) == {"i1", "i2"}
    assert loaded.recommend(liked=[], only_seen=True).empty
    assert 0 < len(loaded.recommend("u0", 24, only_seen=True, max_per={"r0": 1})) < len(own)


def test_the_hybrid_proposes_a_users_own_items_where_they_may_be_listed(timed_runs):
    loaded = dglkg.load(timed_runs["hybrid"])
    loaded._scorer.sources = {"users": 1.0}  # A count never leads back to the history.
    assert "i1" in set(loaded.recommend(liked=["i1"], k=5, include_seen=True)["item"])


def test_a_disliked_item_is_not_recommended(cli, tmp_path):
    ratings = "user,item,rating\n1,a,5\n1,c,1\n2,a,5\n2,c,5\n3,a,4\n3,c,4\n3,b,4\n"
    (tmp_path / "ratings.csv").write_text(ratings)
    cli("prepare", "--interactions", "ratings.csv", "--min-rating", 4, "--split", "100/0/0", "--out", "data")
    cli("train", "itemknn", "data", "--out", "run")
    for flags, wanted in (([], {"b"}), (["--only-seen"], {"a"}), (["--include-seen"], {"a", "b", "c"})):
        found = cli("recommend", "run", "--user", 1, *flags, "--json")["recommendations"]
        assert {row["item"] for row in found} == wanted


def test_guests_get_no_list_and_are_cases_only_with_a_history(rows, tmp_path):
    bought = rows[rows["event"] == "buy"].assign(basket=rows["user"])
    bought.loc[bought["user"].isin(["u0", "u24"]), "user"] = None
    is_early = bought["timestamp"] < STARTS["valid"]
    data = dglkg.Dataset.from_tables(bought[is_early], test=bought[~is_early])
    dglkg.train(small("itemknn"), data, tmp_path / "run")
    loaded, named = dglkg.load(tmp_path / "run"), set(bought["user"].dropna())
    assert set(loaded.recommend(k=1)["user"]) == named
    loaded.evaluate(include_seen=True, per_user=tmp_path / "users.csv")
    (guest,) = set(pd.read_csv(tmp_path / "users.csv")["user"]) - named
    assert guest.endswith("u0")
