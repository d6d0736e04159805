"""The order, times and kinds of the likes in a query."""

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.data.numbering import ITEM, USER
from dglkg.data.timeline import TEST, VALID
from dglkg.evaluation.protocols import Task
from dglkg.scoring.fallback import PopularityScorer
from dglkg.scoring.history import History
from dglkg.scoring.queries import Queries
from dglkg.training.carrying import Renumbered, old_numbers
from tests.evaluation.events import STARTS, before


def listed(data, queries):
    """Each query's likes as (item, time)."""
    offsets, columns, times, _, _ = queries.likes
    likes = list(zip(data.ids.take(data.catalogue.nodes(columns)).to_pylist(), times.tolist(), strict=True))
    return [likes[start:stop] for start, stop in zip(offsets[:-1], offsets[1:], strict=True)]


def log(*rows):
    frame = pd.DataFrame(rows, columns=["user", "item", "timestamp", "event"][: len(rows[0])])
    return dglkg.Dataset.from_tables(frame, split="100/0/0")


def test_likes_are_the_events_that_stand(rows, timed):
    users = np.array([7, 2, 2, 3, 29, 0, 20])
    for queries, end in (
        (Queries.of_users(timed, users), "valid"),
        (History(timed, VALID).queries(users), "test"),
        (History(timed, TEST).queries(users), "end"),
    ):
        found = listed(timed, queries)
        wanted = [before(rows, user, STARTS[end])[0] for user in timed.ids.take(queries.users).to_pylist()]
        assert list(map(sorted, found)) == list(map(sorted, wanted))
        assert [time for likes in found for _, time in likes] == [
            time for likes in wanted for _, time in likes
        ]
        assert [each.dtype for each in queries.likes] == ["int64", "int32", "float64", "int32", "float32"]
        assert set(queries.likes.kinds) == {timed.event_names.index("buy")}
        for chosen in (slice(2, 5), [4], np.array([6, 1, 1]), users > 5, users == 29, slice(0)):
            assert listed(timed, queries[chosen]) == [found[row] for row in np.arange(7)[chosen]]


def test_the_likes_before_a_moment(rows, timed):
    task = Task.of(timed, "test", next=True, include_seen=True)
    targets = rows[(rows["event"] == "buy") & (rows["timestamp"] >= STARTS["test"])].itertuples()
    wanted = {(row.user, *sorted(before(rows, row.user, row.timestamp)[0])) for row in targets}
    queries = task.queries(slice(None))
    found = {
        (user, *sorted(likes))
        for user, likes in zip(timed.ids.take(queries.users).to_pylist(), listed(timed, queries), strict=True)
    }
    assert len(found) > 50 and found <= wanted


@pytest.mark.parametrize("has_times", [True, False])
def test_a_request_follows_in_its_own_order_at_the_usual_gap(has_times):
    rows = [("u", "c", 10), ("u", "a", 15), ("u", "b", 15), ("v", "a", 1), ("v", "b", 6), ("v", "d", 90)]
    data, gap = log(*(row[: 2 + has_times] for row in rows)), 5 if has_times else 1
    columns = data.catalogue.columns(data.numbers(ITEM, "dad"))
    query = Queries.of_users(data, data.numbers(USER, "u"))[[0]].adding(columns)
    stored = [("c", 10), ("a", 15), ("b", 15)] if has_times else [("a", 0), ("b", 0), ("c", 0)]
    visit = [("d", gap), ("a", 2 * gap), ("d", 3 * gap)]
    assert listed(data, query) == [stored + [(item, stored[-1][1] + time) for item, time in visit]]
    assert query.likes.kinds.tolist() == [-1] * 6 and query.visit.sum() == 1 and query.history.sum() == 4
    assert listed(data, Queries.of_visit(data, columns)) == [visit]
    assert listed(data, Queries.of_items(data, columns)) == [[(item, gap)] for item in "dad"]


def test_the_command_line_keeps_the_order_and_the_repeats(cli, data, runs, monkeypatch):
    asked, scores = [], PopularityScorer.scores
    monkeypatch.setattr(PopularityScorer, "scores", lambda *given: asked.append(given[1]) or scores(*given))
    for user in ([], ["--user", "u0"]):
        cli("recommend", runs["popularity"], *user, "--liked", "i9,i1", "--liked", "i9")
        assert [item for item, _ in listed(data, asked.pop())[0][-3:]] == ["i9", "i1", "i9"]


def test_an_earlier_run_is_asked_in_its_own_columns_and_kinds():
    old = log(("u", "b", 1, "view"), ("u", "c", 2, "buy"))
    new = log(("t", "a", 1, "buy"), ("u", "c", 2, "buy"), ("u", "a", 3, "view"), ("u", "b", 4, "click"))
    scorer = Renumbered(PopularityScorer(None, old, {}), new, old_numbers(old, new))
    asked = scorer._asked(Queries.of_users(new, new.numbers(USER, "tu")))
    assert listed(old, asked) == [[], [("c", 2), ("b", 4)]]
    assert asked.likes.kinds.tolist() == [old.event_names.index("buy"), -1]
