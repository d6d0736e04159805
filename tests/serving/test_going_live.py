"""A real server with a journal, and the nightly update that feeds it."""

import json
import resource
import shutil

import httpx
import numpy as np
import pandas as pd
import pytest

import dglkg
from dglkg.data.demo import demo_catalogue
from dglkg.data.journal import Event
from dglkg.registry import BUILT_IN
from dglkg.training import update as updating
from tests.serving.nights import survive
from tests.serving.servers import eventually, metric, repoint, running
from tests.support import small, tables


def add(journal, pairs):
    journal.add([Event(*pair) for pair in pairs], [None] * len(pairs))


def count_events(run):
    return len(dglkg.Dataset.load(run).timeline)


def test_kills_lose_no_event_and_bring_no_one_back(runs, tmp_path):
    assert survive(runs["itemknn"], tmp_path, kills=2, erasure_chance=0.05)["events"]


def test_an_event_counts_in_the_next_list_of_another_worker(runs, tmp_path):
    """Each worker is paused in turn, so that the other must answer."""
    with running(runs["kgat"], "--journal", tmp_path / "journal.db", "--workers", 2) as server:
        workers, sent = server.workers(), []
        for turn in range(4):
            workers[turn % 2].suspend()
            try:
                eventually(lambda: workers[turn % 2].status() == "stopped")  # noqa: B023
                answer = httpx.post(
                    f"{server.url}/recommend", json={"user": "new", "only_seen": True}, timeout=60
                )
                assert sorted(row["item"] for row in answer.json()["recommendations"]) == sent
                sent.append(f"i{turn}")
                events = {"events": [{"user": "new", "item": sent[-1]}]}
                httpx.post(f"{server.url}/events", json=events, timeout=60).raise_for_status()
            finally:
                workers[turn % 2].resume()


def test_a_full_disk_refuses_writes_while_lists_are_served(runs, tmp_path):
    """The kernel refuses to let the workers' files grow, as it does on a full disk."""
    flags = "--journal", tmp_path / "journal.db", "--log-answers", tmp_path / "answers.jsonl"
    with running(runs["kgat"], *flags) as server, httpx.Client(base_url=server.url, timeout=60) as client:

        def send(item):
            return client.post("/events", json={"events": [{"user": "new", "item": item}]})

        def liked():
            answer = client.post("/recommend", json={"user": "new", "only_seen": True}).raise_for_status()
            return sorted(row["item"] for row in answer.json()["recommendations"])

        assert send("i1").status_code == 200 and liked() == ["i1"]
        [worker] = server.workers()
        room = (tmp_path / "answers.jsonl").stat().st_size + 20
        worker.rlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        refusal = send("i2")
        assert refusal.status_code == 507 and "journal.db cannot be used: disk" in refusal.json()["detail"]
        assert liked() == ["i1"] and metric(client.get("/metrics").text, "dglkg_unlogged_answers_total") == 1
        worker.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert send("i3").status_code == 200 and liked() == ["i1", "i3"]
    assert len(list(map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines()))) == 2


def test_the_server_follows_a_folder_and_a_rollback_brings_no_one_back(data, runs, tmp_path):
    run, link = shutil.copytree(runs["popularity"], tmp_path / "run"), tmp_path / "live"
    link.symlink_to(run)
    dglkg.update(runs["itemknn"], tmp_path / "without", forget_users=["u3"])
    with running(link) as server:

        def serves(name, model):
            health = httpx.get(f"{server.url}/health", timeout=60).json()
            return (health["run"], health["model"]) == (name, model)

        def unknown():
            return httpx.post(f"{server.url}/recommend", json={"user": "u3"}, timeout=60).json()["unknown"]

        dglkg.train(small("walk"), data, run, overwrite=True)
        eventually(lambda: serves("run", "walk"))
        assert unknown() == []
        for target, model in ((tmp_path / "without", "itemknn"), (run, "walk")):
            repoint(link, target)
            eventually(lambda: serves(target.name, model))  # noqa: B023
            assert unknown() == ["u3"]


def test_a_refused_night_loses_no_row_and_counts_none_twice(cli, journal, tmp_path):
    data, random = demo_catalogue(), np.random.default_rng(0)
    items = data.ids[data.catalogue.rows].to_pylist()
    dglkg.train(dglkg.WalkConfig(), data, "first")
    (link := tmp_path / "live").symlink_to("first")
    night = "update", link, "--journal", journal.path, "--publish", link, "--out"

    add(journal, [("new", items[0])] * 3)
    assert cli(*night, "monday", "--json")["published"] and link.readlink().name == "monday"
    bots = [f"bot {n}" for n in range(3_000)]
    add(
        journal,
        [("new", items[0]), *zip(random.choice(bots, 60_000), random.choice(items, 60_000), strict=True)],
    )
    assert "fell by" in cli(*night, "tuesday", code=3) and link.readlink().name == "monday"
    assert count_events("tuesday") == count_events("first") + 60_004

    journal.forget(bots)
    assert cli(*night, "wednesday", "--json")["published"] and link.readlink().name == "wednesday"
    assert count_events("wednesday") == count_events("first") + 4


@pytest.mark.parametrize(("new_items", "is_published"), [(5, True), (30, False)])
def test_some_new_stock_is_no_reason_to_refuse(new_items, is_published, tmp_path):
    """Each taste has 60 items, of which some come late. A random split's validation cannot hold those."""
    random, users = np.random.default_rng(0), np.arange(4_000).repeat(25)
    places = random.integers(60, size=len(users))
    log, is_late = pd.DataFrame({"user": users, "item": users % 10 * 60 + places}), places < new_items
    dglkg.train(dglkg.ItemKNNConfig(), dglkg.Dataset.from_tables(log[~is_late]), tmp_path / "first")
    changes = {"interactions": log[is_late], "publish": tmp_path / "live"}
    result = dglkg.update(tmp_path / "first", tmp_path / "new", **changes)
    assert result["valid"]["ndcg@20"] < 0.9 * result["valid_before"]["ndcg@20"]
    assert result["published"] == is_published


