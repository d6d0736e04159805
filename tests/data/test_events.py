"""What events mean, how a log is split in time, and that an update follows the rules of `prepare`."""

from collections import Counter, defaultdict
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest

from dglkg.data.dataset import SPLITS, Dataset
from dglkg.errors import DglkgError
from tests.data.views import extras, facts, frame, names, pairs

DAY = 86_400
MARCH = 1_709_251_200  # the first of March 2024


def whole(rows, **options):
    return Dataset.from_tables(rows, split="100/0/0", **options)


def events(data, *splits):
    """The user, item and time of each like that stands, with repeats."""
    ids, found = data.ids.to_pylist(), data.timeline
    found = found.where(
        found.stands & np.isin(found["split"], [SPLITS.index(each) for each in splits or SPLITS])
    )
    times = found["time"] if "time" in found else [None] * len(found)
    return Counter(
        (ids[u], ids[i], time) for u, i, time in zip(found["user"], found["item"], times, strict=True)
    )


def shop_log(seed, rows=150):
    """A generated log with every kind of event, with guests, and with equal times and equal rows."""
    random = np.random.default_rng(seed)
    kinds = random.choice(["view", "buy", "return", "dislike", "rate"], rows, p=[0.2, 0.45, 0.15, 0.05, 0.15])
    log = pd.DataFrame(
        {
            "user": random.choice(["", *"abcdef"], rows),
            "item": random.integers(8, size=rows).astype(str),
            "time": MARCH + DAY * random.integers(25, size=rows),
            "event": kinds,
            "quantity": np.where(np.isin(kinds, ["buy", "return"]), random.integers(1, 4, rows), np.nan),
            "rating": np.where(kinds == "rate", random.choice([1, 2, 4, 5, 5], rows), np.nan),
            "basket": random.integers(1000, size=rows),
        }
    )
    return log.loc[log.index.repeat(random.choice([1, 2], rows, p=[0.9, 0.1]))]


def standing_likes(log):
    """The rules of the manual, a row at a time."""
    balance, likes, is_rated_low = Counter(), defaultdict(list), Counter()
    rows = sorted(log.itertuples(), key=lambda row: (row.time, row.event in ("return", "dislike")))
    for row in rows:
        pair = row.user or f"(guest) {row.basket}", row.item
        if row.event == "rate":
            is_rated_low[pair] = row.rating < 3
        if row.event == "return" and row.quantity < balance[pair]:
            balance[pair] -= row.quantity
        elif row.event in ("return", "dislike") or row.rating < 3:
            balance[pair], likes[pair] = 0, []
        else:
            balance[pair] += row.quantity if row.event == "buy" else 0
            likes[pair] += [] if is_rated_low[pair] else [row.time]
    return Counter((*pair, time) for pair, times in likes.items() for time in times)


@pytest.mark.parametrize("seed", range(4))
def test_the_likes_are_those_of_a_plain_computation_also_after_folding_in(seed):
    log = shop_log(seed)
    wanted, data = standing_likes(log), whole(log)
    assert events(data) == wanted and pairs(data) == {(user, item) for user, item, _ in wanted}
    for split_by in ("date", "last", "random"):
        folded = Dataset.from_tables(log, split_by=split_by).merged("valid", "test")
        assert (events(folded, "train"), extras(folded)) == (wanted, extras(data))

    by_date = Dataset.from_tables(log, split="2024-03-15/2024-03-20")
    assert events(by_date, "train") == standing_likes(log[log["time"] < MARCH + 14 * DAY])
    assert events(by_date.merged("valid"), "train") == standing_likes(log[log["time"] < MARCH + 19 * DAY])


