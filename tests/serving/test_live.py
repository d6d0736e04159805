"""The routes that write, and what they change in the next list."""

import json

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import dglkg
from dglkg.registry import BUILT_IN
from dglkg.serving.http import limits
from dglkg.serving.http.app import create_app
from dglkg.serving.http.guard import Access
from dglkg.serving.http.metrics import Metrics
from dglkg.serving.http.served_run import ServedRun, Wording
from tests.serving.servers import metric
from tests.support import ROOT, small, tables

WRITES = {
    "/events": {"events": [{"user": "u1", "item": "i1"}]},
    "/hide": {"items": ["i1"]},
    "/unhide": {"items": ["i1"]},
    "/forget": {"users": ["u1"]},
}


def client_of(run, journal, token=None, answer_log=None):
    app = create_app(ServedRun(run, Wording(min_people=1), journal), Metrics(1), Access(token), answer_log)
    return TestClient(app, "http://127.0.0.1:8000")


def post(client, route, **body):
    return client.post(route, json=body).raise_for_status().json()


def send(client, user, *items, **cells):
    return post(client, "/events", events=[{"user": user, "item": item, **cells} for item in items])


def listed(client, **body):
    rows = post(client, "/recommend", **{"k": 100} | body)["recommendations"]
    return {row["item"]: row["score"] for row in rows}


@pytest.mark.parametrize("model", BUILT_IN)
def test_events_count_at_once_for_known_and_new_users(model, runs, journal):
    client = client_of(runs[model], journal)
    new = list(listed(client, user="u3"))[:2]
    wanted = {"u3": listed(client, user="u3", liked=new), "nobody": listed(client, liked=new)}
    for user in wanted:
        assert send(client, user, *new, "not out yet") == {
            "accepted": 3,
            "ignored": 0,
            "unknown": ["not out yet"],
        }
        answer = post(client, "/recommend", user=user, explain=True, skip_unknown=False)
        assert answer["unknown"] == [] and {row["user"] for row in answer["recommendations"]} == {user}
        assert listed(client, user=user) == pytest.approx(wanted[user], abs=1e-5)
        assert set(new) <= set(listed(client, user=user, only_seen=True, explain=True))
    pairs = [[user, next(iter(wanted[user]))] for user in wanted] + [["u4", "i1"]]
    scores = [row["score"] for row in post(client, "/score", pairs=pairs)["scores"]]
    for (user, item), score in zip(pairs, scores, strict=True):
        assert score == pytest.approx(listed(client, user=user, include_seen=True)[item], abs=1e-4)
        explained = post(client, "/explain", user=user, item=item)
        assert (explained["user"], explained["score"]) == (user, pytest.approx(score, abs=1e-5))


@pytest.mark.parametrize("model", ["kgat", "hybrid"])
def test_events_with_times_give_the_list_that_their_rows_would(model, journal, tmp_path):
    """One run gets the latest rows through the journal. The other has them as its test split."""
    log = tables(each=9)["interactions"]
    log = log.assign(time=1.6e9 + 3600 * log.groupby("user").cumcount(), quantity=2)
    is_late = log["time"] >= 1.6e9 + 3600 * 7
    returns = log.groupby("user").head(1).assign(time=1.7e9, quantity=[-1, -2] * 15)
    given = {"interactions": log[log["time"] < 1.6e9 + 3600 * 6], "items": tables()["items"]}
    given["valid"], late = log[log["time"] == 1.6e9 + 3600 * 6], pd.concat([log[is_late], returns])
    for name, test in (("early", None), ("all", late)):
        dglkg.train(small(model), dglkg.Dataset.from_tables(**given, test=test), tmp_path / name)
    client, wanted = client_of(tmp_path / "early", journal), dglkg.load(tmp_path / "all", threads=1)
    post(client, "/events", events=late.to_dict("records"))
    for user in ("u0", "u1", "u2", "u3"):
        for how in ({}, {"only_seen": True}, {"liked": ["i23"]}):
            rows = wanted.recommend(user, 100, **how)
            assert listed(client, user=user, **how) == pytest.approx(
                dict(rows[["item", "score"]].values), abs=1e-4
            )