def test_a_flood_at_the_end_of_the_day_is_checked_too(journal, tmp_path):
    """After `--fold-in`, only new events can validate. Customers like the first items, and bots the last."""
    random = np.random.default_rng(0)
    log = pd.DataFrame({"user": np.arange(2_000) % 200, "item": random.geometric(0.1, 2_000) % 60})
    log["time"] = np.where(log.index == 0, 4e9, 1.6e9 + log.index)  # One wrong date must not hide the news.
    data = dglkg.Dataset.from_tables(log, items=pd.DataFrame({"item": range(100)}))
    dglkg.train(dglkg.PopularityConfig(), data, tmp_path / "first", fold_in=True)
    add(journal, [(str(user), str(random.geometric(0.1))) for user in range(200)])
    changes = {"journal": journal.path, "publish": tmp_path / "live"}
    assert dglkg.update(tmp_path / "first", tmp_path / "calm", **changes)["published"]
    add(journal, [(f"bot {bot}", str(item)) for bot in range(20) for item in [*range(70, 100)] * 50])
    assert not dglkg.update(tmp_path / "first", tmp_path / "flooded", **changes)["published"]


@pytest.mark.parametrize("model", BUILT_IN)
def test_every_model_learns_from_a_journal(model, runs, journal, tmp_path):
    add(journal, [("new", "i1"), ("new", "fresh", "buy", 5, 2), ("u3", "fresh", "view")])
    journal.forget(["u4"])
    dglkg.update(runs[model], tmp_path / "new", journal=journal.path, epochs=1)
    rows = dglkg.load(tmp_path / "new").recommend(
        ["new", "u4"], only_seen=True, skip_unknown=True, explain=True
    )
    assert sorted(rows["item"]) == ["fresh", "i1"] and rows.attrs["unknown"] == ["u4"]


@pytest.mark.parametrize("model", ["kgat", "hybrid"])
def test_odd_nights_are_published(model, journal, tmp_path):
    log = tables()["interactions"]
    log["time"] = 1.6e9 + 3600 * log.groupby("user").cumcount()
    dglkg.train(small(model), dglkg.Dataset.from_tables(log), tmp_path / "first", fold_in=True)
    (link := tmp_path / "live").symlink_to("first")
    nights = {
        "empty": lambda: None,
        "newcomers": lambda: add(journal, [(f"new {n}", f"i{n % 5}") for n in range(30)]),
        "erasures": lambda: journal.forget(["u1", "never seen"]),
        "one": lambda: add(journal, [("u2", "fresh", "buy")]),
    }
    for name, happen in nights.items():
        happen()
        assert dglkg.update(link, tmp_path / name, journal=journal.path, publish=link)["published"]
    data = dglkg.Dataset.load(link)
    assert len(data.train) == len(data.timeline) == len(log) - 7 + 31


def test_users_that_an_update_forgets_leave_the_journal_too(runs, journal, tmp_path):
    add(journal, [("u3", "i1"), ("new", "i1"), ("u4", "i1")])
    dglkg.update(runs["popularity"], tmp_path / "new", journal=journal.path, forget_users=["u3", "new"])
    assert journal.backlog(0).events["user"].to_pylist() == ["u4"] and journal.is_erased("u3")


def test_a_resumed_night_leaves_later_events_for_the_next(runs, journal, tmp_path):
    add(journal, [("new", "i1")])
    dglkg.update(runs["kgat"], tmp_path / "a", journal=journal.path)
    add(journal, [("new", "i1")])
    dglkg.update(runs["kgat"], tmp_path / "a", journal=journal.path, resume=True)
    dglkg.update(tmp_path / "a", tmp_path / "b", journal=journal.path)
    assert [count_events(tmp_path / name) - count_events(runs["kgat"]) for name in "ab"] == [1, 2]


def test_publishing_replaces_only_a_link_that_no_one_has_moved(runs, tmp_path, monkeypatch):
    rows, link = pd.DataFrame({"user": ["new"], "item": ["i1"]}), tmp_path / "live"
    for wrong in (runs["walk"], tmp_path / "absent/live", tmp_path / "new"):
        with pytest.raises(dglkg.DglkgError, match="takes a link|leads to"):
            dglkg.update(runs["walk"], tmp_path / "new", interactions=rows, publish=wrong)
    assert not list(tmp_path.iterdir())
    assert dglkg.update(runs["walk"], tmp_path / "new", interactions=rows, publish=link)["published"]

    train_in = updating.train_in
    monkeypatch.setattr(
        updating, "train_in", lambda *given, **named: repoint(link, runs["walk"]) or train_in(*given, **named)
    )
    assert not dglkg.update(link, tmp_path / "newer", interactions=rows, publish=link)["published"]
    assert link.resolve() == runs["walk"]


def test_the_journal_and_the_log_cannot_harm_another_file(cli, runs, tmp_path):
    (tmp_path / "log.csv").write_text("user,item\n" * 50)
    for flags, cause in [
        (["--journal", runs["walk"] / "journal.db"], "inside the input"),
        (["--journal", "a.db", "--log-answers", "a.db"], "would replace"),
        (["--log-answers", "log.csv"], "not a log of answers"),
    ]:
        assert cause in cli("serve", runs["walk"], "--port", 0, *flags, code=2)