@pytest.mark.parametrize("seed", range(6))
def test_preparing_everything_equals_preparing_some_and_updating_with_the_rest(seed, tmp_path):
    random = np.random.default_rng(seed)
    log = shop_log(seed).sample(frac=1, random_state=seed)
    log = log.drop(columns=[[], ["time"], ["event", "rating"]][seed % 3])
    log = log.assign(weight=random.choice([1, 2, 900], len(log)))
    entities = [*map(str, range(10)), "x", "y", "z"]
    tables = {
        "interactions": log,
        "triples": frame("head relation tail", [random.choice(entities, 3) for _ in range(20)]),
        "items": frame(
            "item name tag", [(n, f"N{n}", "|".join(random.choice([*"pqrs"], 2))) for n in range(9)]
        ),
        "users": frame("user town", zip("abcg", random.choice([*"pq"], 4), strict=True)),
        "friends": frame("user friend", ["ab", "gc", "hd", "ef"]),
        "entities": frame("id type name", ["xkX", "ykY", "zmZ"]),
    }
    if seed % 2:
        tables["links"] = frame("item entity", ["0x", "1y", "2y", "85", "33", "9z"])
    tables |= {
        name: table.sample(frac=1, random_state=seed) for name, table in tables.items() if table is not log
    }
    options = {
        "attributes": "tag:town",
        "user_attributes": "town",
        "min_count": 2 * (seed > 3),
        "split": "100/0/0",
    }

    cuts = {
        name: [0, *sorted(random.choice(np.arange(1, len(table)), 2)), None] for name, table in tables.items()
    }
    cuts["interactions"][1:3] = np.clip(cuts["interactions"][1:3], 40, None)
    first, *others = (
        {name: tables[name][slice(*at[n : n + 2])] for name, at in cuts.items()} for n in range(3)
    )
    data = Dataset.from_tables(**first, **options)
    for night, rows in enumerate(others):
        data.save(tmp_path / str(night))
        data = Dataset.load(tmp_path / str(night)).updated(**rows)
    together = Dataset.from_tables(**tables, **options)
    for view in (events, extras, facts, names):
        assert view(data) == view(together)
    assert data.log.drop_columns("source").to_pandas().equals(together.log.drop_columns("source").to_pandas())


@pytest.mark.parametrize("split_by", ["date", "time", "last"])
def test_in_an_update_the_cuts_only_move_forward(split_by):
    log = shop_log(0, 400).query("event == 'buy' and user != ''").sample(frac=1, random_state=0)
    is_first = (log["time"] < MARCH + 18 * DAY) & (np.arange(len(log)) % 3 > 0)  # Some old rows come late.
    before = Dataset.from_tables(log[is_first], split_by=split_by)
    after = before.updated(log[~is_first])
    assert events(after) == standing_likes(log) and after.is_split_in_time and events(after, "test")
    assert events(before, "train") < events(after, "train")
    assert events(before, "train", "valid") < events(after, "train", "valid")
    assert after.updated().fingerprint == after.fingerprint


def test_a_return_finds_a_purchase_that_is_held_out():
    data = Dataset.from_tables(frame("user item event", [("u", item, "buy") for item in range(10)]))
    [held] = pairs(data, "test")
    later = data.updated(frame("user item event", [(*held, "refunded")]))
    assert pairs(later.merged("valid", "test")) == pairs(data) - {held}


@pytest.mark.parametrize("has_times", [True, False])
def test_rows_that_were_taken_do_not_count_again(has_times):
    log = shop_log(1, 300).sort_values("time").drop(columns=[] if has_times else ["time"])
    data, wanted = whole([log[:100], log[100:200]]), events(whole(log))
    for night in (log, log[::-1] if has_times else log, [log[:100], log[100:]], [log[:250], log]):
        assert events(data.updated(night)) == wanted
    assert data.updated(log).updated(log).dropped == {
        "already_taken": len(log),
        "users_left_with_nothing": ANY,
    }
    if has_times:
        assert events(data.updated(log[170:])) == events(whole([log[:200], log[170:]])) == wanted


def test_an_equal_row_in_another_file_is_a_repeat():
    data = whole(frame("user item", ["ua", "ua", "ub"])).updated(frame("user item", ["ua", "va"]))
    assert events(data) == {("u", "a", None): 3, ("u", "b", None): 1, ("v", "a", None): 1}
    assert data.weights() == pytest.approx([1 + np.log(3), 1, 1])