@pytest.mark.parametrize("model", ["kgat", "kprn", "hybrid", "itemknn"])
def test_what_was_taken_back_is_neither_listed_nor_cited(model, runs, journal):
    client = client_of(runs[model], journal)
    had, (best, *_) = list(listed(client, user="u3", only_seen=True)), listed(client, user="u3")
    send(client, "u3", *had[:-2], event="return")
    send(client, "u3", best, event="dislike")
    assert listed(client, user="u3", only_seen=True).keys() == set(had[-2:])
    rows = post(client, "/recommend", user="u3", k=100, explain=True)["recommendations"]
    assert not {best, *had} & {row["item"] for row in rows}
    assert {path["nodes"][1] for row in rows for path in row["paths"]} <= set(had[-2:])


def test_what_someone_has_just_done_counts_most_in_data_with_no_order(tmp_path):
    """Two shops with no customer in common. A regular of one then likes two things from the other."""
    random = np.random.default_rng(0)
    rows = [
        (f"{shop}{user}", f"{shop} {item}")
        for shop in "ab"
        for user in range(60)
        for item in random.choice(30, 20)
    ]
    data = dglkg.Dataset.from_tables(pd.DataFrame(rows, columns=["user", "item"]))
    for config in (dglkg.KGATConfig(threads=1), dglkg.ItemKNNConfig()):
        dglkg.train(config, data, tmp_path / config.model)
        model = dglkg.load(tmp_path / config.model, threads=1)
        lists = [model.recommend(f"a{n}", 4, liked=["b 1", "b 2"])["item"] for n in range(30)]
        assert model.recommend("a0", 4)["item"].str.startswith("a").all()
        assert pd.concat(lists).str.startswith("b").mean() > 0.3


def test_an_id_that_was_sent_before_is_ignored(runs, journal):
    client = client_of(runs["popularity"], journal)
    assert send(client, 7, "i1", "i2", id=1)["accepted"] == 1
    assert send(client, "7.0", "i3", id="1") == {"accepted": 0, "ignored": 1, "unknown": []}
    assert list(listed(client, user=7.0, only_seen=True)) == ["i1"]


def test_times_are_read_as_in_a_log(runs, journal):
    times = [
        "2024-03-14T10:30:00+01:00",
        "2024-03-14 09:30",
        1710408600,
        "1710408600000",
        20240314093000,
        20240314,
        7,
    ]
    post(
        client_of(runs["popularity"], journal),
        "/events",
        events=[{"user": "a", "item": "i1", "time": each} for each in times],
    )
    logs = [pd.DataFrame({"user": ["a"], "item": "i1", "time": str(each)}) for each in times]
    wanted = [dglkg.Dataset.from_tables(log).times()[0] for log in logs]
    assert journal.backlog(0).events["time"].to_pylist() == wanted == [1710408600] * 5 + [1710374400, 7]


def test_a_bad_batch_is_refused_whole_with_its_cause(journal, tmp_path):
    log = tables()["interactions"].assign(event="buy")
    for name, weights in (("weighed", "buy=2"), ("plain", None)):
        dglkg.train(
            small("popularity"), dglkg.Dataset.from_tables(log, event_weights=weights), tmp_path / name
        )
    client, good = client_of(tmp_path / "weighed", journal), {"user": "u1", "item": "i1"}
    for bad, cause in [
        ({"user": " "}, "events.1.user"),
        ({"item": "a\0"}, "events.1.item"),
        ({"user": "\ud800"}, "events.1.user"),
        ({"id": "x" * 501}, "500 characters"),
        ({"rating": "good"}, "events.1.rating"),
        ({"quantity": float("nan")}, "events.1.quantity"),
        ({"time": "03/04/2024"}, "events.1: the time '03/04/2024' cannot be read"),
        ({"time": 1e300}, "cannot be read"),
        ({"event": "wish"}, "no weight for the event 'wish'"),
        ({"price": 3}, "events.1.price"),
    ]:
        response = client.post("/events", content=json.dumps({"events": [good, good | bad]}))
        assert response.status_code == 422 and cause in response.json()["detail"]
    assert "at most 1000" in client.post("/events", json={"events": [good] * (limits.EVENTS + 1)}).text
    kinds = [good | {"event": f"kind {n}"} for n in range(50)]
    assert (
        "too many kinds"
        in client_of(tmp_path / "plain", journal).post("/events", json={"events": kinds}).text
    )
    assert not len(journal.backlog(0).events)


