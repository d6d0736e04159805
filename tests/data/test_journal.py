"""The journal keeps what it is told, and its events mean what the same rows mean in `prepare`."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from dglkg import Dataset, DglkgError
from dglkg.data import journal as journals
from dglkg.data.journal import Event, Journal, plain_id
from dglkg.data.numbering import USER
from dglkg.data.preparing import changes_to, prepare_in_memory
from dglkg.data.timeline import TEST
from dglkg.scoring.history import History
from dglkg.scoring.pieces import events_of
from dglkg.scoring.queries import VISITOR
from dglkg.serving.live import News

USERS, ITEMS = [f"u{n}" for n in range(25)], list("abcd")
CELLS = {
    "event": ["view", "Buy", "buy", "buy", "Return", "dislike", "impression", ""],
    "rating": [0.0, 1.0, 2.0, 3.0, 4.0, 4.0, 5.0, 5.0, 5.0],
    "quantity": [1.0, 1.0, 2.0, 3.0, 0.0, -1.0, -2.0],
}


def add(journal, *events, ids=None):
    return journal.add([Event(*each) for each in events], ids or [None] * len(events))


def taking(data, journal, **tables):
    inputs, options = changes_to(data, tables, None, None)
    backlog = journal.backlog(journal.mark_of(data.reading))
    return Dataset(**prepare_in_memory(inputs._replace(backlog=backlog), options))


def random_rows(random, size, columns, users, times):
    cells = {name: random.choice(CELLS[name], size) for name in columns}
    cells |= {"user": random.choice(users, size), "item": random.choice(ITEMS, size)}
    return pd.DataFrame(cells).assign(time=1.6e9 + random.choice(times, size))


def described(data, events):
    """Each event's item, time and state, and a standing like's weight and kind."""
    stands, names = events.liked_through(TEST), [name.lower() for name in data.event_names]
    kinds = [names[kind] for kind in events["kind"]] if names else [""] * len(events)
    times = events["time"] if "time" in events else np.zeros(len(events))
    columns = data.labels(events["item"]), times, events["liked"], stands, events["strength"], kinds
    return sorted(row if row[3] else row[:4] for row in zip(*columns, strict=True))


def as_served(data, journal, user):
    news = News(History.served(data, True), journal)
    return described(data, news.events(user, data.numbers_or(USER, [user], VISITOR)[0]))


def as_stored(data, user):
    numbers = data.find(USER, [user]).numbers
    return described(data, events_of(data, numbers)) if len(numbers) else []


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ((), {}),
        (("event",), {}),
        (("quantity",), {}),
        (("rating",), {}),
        (("rating",), {"min_rating": 0}),
        (("event", "quantity"), {"event_weights": "view=1,buy=5"}),
        (("event", "rating", "quantity"), {}),
        (("event", "rating", "quantity"), {"min_rating": 4, "event_weights": "view=0,buy=2,=1"}),
    ],
)
def test_an_event_means_what_its_row_would_in_prepare(columns, options, journal):
    random = np.random.default_rng(len(columns) + len(options))
    # Some events are late, and some share a moment, but none shares one with a row of the file.
    old = random_rows(random, 250, columns, USERS[:20], np.arange(0, 40, 2))
    new = random_rows(random, 250, columns, USERS, np.arange(21, 61, 2))
    data = Dataset.from_tables(old, **options)
    journal.add([Event(**row) for row in new.to_dict("records")], [None] * len(new))
    together, updated = Dataset.from_tables(pd.concat([old, new]), **options), taking(data, journal)
    for user in USERS:
        assert as_served(data, journal, user) == as_stored(together, user) == as_stored(updated, user)
        assert as_served(updated, journal, user) == as_stored(together, user)
    assert taking(updated, journal).summary()["events"] == updated.summary()["events"]


@pytest.mark.parametrize("is_timed", [True, False])
def test_events_may_have_cells_that_the_log_lacked(is_timed, journal):
    random = np.random.default_rng(0)
    old = random_rows(random, 150, (), USERS, np.arange(20))
    data = Dataset.from_tables(old if is_timed else old.drop(columns="time"))
    for columns in ((), ("event",), ("rating",), ("quantity", "event")):
        rows = random_rows(random, 60, columns, USERS, np.arange(20, 40)).to_dict("records")
        journal.add([Event(**row) for row in rows], [None] * len(rows))
    updated = taking(data, journal)
    assert updated.reading["found_middle_rating"] == 3
    for user in USERS:
        served, stored = as_served(data, journal, user), as_stored(updated, user)
        assert [row[:5] for row in served] == [row[:5] for row in stored]


def test_a_row_that_is_in_a_file_and_in_the_journal_counts_once(journal):
    def rows(*times):
        return pd.DataFrame({"user": "u", "item": "a", "quantity": 2, "price": 1, "time": times})

    data = Dataset.from_tables(rows(1.6e9))
    add(journal, ("u", "a", None, None, None, 1.6e9), ("u", "a", None, None, -1, 1.6e9))
    add(journal, ("u", "a", None, None, 2, 1.7e9), ("u", "a", None, None, 2, 1.7e9))
    first = taking(data, journal)
    assert as_served(data, journal, "u") == as_stored(first, "u") and len(first.timeline) == 4
    assert len(taking(first, journal, interactions=rows(1.7e9, 1.7e9, 1.8e9)).timeline) == 5


def test_no_event_changes_what_the_files_mean_or_stops_an_update(journal):
    log = random_rows(np.random.default_rng(0), 200, ("rating",), USERS, np.arange(20)).assign(event="buy")
    data = Dataset.from_tables(log, event_weights="buy=2")
    add(journal, ("new", "a", "buy", -3), ("new", "b", "buy", 99), ("new", "c", "share"))
    updated = taking(data, journal)
    assert all(as_stored(updated, user) == as_stored(data, user) for user in USERS)
    assert as_served(data, journal, "new") == as_stored(updated, "new") and "'share'" in str(updated.warnings)
    assert [(item, is_liked) for item, _, is_liked, *_ in as_stored(updated, "new")] == [
        ("a", False),
        ("b", True),
    ]


def test_a_return_in_a_later_file_with_no_times_finds_a_journals_purchase(journal):
    def rows(event):
        return pd.DataFrame({"user": ["u"], "item": "a", "event": event})

    data = Dataset.from_tables(pd.concat([rows("return").assign(user="v"), rows("buy").assign(item="b")]))
    add(journal, ("u", "a", "buy"), ("v", "a", "buy"))
    returned = taking(data, journal).updated(rows("return"))
    add(journal, ("u", "a", "buy"))
    for later, liked in ((returned, {"ub", "va"}), (taking(returned, journal), {"ub", "va", "ua"})):
        assert {"".join(later.labels(pair)) for pair in later.train} == liked


def test_an_id_that_ends_in_point_zero_stays_one_user(journal):
    data = Dataset.from_tables(pd.DataFrame({"user": ["1.0", "1.5", "-7.0"], "item": "a"}))
    add(journal, (plain_id("1.0"), "a"))
    journal.forget([plain_id("-7.0")])
    updated = taking(data, journal)
    assert updated.ids.to_pylist() == ["1.0", "1.5", "a"] and len(as_stored(updated, "1.0")) == 2


def test_a_user_with_too_few_items_to_be_trained_on_is_still_served(journal):
    log = pd.DataFrame([(user, item) for user in USERS for item in ITEMS], columns=["user", "item"])
    add(journal, ("new", "a"), ("gone", "a"))
    updated = taking(Dataset.from_tables(log, min_count=3), journal).updated(forget_users=["gone"])
    add(journal, ("new", "b"))
    assert not as_stored(updated, "new") and not as_served(updated, journal, "gone")
    assert [item for item, *_ in as_served(updated, journal, "new")] == ["a", "b"]


def test_nothing_is_written_to_a_journal_that_was_deleted(journal):
    journal.path.unlink()
    with pytest.raises(DglkgError, match="moved or replaced"):
        add(journal, ("u", "a"))


def test_an_erased_user_is_in_no_byte_of_the_journal_and_in_no_later_data(journal, tmp_path):
    random, users = np.random.default_rng(0), [f"customer-{n:04}@shop.example" for n in range(2_000)]
    for batch in range(30):
        chosen = random.choice(users, 1_000).tolist()
        add(
            journal,
            *((user, "a") for user in chosen),
            ids=[f"{user}/{batch}/{n}" for n, user in enumerate(chosen)],
        )
        add(journal, *[(users[batch], "a")] * 200)
        journal.forget(users[batch::60])
    erased = {user for batch in range(30) for user in users[batch::60]}
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert {user for user in users if user.encode() in stored} == set(users) - erased
    assert add(journal, (users[0], "a")) == 0

    log = pd.DataFrame({"user": [users[0], users[59]], "item": "b", "time": 4e9})
    later = taking(Dataset.from_tables(log), journal)
    assert set(later.updated(log.assign(time=5e9)).ids.to_pylist()) == {*users, "a", "b"} - erased


def test_writers_and_erasures_at_once_all_succeed(journal):
    def work(name):
        for turn in range(15):
            assert add(journal, *[(f"{name} {n}", "a") for n in range(500)], (f"{name}/{turn}", "a")) == 501
            journal.forget([f"{name}/{turn}"])
        journal.close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, "xyz"))
    assert len(journal.backlog(0).events) == 3 * 15 * 500


def test_only_events_that_are_both_learned_and_old_are_pruned(journal, monkeypatch, caplog):
    now, marks = time.time_ns(), []
    for days in (50, 40, 20):
        monkeypatch.setattr(time, "time_ns", lambda days=days: now - days * 86_400 * 10**9)
        add(journal, *[("u", f"{days} days")] * 3)
        marks += journal.backlog(0).marks.values()
    monkeypatch.setattr(journals, "ROWS_AT_ONCE", 2)
    for mark, left in zip(marks, (6, 3, 3), strict=True):
        journal.prune(mark)
        assert len(journal.backlog(0).events) == left
    for mark in marks:
        journal.warn_of_gap(mark)
    assert caplog.text.count("no longer has") == 1


def test_a_journal_that_was_restored_from_a_copy_numbers_on(journal, tmp_path):
    with closing(sqlite3.connect(journal.path)) as source:
        source.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])
    add(journal, *[("u", "a")] * 5)
    [mark] = journal.backlog(0).marks.values()
    with closing(Journal(tmp_path / "copy.db", create=True)) as copy:
        add(copy, ("u", "b"))
        assert copy.id == journal.id and copy.backlog(mark).events["item"].to_pylist() == ["b"]


def test_another_file_is_refused_and_left_as_it_is(tmp_path):
    (tmp_path / "log.csv").write_text("user,item\n" * 50)
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    for path in (tmp_path / "log.csv", tmp_path / "shop.db"):
        before = path.read_bytes()
        with pytest.raises(DglkgError, match="not a (database|journal)"):
            Journal(path, create=True)
        assert path.read_bytes() == before
    with pytest.raises(DglkgError, match="there is no journal"):
        Journal(tmp_path / "mistyped.db")