@pytest.mark.parametrize(
    ("ratings", "liked"),
    [
        ([1, 2, 3, 4, 5], [3, 4, 5]),
        ([1, 1, 1, 5], [5]),
        ([0.5, 2.5, 3, 4.5], [3, 4.5]),
        ([4, 5] * 60, [4, 5]),
        ([0, 1, 5, 6, 9, 10], [6, 9, 10]),
        ([-1, 3, 7, 10], [7, 10]),
        ([1, 2, 3, 3] * 30, [2, 3]),
        ([-9.5, -1, 0, 2, 8], [2, 8]),
        ([0, 1, 1], [1]),
        ([-1, 1], [1]),
        ([20, 60, 85, 100], [60, 85, 100]),
        ([1, 3, 5, 5] * 300 + [99], [3, 5, 99]),
        # These are counts.
        ([1] * 30 + [2] * 12 + [3] * 5 + [4, 4, 5], [1, 2, 3, 4, 5]),
        ([1, 2, 3, 12, 40], [1, 2, 3, 12, 40]),
        ([2, 150, 3000], [2, 150, 3000]),
    ],
)
def test_the_lower_half_of_a_scale_is_seen_and_not_liked(ratings, liked):
    rows = frame("user item rating", [(user, rating, rating) for user, rating in enumerate(ratings)])
    data = whole(rows)
    assert sorted({float(item) for _, item in pairs(data)}) == liked and len(data.timeline) == len(rows)


@pytest.mark.parametrize(
    ("event", "likes"),
    [
        *((name, 0) for name in ("Return", "order_cancelled", "itemRefunded", "thumbs-down", "DISLIKE")),
        *((name, 1) for name in ("remove_from_cart", "impression")),
        *((name, 2) for name in ("return_visit", "partially_refunded", "avoid spoilers", "")),
    ],
)
def test_the_usual_names_of_events(event, likes):
    data = whole(
        frame("user item event time", [("u", "a", "buy", 1), ("u", "a", event, 2), ("v", "b", "buy", 3)])
    )
    assert events(data).total() - 1 == likes


def test_an_empty_event_counts_unless_others_are_weighed():
    rows = frame("user item event", [("u", "a", ""), ("u", "b", "TRAILER")])
    assert pairs(whole(rows, event_weights="TRAILER=0")) == {("u", "a")}
    assert "event is empty" in whole(rows, event_weights="TRAILER=2").warnings[0]
    assert whole(rows, event_weights="TRAILER=2,=1").weights().tolist() == [1, 2]


def test_quantities_are_netted():
    rows = [("u", "a", 48), ("u", "a", -1), ("u", "b", 2), ("u", "b", 2), ("u", "b", -4), ("v", "a", -3)]
    data = whole(frame("user item quantity", rows))
    assert (pairs(data), data.n_users) == ({("u", "a")}, 2)
    assert data.dropped == {"negative_quantity": 3, "cancelled": 2}


def test_one_blank_time_costs_no_others():
    data = Dataset.from_tables(
        frame("user item time", [("u", "a", 5), ("u", "b", None), ("u", "c", 7)]), split_by="last"
    )
    assert (pairs(data, "train"), pairs(data, "test")) == ({("u", "a"), ("u", "b")}, {("u", "c")})


def test_events_are_stored_only_where_the_splits_lack_something(tmp_path):
    rows = frame("user item time", [(n % 5, n, n) for n in range(50)])
    for name, table, is_stored in [("plain", rows, False), ("repeat", pd.concat([rows, rows[:1]]), True)]:
        Dataset.from_tables(table, test=frame("user item time", [(0, "z", 99)])).save(tmp_path / name)
        assert (tmp_path / name / "events.parquet").exists() == is_stored


FOUR_DAYS = frame(
    "user item date", [(u, (u + day) % 6, f"2024-03-0{day}") for day in (1, 2, 3, 4) for u in range(5)]
)