def test_a_hidden_item_is_in_no_list_under_any_run(runs, journal):
    clients = [client_of(runs[model], journal) for model in ("kgat", "hybrid")]
    item = next(iter(listed(clients[0], user="u3", only_seen=True)))

    def places(client):
        lists = [listed(client, user="u3", **how) for how in ({"only_seen": True}, {"include_seen": True})]
        lists += [listed(client), listed(client, candidates=[item])]
        lists.append([row["item"] for row in post(client, "/similar", items="i23", k=100)["similar"]])
        lists.append([row["item"] for row in client.get("/items", params={"k": 50}).json()["items"]])
        return {item in each for each in lists}

    assert post(clients[0], "/hide", items=[item, "not out yet"])["unknown"] == ["not out yet"]
    assert [places(client) for client in clients] == [{False}] * 2
    post(clients[1], "/unhide", items=[item])
    assert [places(client) for client in clients] == [{True}] * 2


def test_an_erased_user_is_unknown_under_every_run(runs, journal):
    client = client_of(runs["kgat"], journal)
    send(client, "new", "i1")
    assert post(client, "/forget", users=["u3", "new", "mistyped"])["unknown"] == ["mistyped"]
    assert send(client, "u3", "i1")["ignored"] == 1 and not len(journal.backlog(0).events)
    for each in (client, client_of(ROOT / "tests/formats/v1/kgat", journal)):
        for user in ("u3", "new"):
            answer = post(each, "/recommend", user=user, explain=True)
            assert answer["unknown"] == [user] and all(row["fallback"] for row in answer["recommendations"])
            assert listed(each, user=user, only_seen=True) == {}
            assert post(each, "/score", pairs=[[user, "i1"]]) == {"scores": [], "unknown": [user]}
            assert "is not in the data" in each.post("/explain", json={"user": user, "item": "i1"}).text
        assert post(each, "/recommend", user="u4")["unknown"] == []


@pytest.mark.parametrize("token", [None, "secret"])
def test_who_may_write(token, runs, journal):
    client = client_of(runs["popularity"], journal, token)
    allowed = {"Authorization": f"Bearer {token}"}
    foreign = [
        {"Origin": origin} for origin in ("https://other.example", "null", "http://127.0.0.1:3000")
    ] + [{"Sec-Fetch-Site": "cross-site"}]
    for route, body in WRITES.items():
        for headers in foreign:
            assert client.post(route, json=body, headers=allowed | headers).status_code == 403
        assert not token or client.post(route, json=body).status_code == 401
    assert (
        journal.backlog(0).marks == {journal.id: 0} and not journal.hidings() and not journal.is_erased("u1")
    )
    own = allowed | {"Origin": "http://127.0.0.1:8000", "Sec-Fetch-Site": "same-origin"}
    for route, body in WRITES.items():
        assert client.post(route, json=body, headers=own).status_code == 200


def test_writes_need_a_journal(runs):
    client = client_of(runs["popularity"], None)
    for route, body in WRITES.items():
        response = client.post(route, json=body)
        assert response.status_code == 404 and "--journal" in response.json()["detail"]


def test_lists_are_logged_without_their_users_and_fallbacks_are_counted(runs, tmp_path):
    log = tmp_path / "answers.jsonl"
    client = client_of(runs["kgat"], None, answer_log=log)
    answers = [post(client, "/recommend", user=user) for user in ("u13", "u13", "u14", "stranger")]
    answers.append(post(client, "/similar", items="i1"))
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    for line, answer in zip(lines, answers, strict=True):
        assert line["items"] == [
            row["item"] for row in answer[line["route"][1:].replace("mend", "mendations")]
        ]
        assert (line["request"], line["run"]) == (answer["request"], client.get("/health").json()["id"])
    assert len({line["request"] for line in lines}) == 5 and "u1" not in log.read_text()
    assert [line["fallback"] for line in lines] == [False, False, False, True, False]
    assert metric(client.get("/metrics").text, "dglkg_fallback_share") == 0.25
