"""The HTTP routes, in this process."""

import asyncio
import json
import re
import threading
from unittest.mock import ANY

import httpx
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import dglkg
from dglkg.registry import model_names
from dglkg.serving.http import limits
from dglkg.serving.http.app import create_app
from dglkg.serving.http.guard import Access
from dglkg.serving.http.metrics import Metrics
from dglkg.serving.http.served_run import ServedRun, Wording
from tests.serving.servers import metric
from tests.support import ROOT

IDS = {"request": ANY, "run": ANY}


def client_of(run, token=None):
    return TestClient(create_app(run, Metrics(1), Access(token)), "http://127.0.0.1")


@pytest.fixture(scope="module")
def served(runs):
    return ServedRun(runs["kgat"], Wording())


@pytest.fixture
def client(served):
    return client_of(served)


@pytest.mark.parametrize("name", model_names())
def test_answers_equal_pythons_and_name_no_other_user(runs, name):
    client, model = client_of(ServedRun(runs[name], Wording())), dglkg.load(runs[name], threads=1)
    rules = {"k": 4, "exclude": ["i2"], "where": {"r0": ["e0", "e1", "e3"]}, "max_per": {"r1": 1}}
    bodies = {}, {"only_seen": True}, {"liked": ["i22"], **rules}
    for user, body in ((None, {"liked": ["i1", "i5", "i1"]}), *(("u3", body) for body in bodies)):
        wanted = model.recommend(user, **body).to_dict("records")
        answer = client.post("/recommend", json={"user": user, **body}).json()
        assert wanted and answer == {"recommendations": wanted, "unknown": [], **IDS}
    wanted = model.similar("i1", 3).to_dict("records")
    assert client.post("/similar", json={"items": "i1", "k": 3}).json()["similar"] == wanted
    for where in ("r0!=e1", ["r0!=e1"], {"r0!=": "e1"}):
        wanted = model.similar("i1", **rules | {"where": where}).to_dict("records")
        answer = client.post("/similar", json={"items": "i1", **rules, "where": where}).json()
        assert wanted and answer["similar"] == wanted
    pairs = [["u1", "i2"], ["u0", "i3"]]
    assert client.post("/score", json={"pairs": pairs}).json()["scores"] == model.score(pairs).to_dict(
        "records"
    )

    frame = model.recommend("u3", explain=True, paths=10)
    explained = client.post("/recommend", json={"user": "u3", "explain": True, "paths": 10})
    one = client.post("/explain", json={"user": "u3", "item": frame["item"][0], "paths": 10})
    assert [row["reason"] for row in explained.json()["recommendations"]] == list(frame["reason"])
    assert one.json()["text"] == model.explain("u3", frame["item"][0], 10).text
    assert set(re.findall(r"\bu\d+", str([explained.json(), one.json()]))) == {"u3"}


