"""`dglkg serve` as a real process: switching runs, its workers, and where it agrees to listen."""

import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

import dglkg
from dglkg.serving import serve
from tests.serving.servers import eventually, metric, repoint, running

BODY = {"user": "u3", "k": 3}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_it_switches_runs_without_losing_a_request(runs, tmp_path):
    wanted = {
        name: dglkg.load(runs[name], threads=1).recommend("u3", 3).to_dict("records")
        for name in ("kgat", "popularity")
    }
    damaged, link = shutil.copytree(runs["kgat"], tmp_path / "mended"), tmp_path / "live"
    for weights in damaged.glob("checkpoints/*/weights-*"):
        weights.write_bytes(b"half a file")
    link.symlink_to(runs["kgat"])
    headers, done = {"Authorization": "Bearer secret"}, threading.Event()

    with running(link, "--workers", 2, DGLKG_TOKEN="secret") as server, ThreadPoolExecutor(3) as pool:
        assert server.url.startswith("http://127.0.0.1:")
        client = httpx.Client(base_url=server.url, headers=headers, timeout=60)

        def answer():
            return client.post("/recommend", json=BODY).raise_for_status().json()["recommendations"]

        def count(name):
            return metric(client.get("/metrics").text, f"dglkg_{name}")

        def keep_asking(keep_alive):
            asked = 0
            closing = {} if keep_alive else {"Connection": "close"}
            with httpx.Client(base_url=server.url, headers=headers | closing, timeout=60) as own:
                while not done.wait(0.01):
                    assert own.post("/recommend", json=BODY).json()["recommendations"] in wanted.values()
                    asked += 1
            return asked

        def switched_to(name, model):
            eventually(lambda: client.get("/health").json()["run"] == name)
            return answer() == wanted[model]

        customers = [pool.submit(keep_asking, keep_alive) for keep_alive in (True, True, False)]
        try:
            assert answer() == wanted["kgat"]
            repoint(link, runs["popularity"])
            assert switched_to("popularity", "popularity")
            repoint(link, damaged)
            eventually(lambda: count("failed_switches_total") == 1)
            assert answer() == wanted["popularity"]
            shutil.copytree(runs["kgat"], damaged, dirs_exist_ok=True)
            server.process.send_signal(signal.SIGHUP)
            assert switched_to("mended", "kgat")
        finally:
            done.set()
        asked = sum(customer.result() for customer in customers)
        eventually(lambda: count('requests_total{route="/recommend"') == asked + 4)
        assert asked > 10 and count("switches_total") == 2
        assert httpx.post(f"{server.url}/recommend").status_code == 401
        pairs = client.post("/score", json={"pairs": [["u3", wanted["kgat"][0]["item"]]]}).json()["scores"]
        assert pairs[0]["score"] == pytest.approx(wanted["kgat"][0]["score"], abs=1e-4)

        client.close()
        eventually(lambda: len(server.workers()) == 2)
        for worker in server.workers():
            memory = worker.memory_full_info()
            assert memory.uss < 0.5 * memory.rss  # Most of what it maps is shared.
            worker.kill()
        client = httpx.Client(base_url=server.url, headers=headers, timeout=60)
        eventually(lambda: count("worker_restarts_total") == 2)
        assert answer() == wanted["kgat"]
        workers = server.workers()

    errors = server.process.communicate()[1]
    assert server.process.returncode == 0 and all(map(has_ended, workers))
    assert "still serving popularity" in errors and "damaged" in errors and "Traceback" not in errors


def test_workers_end_when_the_supervisor_is_killed(runs):
    with running(runs["popularity"], "--workers", 2) as server:
        workers = server.workers()
        server.process.kill()
        eventually(lambda: all(map(has_ended, workers)))
    assert len(workers) == 2


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1"])
def test_another_address_needs_a_token_or_consent(cli, runs, monkeypatch, host):
    def stop_before_binding(listener, address):
        raise dglkg.DglkgError("it would listen")

    monkeypatch.setattr(serve, "_bind", stop_before_binding)
    monkeypatch.setattr(socket, "socket", lambda *_, real=socket.socket: real())  # IPv6 may be missing.
    command = "serve", runs["popularity"], "--host", host
    monkeypatch.setenv("DGLKG_TOKEN", " ")
    assert "DGLKG_TOKEN, or give --allow-no-token" in cli(*command, code=2)
    assert "it would listen" in cli(*command, "--allow-no-token", code=2)
    monkeypatch.setenv("DGLKG_TOKEN", "secret")
    assert "it would listen" in cli(*command, code=2)


def test_a_mistake_at_the_start_is_named(cli, runs, data_folder, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli("serve", runs["popularity"], "--port", taken.getsockname()[1], code=2)
    assert "give a RUN folder" in cli("serve", data_folder, "--port", 0, code=2)
    assert "--workers must be at least 1" in cli("serve", runs["popularity"], "--workers", 0, code=2)
    assert "--port must be" in cli("serve", runs["popularity"], "--port", 70_000, code=2)
    for name in ("https://proxy.example", "a.example,b.example", "*.example", ".example", ""):
        assert "--allow-host takes one name" in cli("serve", runs["popularity"], "--allow-host", name, code=2)
    monkeypatch.setattr(serve, "find_spec", lambda name: name != "prometheus_client")
    message = cli("serve", runs["popularity"], code=2)
    assert "needs prometheus_client" in message and "dglkg[serve]" in message


def test_a_server_takes_further_names_and_another_least_number_of_people(runs):
    names = "--allow-host", "Proxy.example:443", "--allow-host", "2001:db8::1"
    with running(runs["walk"], *names, "--min-people", 100) as server:
        body = {"user": "u3", "explain": True}
        answers = [
            httpx.post(f"{server.url}/recommend", json=body, headers={"Host": host})
            for host in ("proxy.example", "[2001:db8::1]:80", "[2001:db8::2]", "shop.example")
        ]
    assert [answer.status_code for answer in answers] == [200, 200, 403, 403]
    assert "people" not in answers[0].text
    assert "people" in dglkg.load(runs["walk"]).recommend("u3", explain=True).to_json()
