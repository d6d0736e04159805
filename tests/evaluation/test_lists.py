"""Coverage, novelty and diversity, and judging the lists of another tool."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg import DglkgError
from dglkg.data.numbering import ITEM, USER


@pytest.fixture(scope="module")
def scores(runs):
    """Every pair's score from MF, in a shuffled table."""
    pairs = [(f"u{user}", f"i{item}") for user in range(30) for item in range(24)]
    return dglkg.load(runs["mf"]).score(pairs).sample(frac=1, random_state=0)


@pytest.mark.parametrize("facts", [True, False])
def test_coverage_novelty_and_diversity_are_their_definitions(data, scores, facts):
    data = data if facts else data.without_facts()
    grid, liked = np.empty((30, 24)), data.history.toarray()
    grid[data.numbers(USER, scores["user"]), data.numbers(ITEM, scores["item"]) - 30] = scores["score"]
    for user, item in [*data.train, *data.valid]:
        grid[user, item - 30] = -np.inf
    tops = np.argsort(-grid)[np.unique(data.test[:, 0]), :3]
    marks = data.item_facts.toarray() if facts else liked.T
    units = marks / np.linalg.norm(marks, axis=1, keepdims=True).clip(1e-9)
    wanted = {
        "coverage@3": len(set(tops.ravel())) / 24,
        "novelty@3": np.mean(-np.log2((liked.sum(0)[tops] + 1) / 31)),
        "diversity@3": np.mean([1 - units[a] @ units[b] for top in tops for a, b in combinations(top, 2)]),
    }
    assert dglkg.evaluate_lists(data, scores, k=3)["beyond_accuracy"] == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("negatives", [None, 5])
def test_scores_ranks_and_order_all_give_the_models_own_result(data, runs, scores, negatives):
    own = dglkg.load(runs["mf"]).evaluate(k=3, negatives=negatives)
    ranked = scores.assign(rank=scores.groupby("user")["score"].rank(ascending=False)).drop(columns="score")
    huge = scores.assign(score=scores["score"] + 1e6)  # In float32 many of these would tie.
    for table in (scores, huge, ranked, ranked.sort_values("rank")[["user", "item"]]):
        found = dglkg.evaluate_lists(data, table, k=3, negatives=negatives)
        assert found["metrics"] == pytest.approx(own["metrics"]) and not found["warnings"]


def test_what_the_lists_lack_counts_as_a_miss(cli, data, data_folder, tmp_path):
    user, item = data.ids.take(data.test[0]).to_pylist()
    rows = [(user, item), (user, item), ("stranger", item), (user, "nothing")]
    pd.DataFrame(rows, columns=["user", "item"]).to_csv(tmp_path / "lists.csv", index=False)
    result = cli("evaluate", data_folder, "--lists", "lists.csv", "--per-user", "users.csv", "--json")
    hits = pd.read_csv(tmp_path / "users.csv", index_col="user")["hit@10"]
    assert hits[user] == hits.sum() == 1 and result["metrics"]["hit@10"] == pytest.approx(1 / len(hits))
    assert [text.split()[1] for text in result["warnings"]] == ["users,", "items,", "pairs,", "with"]
    assert "coverage@10" in cli("evaluate", data_folder, "--lists", "lists.csv")


def test_mistakes_in_the_lists_are_named(data, tmp_path):
    for text, message in [
        ("user,item,score\nu0,i0,1\nu0,i1,high\n", "line 3 has a score that is not a number"),
        ("user,item\nnobody,i0\n", "no row of the lists"),
    ]:
        (tmp_path / "lists.csv").write_text(text)
        with pytest.raises(DglkgError, match=message):
            dglkg.evaluate_lists(data, tmp_path / "lists.csv")
    with pytest.raises(DglkgError, match="would replace the input"):
        dglkg.evaluate_lists(data, tmp_path / "lists.csv", per_user=tmp_path / "lists.csv", overwrite=True)
