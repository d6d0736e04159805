"""Repeats, order and baskets in reasons, against counts made from the raw rows."""

import re

import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg import DglkgError
from dglkg.explain.options import ReasonOptions
from dglkg.explain.reasons import Reasons
from dglkg.explain.select.count_paths import CountExplainer
from dglkg.explain.wording.phrases import Phrases
from dglkg.paths.count.route_counts import PathCounts, Reach
from dglkg.scoring.queries import Queries
from tests.explain.test_reasons import column_of
from tests.support import hops

DAY, NEW_YEAR = 86_400, 1_704_067_200  # 2024-01-01
GERMAN = {
    "sentences": {"you_did": "Sie haben {did}", "many_also_did": "{count} haben {did} und auch {also_did}"},
    "events": {"interact": "{item} gekauft"},
}


def prepared(rows, **options):
    return dglkg.Dataset.from_tables(rows, split="100/0/0", **options)


def query_of(data, user):
    return Queries.of_users(data, data.numbers(0, [user]))


def said(data, item, query, phrases=None, **options):
    options = ReasonOptions(phrases=Phrases.of(phrases), **options)
    (shown,) = Reasons(data).for_items(None, query, np.array([column_of(data, item)]), options)
    return [reason.sentence for reason in shown.reasons]


def orders(seed):
    """Orders of a few lines, some of them for one item. Some orders of one customer share their day."""
    random = np.random.default_rng(seed)
    rows = [
        (
            f"u{user}",
            f"i{item}",
            NEW_YEAR + DAY * day,
            f"{user}-{order}",
            random.choice(["view", "buy", "buy"]),
        )
        for user in range(30)
        for order, day in enumerate(random.integers(6, size=random.integers(1, 5)))
        for item in random.integers(8, size=random.integers(1, 5))
    ]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp", "invoice", "event"])


@pytest.mark.parametrize(("seed", "dropped"), [(0, "event"), (1, "event"), (2, "invoice")])
def test_every_claim_holds_for_enough_distinct_other_people(seed, dropped):
    rows = orders(seed).drop(columns=dropped)
    data = prepared(rows, event_weights={"view": 1, "buy": 3} if "event" in rows else {})
    basket, seen = "invoice" if "invoice" in rows else "timestamp", set()
    reasons, rows = Reasons(data), rows.assign(buys=rows.get("event", "buy") == "buy")
    rows = rows[rows["buys"] == rows.groupby(["user", "item"])["buys"].transform("max")]
    lines = {pair: each.to_dict("records") for pair, each in rows.groupby(["user", "item"])}
    claims = {
        "also": lambda one, other: True,
        "went on": lambda one, other: one["timestamp"] < other["timestamp"],
        "often": lambda one, other: one[basket] == other[basket],
    }
    for number, least in enumerate([1, 2, 3, 3, 4, 4, 5, 6]):
        user, options = f"u{number}", ReasonOptions(paths=8, min_people=least, max_hops=3)
        found = reasons.for_items(None, query_of(data, user), np.arange(data.n_items), options)
        for reason in (reason for shown in found for reason in shown.reasons):
            if len(reason.nodes) == 2:
                times = len({line["timestamp"] for line in lines[user, reason.nodes[1]]})
                assert {1: "this in January", 2: "twice"}.get(times, f"{times} times") in reason.sentence
                continue
            claim = next(each for each in claims if each in reason.sentence)
            people = {
                person
                for person in set(rows["user"]) - {user}
                for one in lines.get((person, reason.nodes[1]), ())
                for other in lines.get((person, reason.nodes[3]), ())
                if claims[claim](one, other)
                and [one["buys"], other["buys"]] == [label == "bought" for label in reason.labels[1:]]
            }
            assert reason.count == len(people) >= least
            assert claim == "often" or reason.sentence.startswith((f"{len(people)} people", "someone"))
            assert claim != "often" or (len(people) >= 3 and reason.labels[1:] == ["bought"] * 2)
            assert not re.search(r"\bu\d+\b", str(vars(reason) | {"nodes": reason.nodes[1:], "names": ""}))
            seen.add(claim)
    assert seen == set(claims)


def shoppers(days, **columns):
    """People who had a tent and then a stove, so many days apart, and "me", who has a tent."""
    rows = [("me", "tent", NEW_YEAR)]
    for number, gap in enumerate(days):
        rows += [(f"u{number}", "tent", NEW_YEAR), (f"u{number}", "stove", NEW_YEAR + gap * DAY)]
    return prepared(pd.DataFrame(rows, columns=["user", "item", "timestamp"]).assign(**columns))


