"""A real server, and clients that are slow, silent, malformed or too many."""

import http.client
import json
import resource
import select
import signal
import socket
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest

from dglkg.serving.http import limits
from tests.serving.servers import eventually, metric, running

HALF_THE_HEADERS = b"GET /health HTTP/1.1\r\nHost: localhost\r\n"
HEALTH = HALF_THE_HEADERS + b"\r\n"
POST = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\n"
HALF_THE_BODY = POST + b"Content-Length: 2\r\n\r\n{"
PATIENT = "limits.HEADER_SECONDS = limits.BODY_SECONDS = limits.IDLE_SECONDS = 600"
# A request for three items outlasts the deadlines, and one for four has an answer that fills every buffer.
IMPATIENT = """
import time
from dglkg.serving.http.served_run import ServedRun
limits.HEADER_SECONDS = limits.READING_SECONDS = 1
limits.IDLE_SECONDS = 600
ServedRun.similar = lambda _, request: {"similar": time.sleep(2) if request.k == 3 else "x" * 2**24}
"""


class Clients(ExitStack):
    def __init__(self, server):
        super().__init__()
        self.server = server

    def send(self, data):
        """A new connection on which `data` has been sent."""
        address = "127.0.0.1", httpx.URL(self.server.url).port
        connection = self.enter_context(socket.create_connection(address, 60))
        connection.sendall(data)
        return connection

    def count(self, name):
        return metric(httpx.get(f"{self.server.url}/metrics", timeout=60).text, f"dglkg_{name}")

    def dropped(self, reason):
        return self.count(f'dropped_connections_total{{reason="{reason}"}}')


@contextmanager
def serving(run, before):
    with running(run, before=before) as server, Clients(server) as clients:
        yield clients
    assert "Traceback" not in server.process.communicate()[1]


@pytest.fixture(scope="module")
def clients(runs):
    with serving(runs["popularity"], IMPATIENT) as clients:
        yield clients


def status_of(connection):
    answer = http.client.HTTPResponse(connection)
    answer.begin()
    answer.read()
    return answer.status


def is_closed(connection):
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    try:
        return bool(poll.poll(0)) and not connection.recv(1)
    except ConnectionError:
        return True


def test_headers_that_do_not_arrive_end_the_connection(clients):
    before = clients.dropped("late_headers")
    silent, half, trickling = clients.send(b""), clients.send(HALF_THE_HEADERS), clients.send(POST + b"X: ")
    second = clients.send(HEALTH + HALF_THE_HEADERS)
    refused = clients.send(POST + b"Content-Length: 9000000\r\n\r\n")
    assert (status_of(second), status_of(refused)) == (200, 413)

    def all_are_closed():
        for connection in (trickling, refused):
            with suppress(ConnectionError):
                connection.send(b"x")
        return all(map(is_closed, (silent, half, trickling, second, refused)))

    eventually(all_are_closed, 30)
    assert clients.dropped("late_headers") == before + 5


def test_a_connection_in_use_outlasts_the_deadline(clients):
    body = json.dumps({"items": "i1", "k": 3}).encode()
    connection = clients.send(HALF_THE_BODY)
    time.sleep(1.5)
    connection.sendall(b"}" + POST.replace(b"recommend", b"similar"))
    assert status_of(connection) == 200
    connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    assert status_of(connection) == 200
    connection.sendall(HEALTH)
    assert status_of(connection) == 200
    connection.close()


def test_an_answer_that_is_not_read_ends_the_connection(clients):
    body = json.dumps({"items": "i1", "k": 4}).encode()
    head = POST.replace(b"recommend", b"similar") + b"Content-Length: %d\r\n" % len(body)
    request, last_request = head + b"\r\n" + body, head + b"Connection: close\r\n\r\n" + body
    connections = [clients.send(data) for data in (request, request + HEALTH, last_request)]
    eventually(lambda: clients.dropped("unread_answer") == 3, 30)
    for connection in connections:
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            status_of(connection)


@pytest.mark.parametrize(
    ("sent", "route"),
    [
        (b"hello\r\n\r\n", "other"),
        (HALF_THE_HEADERS + b"X: " + b"x" * 20_000, "other"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nhello\r\n", "/recommend"),
    ],
    ids=["not HTTP", "long headers", "broken chunk"],
)
def test_a_malformed_request_is_counted_once(clients, sent, route):
    def counts():
        routes = "other", "/recommend"
        return {each: clients.count(f'requests_total{{route="{each}",status="400"}}') for each in routes}

    wanted = counts()
    wanted[route] += 1
    assert status_of(clients.send(sent)) == 400
    eventually(lambda: counts() == wanted, 30)


def test_an_old_worker_answers_once_more_and_closes(runs):
    with serving(runs["popularity"], PATIENT) as clients:
        kept = clients.send(HEALTH)
        assert status_of(kept) == 200
        clients.server.process.send_signal(signal.SIGHUP)
        eventually(lambda: clients.count("switches_total") == 1)
        kept.sendall(HEALTH)
        answer = http.client.HTTPResponse(kept)
        answer.begin()
        assert (answer.status, answer.getheader("Connection")) == (200, "close")


@pytest.mark.parametrize("files", [1024, 256])
def test_idle_connections_make_room_for_a_request(runs, files):
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 2048), most))  # for the clients' ends
    setup = f"{PATIENT}\nimport resource\nresource.setrlimit(resource.RLIMIT_NOFILE, ({files}, {files}))"
    with serving(runs["popularity"], setup) as clients:
        oldest = [clients.send(data) for data in (b"", HALF_THE_HEADERS, HALF_THE_BODY, HEALTH)]
        assert status_of(oldest[-1]) == 200
        # While the worker is paused, connections gather in the backlog, and then reach it all at once.
        (worker,) = clients.server.workers()
        worker.suspend()
        try:
            crowd = [clients.send(b"") for _ in range(min(files, limits.CONNECTIONS) + 50)]
        finally:
            worker.resume()
        assert status_of(clients.send(HEALTH)) == 200
        dropped = clients.dropped("too_many")
        eventually(lambda: sum(map(is_closed, oldest + crowd)) == dropped, 30)
        assert all(map(is_closed, oldest)) and not is_closed(crowd[-1])
        assert len(oldest + crowd) - dropped <= limits.CONNECTIONS
        assert worker.num_fds() > files - 150  # It drops no more than it must.
