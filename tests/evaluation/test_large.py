"""Large data is read in pieces. That must give the answers of small data, and build no whole matrix."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.data.contents import Contents
from dglkg.data.timeline import TEST
from dglkg.scoring import pieces
from dglkg.scoring.history import History
from dglkg.serving.http.served_run import ServedRun, Wording
from tests.evaluation import events
from tests.support import small


def as_if_large(monkeypatch):
    monkeypatch.setattr(pieces, "LARGE_ROWS", 0)
    monkeypatch.setattr(pieces, "ROWS_AT_ONCE", 37)
    for name in ("history", "item_facts"):
        monkeypatch.setattr(Contents, name, property(lambda _: pytest.fail("a whole matrix was built")))


def test_one_users_history_is_found_by_search(rows, timed, monkeypatch):
    as_if_large(monkeypatch)
    history, items = History(timed, TEST), np.array(timed.ids[timed.catalogue.rows])
    for number, user in enumerate(timed.ids[: timed.n_users].to_pylist()):
        likes, seen = events.before(rows, user, events.STARTS["end"])
        liked = history.queries(np.array([number])).history
        assert dict(zip(items[liked.indices], liked.data, strict=True)) == pytest.approx(
            events.weights(likes)
        )
        assert set(items[history.seen(np.array([number])).indices]) == seen
    assert not {"_all_queries", "_all_seen"} & vars(history).keys()


@pytest.mark.parametrize("kind", ["a log", "pairs", "no facts"])
def test_pieces_give_the_same_answers(rows, timed, tmp_path, monkeypatch, kind):
    pairs = replace(events.prepared(rows[rows["event"] == "buy"].drop_duplicates(["user", "item"])), log=None)
    data = {"a log": timed, "pairs": pairs, "no facts": timed.without_facts()}[kind]
    dglkg.train(small("popularity"), data, tmp_path / "run")
    rules = {} if kind == "no facts" else {"max_per": {"r0": 1}}

    def answers():
        served = ServedRun(tmp_path / "run", Wording())
        protocols = {}, {"sample": 7}, {"negatives": 3}, {"next": True}, {"next": True, "sample": 7}
        figures = pd.json_normalize([served.model.evaluate(k=(3, 5), **each) for each in protocols])
        lists = [served.model.recommend(who, 4, **rules) for who in (None, "u3")]
        return figures, *lists, served.model.recommend(only_seen=True), pd.DataFrame(served.items("i", 9))

    wanted = answers()
    as_if_large(monkeypatch)
    if kind == "pairs":  # Its timeline would be a sorted copy of all three splits.
        monkeypatch.setattr(Contents, "is_split_in_time", True)
        monkeypatch.setattr(Contents, "timeline", property(lambda _: pytest.fail("the timeline was built")))
    for found, expected in zip(answers(), wanted, strict=True):
        pd.testing.assert_frame_equal(found, expected, rtol=1e-9)
