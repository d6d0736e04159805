"""The 8-bit scan finds what a full product in float64 finds."""

import numpy as np
import pytest

from dglkg.scoring.scan import Scan


def tables():
    random = np.random.default_rng(0)
    plain = random.normal(size=(5_000, 37))
    return {
        "plain": plain,
        # The codes of these items are nearly all the same, so only the error bound can find the best.
        "close together": 1 + 1e-3 * plain,
        "an outlier and an empty column": np.vstack([plain, np.full(37, 1e3)]) * (np.arange(37) > 0),
    }


@pytest.mark.parametrize("name", tables())
@pytest.mark.parametrize("k", [1, 20, 10**9])
def test_it_is_exact(name, k):
    items, random = tables()[name].astype(np.float32), np.random.default_rng(1)
    scan = Scan(items)
    for allowed in (None, random.random(len(items)) < 0.3):
        query = random.normal(size=37).astype(np.float32)
        scores = items.astype(np.float64) @ query
        ranking = np.argsort(-scores)
        excluded, wanted = ranking[:3], ranking[3:]
        wanted = (wanted if allowed is None else wanted[allowed[wanted]])[:k]
        found = scan.top(query, excluded, allowed, k).best(k)
        columns = found.entries()[1]
        assert set(columns) == set(wanted)
        assert found.scores[0, : len(columns)] == pytest.approx(scores[wanted], abs=1e-5, rel=1e-5)


def test_a_tie_goes_to_the_earlier_item():
    items = np.array([[1], [1], [1], [2], [1]], np.float32)
    found = Scan(items).top(np.ones(1, np.float32), np.array([0]), None, 2)
    assert found.best(2).columns.tolist() == [[3, 1]]