@pytest.mark.parametrize(
    ("options", "cuts"),
    [
        ({"split_by": "date"}, {"valid": "2024-03-03", "test": "2024-03-04"}),
        ({"split": "2024-03-03/2024-03-04"}, {"valid": "2024-03-03", "test": "2024-03-04"}),
        ({"split_by": "last"}, {}),
    ],
)
def test_the_last_days_are_held_out_whole(options, cuts):
    data = Dataset.from_tables(FOUR_DAYS, **options)
    assert [set(data.times(split) - MARCH) for split in SPLITS] == [{0, DAY}, {2 * DAY}, {3 * DAY}]
    assert data.summary()["cuts"] == cuts
    later = data.updated(frame("user item date", [(user, 9, "2024-03-05") for user in range(5)]))
    assert set(later.times("test")) == {MARCH + 4 * DAY}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "2024-03-04/2024-03-03"}, "two dates in order"),
        ({"split": "2024-03-03/2024-03-04", "split_by": "last"}, "go only with --split-by date"),
        ({"split": "2023-01-01/2023-02-01"}, "none is before the first date"),
        ({"split_by": "last", "columns": {"timestamp": "none"}}, "needs a timestamp column"),
    ],
)
def test_a_split_that_cannot_be_made(options, message):
    with pytest.raises(DglkgError, match=message):
        Dataset.from_tables(FOUR_DAYS, **options)


@pytest.mark.parametrize("split_by", ["time", "last"])
def test_a_basket_is_never_divided(split_by):
    data = Dataset.from_tables(shop_log(2, 500), split_by=split_by, split="60/20/20")
    moments = [{(user, time) for user, _, time in events(data, split)} for split in SPLITS]
    assert all(moments) and sum(map(len, moments)) == len(set.union(*moments)) and data.is_split_in_time


@pytest.mark.parametrize(
    ("time_of", "method"),
    [
        (lambda user, n: MARCH + 100 * n + user, "date"),  # Everyone keeps coming.
        (lambda user, n: MARCH + 100 * user + n, "time"),  # Each comes once.
        (lambda user, n: n, "time"),  # Each user's times only count their events.
        (lambda user, n: MARCH, "random"),
    ],
)
def test_the_default_split_suits_the_log(time_of, method):
    rows = frame("user item time", [(user, n, time_of(user, n)) for user in range(30) for n in range(10)])
    summary = Dataset.from_tables(rows).summary()
    assert (summary["split_by"], summary["events"]) == (method, {"train": 240, "valid": 30, "test": 30})
    assert Dataset.from_tables(rows, test=frame("user item", [(0, "new")])).summary()["split_by"] == "item"


@pytest.mark.parametrize("split_by", ["date", "time", "last"])
def test_a_return_after_the_test_changes_no_earlier_split(split_by):
    rows = [(user, item, MARCH + item, 1) for user in range(12) for item in range(11)]
    rows += [(user, user % 3, MARCH + 20, -1) for user in range(12)]
    data = Dataset.from_tables(frame("user item time quantity", rows), split_by=split_by)
    returned = {(str(user), str(user % 3)) for user in range(12)}
    assert returned < pairs(data.merged("valid"), "train") and not returned & pairs(
        data.merged("valid", "test")
    )


def test_exports_that_overlap_at_their_ends():
    rows = frame("user item time quantity", [("u", "a", 1, 2), ("u", "a", 2, -1), ("v", "b", 3, 1)])
    assert pairs(whole(rows[:2]).updated(rows[1:])) == pairs(whole(rows)) == {("u", "a"), ("v", "b")}
    days = frame("user item time", [(n % 7, n, MARCH + n // 30 * DAY) for n in range(300)])
    data = whole(days[:100])
    for start in (25, 70, 125, 200):
        data = data.updated(days[start : start + 100])
    assert events(data) == events(whole(days))


def test_only_a_split_that_was_folded_in_stays_empty():
    data, later = Dataset.from_tables(FOUR_DAYS[:5], split_by="date"), FOUR_DAYS[5:]
    assert list(data.updated(later).summary()["events"].values()) == [10, 5, 5]
    assert list(data.merged("valid", "test").updated(later).summary()["events"].values()) == [20, 0, 0]


def test_dates_add_nothing_to_your_own_test():
    data = Dataset.from_tables(FOUR_DAYS, test=frame("user item", ["0z"]), split="2024-03-03/2024-03-04")
    assert list(data.summary()["events"].values()) == [10, 10, 1]


def test_a_header_alone_is_refused():
    with pytest.raises(DglkgError, match="it has no rows"):
        Dataset.from_tables(frame("user item event rating weight quantity time", []))