def test_unknown_ids_are_listed_and_no_history_gets_popular_items(client, served):
    popular = served.model.recommend(liked=[]).to_dict("records")
    for body, unknown in (
        (None, []),
        ({}, []),
        ({"user": 7, "liked": ["x", "\ud800"]}, ["7", "x", "\ud800"]),
    ):
        answer = client.post("/recommend", content=body if body is None else json.dumps(body))
        assert answer.json() == {"recommendations": popular, "unknown": unknown, **IDS}
    assert client.post("/similar", json={"items": ["x"]}).json() == {"similar": [], "unknown": ["x"], **IDS}
    assert client.post("/score", json={"pairs": [["x", "i1"]]}).json() == {"scores": [], "unknown": ["x"]}


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("recommend", {"k": limits.K + 1}, "body.k"),
        ("recommend", {"k": 0}, "body.k"),
        ("recommend", {"k": float("nan")}, "body.k"),
        ("recommend", {"k": limits.K_WITH_REASONS + 1, "explain": True}, "with explain"),
        ("recommend", {"liked": ["i1"] * (limits.LIKED + 1)}, "body.liked"),
        ("recommend", {"exclude": ["i1"] * (limits.LISTED_ITEMS + 1)}, "body.exclude"),
        ("recommend", {"user": ["u1", "u2"]}, "body.user"),
        ("recommend", {"where": {"colour": "red"}}, "no relation 'colour'"),
        ("recommend", {"user": "x", "skip_unknown": False}, "user 'x' is not in the data"),
        ("recommend", {"user": "u1", "explain": True, "show_users": True}, "body.show_users"),
        ("recommend", {"phrases": "phrases.toml"}, "body.phrases"),
        ("similar", {"items": ["i1"] * (limits.SIMILAR_ITEMS + 1)}, "body.items"),
        ("score", {"pairs": "pairs.csv"}, "body.pairs"),
        ("score", {"pairs": [["u1", "i1"]] * (limits.PAIRS + 1)}, "body.pairs"),
        ("explain", {"user": "u1", "item": "x"}, "item 'x' is not in the data"),
        ("explain", {"user": "u1", "item": "i1", "html": "why.html"}, "body.html"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(client, route, body, cause):
    answer = client.post(f"/{route}", content=json.dumps(body))
    assert answer.status_code == 422 and cause in answer.json()["detail"]


def test_a_body_that_is_broken_or_too_large_is_refused(client):
    for body in (b"{", b"\xff\xfe\xfd", b"[" * 100_000):
        assert client.post("/recommend", content=body).status_code in (400, 422)
    largest = b"{}".ljust(limits.BODY_BYTES)
    assert client.post("/recommend", content=largest).status_code == 200
    assert client.post("/recommend", content=largest + b" ").status_code == 413
    assert client.post("/recommend", content=iter([largest, b" "])).status_code == 413


def test_a_token_guards_everything_that_holds_data(served):
    client = client_of(served, "secret")
    schema = client.get("/openapi.json").json()
    assert client.get("/").status_code == client.get("/health").status_code == 200
    for path in schema["paths"].keys() - {"/health"}:
        ((method, operation),) = schema["paths"][path].items()
        assert operation["security"] == [{"token": []}]
        for header in (b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer s\xe9cret"):
            assert client.request(method, path, headers={"Authorization": header}).status_code == 401
    assert client.post("/recommend", headers={"Authorization": "Bearer secret"}).status_code == 200


def test_a_request_cannot_show_what_the_server_hides(runs, client):
    def relations(client, **body):
        rows = client.post("/recommend", json={"user": "u3", "explain": True, "paths": 10, **body}).json()
        return {
            name for row in rows["recommendations"] for path in row["paths"] for name in path["relations"]
        }

    hiding = client_of(ServedRun(runs["kgat"], Wording(hide_relations="r0")))
    assert {"r0", "r1"} <= relations(client)
    assert "r1" in relations(hiding) and "r0" not in relations(hiding, hide_relations=[])
    assert not {"r0", "r1"} & relations(hiding, hide_relations=["r1"])


def test_items_are_found_by_the_words_of_their_names(client, served):
    def found(text):
        return [row["item"] for row in client.get("/items", params={"search": text, "k": 50}).json()["items"]]

    assert sorted(found("2 FILM")) == ["i12", "i2", "i20", "i21", "i22", "i23"]
    assert found("i17") == ["i17"] and found(".*") == []
    assert found("") == list(served.model.recommend(liked=[], k=50)["item"])


def test_health_and_metrics_describe_the_run_and_the_requests(client):
    health = client.get("/health").json()
    assert (health["run"], health["model"], health["users"], health["items"]) == ("kgat", "kgat", 30, 24)
    for k in (1, 2, 0):
        client.post("/recommend", json={"k": k})
    client.get("/nothing")
    text = client.get("/metrics").text
    assert metric(text, 'dglkg_requests_total{route="/recommend",status="200"}') == 2
    assert metric(text, 'dglkg_requests_total{route="/recommend",status="422"}') == 1
    assert metric(text, 'dglkg_requests_total{route="other",status="404"}') == 1
    assert metric(text, 'dglkg_request_seconds_bucket{le="+Inf",route="/recommend"}') == 3
    assert metric(text, 'dglkg_request_seconds_count{route="/recommend"}') == 3
    assert metric(text, f'dglkg_run_info{{id="{health["id"]}",model="kgat",run="kgat"}}') == 1


def test_the_manual_lists_the_metrics_with_their_labels():
    text = Metrics(1).text({"run": 'a "b"\n\udcff', "id": "0", "model": "kgat"}).decode()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    given = {re.sub("_(bucket|count|sum)$", "", each.name): each.labels.keys() - {"le"} for each in samples}
    section = (ROOT / "docs/serving.md").read_text().partition("### Watching it")[2]
    stated = re.findall(r"`(dglkg_\w+)\{?([\w, ]*)", section)
    assert given == {name: set(labels.replace(",", "").split()) for name, labels in stated}
    assert samples[-1].labels["run"] == 'a "b"\n?'


def test_a_full_queue_answers_503_at_once_and_a_late_turn_does_too(served, monkeypatch):
    begun, released = threading.Event(), threading.Event()
    monkeypatch.setattr(
        served, "recommend", lambda request: begun.set() or released.wait(60) and {"recommendations": []}
    )
    monkeypatch.setattr(limits, "QUEUE_LENGTH", 2)
    transport = httpx.ASGITransport(create_app(served, Metrics(1), Access()))

    async def overload():
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            first = asyncio.create_task(client.post("/recommend"))
            await asyncio.to_thread(begun.wait, 60)
            monkeypatch.setattr(limits, "QUEUE_SECONDS", 0)
            others = [asyncio.create_task(client.post("/recommend")) for _ in range(2)]
            (refused,), (waiting,) = await asyncio.wait(others, return_when=asyncio.FIRST_COMPLETED)
            assert refused.result().status_code == 503 and refused.result().headers["Retry-After"]
            assert "busy" in refused.result().json()["detail"]
            assert (await client.get("/health")).status_code == 200 and not waiting.done()
            released.set()
            assert (await first).status_code == 200 and (await waiting).status_code == 503

    asyncio.run(overload())


def test_a_body_that_stalls_is_given_up_on(served, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.01)
    transport = httpx.ASGITransport(create_app(served, Metrics(1), Access()))

    async def stalling():
        yield b"{"
        await asyncio.sleep(60)

    client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
    assert asyncio.run(client.post("/recommend", content=stalling())).status_code == 408


def test_the_manual_states_the_limits():
    section = (ROOT / "docs/serving.md").read_text().partition("### Limits")[2].partition("\n#")[0]
    stated = set(re.findall(r"\d[\d,]*\d|\d", section))
    assert {f"{value:,}" for name, value in vars(limits).items() if name.isupper()} <= stated


@pytest.mark.parametrize(
    ("access", "own", "foreign"),
    [
        (
            Access(),
            ["localhost", "LOCALHOST.:8000", "127.0.0.1:8000", "[::1]:8000", "[::1]"],
            [
                "shop.example",
                "localhost.shop.example:8000",
                "127.0.0.1.shop.example",
                "192.0.2.1",
                "0.0.0.0",
                ".localhost",
                "",
            ],
        ),
        (
            Access(None, frozenset({"proxy.example"}), False),
            ["Proxy.example:443", "192.0.2.1"],
            ["shop.example"],
        ),
        (Access("secret"), ["shop.example"], []),
    ],
)
def test_a_server_with_no_token_answers_only_to_its_own_names(served, access, own, foreign):
    client = TestClient(create_app(served, Metrics(1), access), headers={"Authorization": "Bearer secret"})
    for host in own + foreign:
        for method, path in (("POST", "/recommend"), ("GET", "/"), ("GET", "/health"), ("GET", "/metrics")):
            answer = client.request(method, path, headers={"Host": host})
            assert answer.status_code == (200 if host in own else 403), host
    counts = client.get("/metrics", headers={"Host": "localhost"}).text
    assert metric(counts, 'dglkg_requests_total{route="/recommend",status="403"}') == len(foreign)