@pytest.mark.parametrize(
    ("days", "columns", "expected"),
    [
        ([1, 2, 9, -1], {"quantity": 2}, "3 people who bought tent went on to buy stove"),
        ([1, 2, -1], {"quantity": 2}, "3 people who bought tent also bought stove"),
        ([0, 0, 0, 1], {"quantity": 2}, "often bought with tent"),
        ([0, 0, 1], {"quantity": 2}, "3 people who bought tent also bought stove"),
        ([0, 0, 0], {"rating": 5}, "3 people who liked tent also liked stove"),
        (
            [1, 1, 1],
            {"event": "cart"},
            "3 people who added tent to the cart went on to add stove to the cart",
        ),
        ([1, 1, 1], {"event": "printed"}, "3 people who printed tent later printed stove"),
    ],
)
def test_the_sentence_suits_the_order_and_the_data(days, columns, expected):
    data = shoppers(days, **columns)
    assert said(data, "stove", query_of(data, "me")) == [expected]
    assert said(data, "stove", Queries.of_visit(data, np.array([column_of(data, "tent")]))) == [expected]


def test_an_order_is_a_purchase_and_a_session_is_not():
    data = shoppers([1, 1, 1], basket=range(7))
    assert said(data, "tent", query_of(data, "me")) == ["you bought this in January"]
    data = shoppers([1, 1, 1], session_id=range(7))
    assert said(data, "tent", query_of(data, "me")) == ["you liked this in January"]


def test_a_month_is_said_only_where_it_is_known():
    def history(times, newest):
        rows = [*(("me", "tent", time) for time in times), ("other", "stove", newest)]
        return prepared(pd.DataFrame(rows, columns=["user", "item", "timestamp"]).assign(quantity=1))

    times = NEW_YEAR + DAY * np.array([0, 0, 40, 70])
    data, undated = history(times, times[-1] + 300 * DAY), history([1, 2], 3)
    # The newest event here is a repeat.
    rows = [
        *(("me", "tent", time) for time in times),
        *(("other", "stove", NEW_YEAR + day * DAY) for day in (0, 430)),
    ]
    later = prepared(pd.DataFrame(rows, columns=["user", "item", "timestamp"]).assign(quantity=1))
    me, tent = query_of(data, "me"), np.array([column_of(data, "tent")])
    assert said(data, "tent", me) == ["you bought this 3 times, last in March"]
    assert said(later, "tent", query_of(later, "me")) == ["you bought this 3 times, last in March 2024"]
    assert said(undated, "tent", query_of(undated, "me")) == ["you bought this twice"]
    assert said(data, "tent", me.adding(tent)) == ["you bought this 4 times"]
    assert said(data, "tent", me.adding(1 - tent)) == said(data, "tent", me)
    assert said(data, "tent", Queries.of_visit(data, tent)) == ["you bought this before"]


def test_phrases_reword_the_richer_sentences_or_keep_to_the_plain_ones():
    in_order, at_once = shoppers([1, 1, 1, -1], quantity=1), shoppers([0, 0, 0, 1], quantity=1)

    def both(data, **sentences):
        phrases = GERMAN | {"sentences": GERMAN["sentences"] | sentences}
        return [said(data, item, query_of(data, "me"), phrases)[0] for item in ("tent", "stove")]

    plain = ["Sie haben tent gekauft", "4 haben tent gekauft und auch stove gekauft"]
    assert both(in_order) == both(at_once, once_in="im {month}") == plain
    months = ", ".join(f"Monat {number}" for number in range(1, 13))
    own = {"once_in": "im {month} {did}", "months": months, "this": "es", "often_with": "mit {item} {verb}"}
    assert both(at_once, **own) == ["im Monat 1 es gekauft", "mit tent gekauft"]
    assert both(in_order, many_later_did="{count}: dann {also_did}")[1] == "3: dann stove gekauft"
    with pytest.raises(DglkgError, match="twelve names"):
        both(in_order, months="Januar")


@pytest.mark.parametrize("model", ["popularity", "kgat", "ease", "hybrid"])
def test_an_item_that_the_user_has_had_leads_with_that(model, runs, tmp_path):
    loaded = dglkg.load(runs[model])
    why = loaded.explain("u0", "i1", html=tmp_path / "why.html")
    assert (why.paths[0].sentence, why.paths[0].nodes) == ("you liked this before", ["u0", "i1"])
    assert len(why.paths) <= 3 and "liked this before" in (tmp_path / "why.html").read_text()


def test_the_paths_of_timed_counts_are_real_and_carry_the_counts():
    data = prepared(orders(0).drop(columns="event"))
    counts, graph, kinds = PathCounts(data), set(hops(data)), set()
    query, columns = query_of(data, "u1"), np.arange(data.n_items)
    for name, count in counts.counts.items():
        if count.route.kind not in kinds and count.start not in counts.counts:
            kinds.add(count.route.kind)
            explainer, totals = (
                CountExplainer(counts, [name]),
                Reach(counts, query).at(name, columns[None])[0],
            )
            assert totals.any()
            for column, paths in zip(columns, explainer.paths(query, columns, 9), strict=True):
                assert paths.edges() <= graph
                if totals[column] and (column not in query.history.indices or count.route.kind == "again"):
                    assert np.exp(paths.log_weights).sum() == pytest.approx(1, 1e-4)
                    assert explainer.score_drop(query, column, paths) == pytest.approx(1, 1e-4)
    assert kinds >= {"users", "after", "together", "again"}
