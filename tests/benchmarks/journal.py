"""How fast a server takes events in batches of 100, and what a full journal costs a request.

Two servers of RUN answer the same requests in turn. One's journal is empty, and the other's gets generated
events of random users and items. Each user is asked for once.
"""

import http.client
import json
import tempfile
import time
from pathlib import Path

import numpy as np

import dglkg
from tests.benchmarks.common import options, show
from tests.serving.servers import running

BATCH = 100


def timed_post(connection, route, body):
    text, start = json.dumps(body), time.perf_counter()
    connection.request("POST", route, text)
    response = connection.getresponse()
    answer = response.read()
    assert response.status == 200, answer
    return time.perf_counter() - start


def connect(server):
    return http.client.HTTPConnection(server.url.removeprefix("http://"))


if __name__ == "__main__":
    chosen = options(__doc__, "run", events=1_000_000, requests=1_000)
    data, random = dglkg.Dataset.load(chosen.run), np.random.default_rng(0)
    users, items = (
        np.array(data.ids[: data.n_users].to_pylist()),
        np.array(data.ids[data.catalogue.rows].to_pylist()),
    )
    with (
        tempfile.TemporaryDirectory(dir=".") as folder,
        running(chosen.run, "--journal", Path(folder, "empty.db")) as empty,
        running(chosen.run, "--journal", Path(folder, "full.db")) as full,
    ):
        connection, seconds = connect(full), []
        for _ in range(chosen.events // BATCH):
            pairs = zip(random.choice(users, BATCH), random.choice(items, BATCH), strict=True)
            batch = [{"user": user, "item": item, "id": random.bytes(16).hex()} for user, item in pairs]
            seconds.append(timed_post(connection, "/events", {"events": batch}))
        size = Path(folder, "full.db").stat().st_size / chosen.events
        rate, last_rate = BATCH / np.mean(seconds), BATCH / np.mean(seconds[-100:])
        print(f"{rate:,.0f} events a second, and {last_rate:,.0f} at the end; {size:.0f} bytes each")

        connections, rows = [connect(empty), connect(full)], {}
        asked, others = random.permutation(users)[: 2 * chosen.requests].reshape(2, -1).tolist()
        kinds = {
            "a known user": [{"user": user} for user in asked],
            "with reasons": [{"user": user, "explain": True} for user in others[::4]],
            "a visitor": [{"liked": random.choice(items, 5).tolist()} for _ in asked],
        }
        for kind, bodies in kinds.items():
            times = [[timed_post(each, "/recommend", body) for each in connections] for body in bodies]
            none, many = 1000 * np.median(times, 0)
            rows[kind] = {"empty, ms": none, "full, ms": many, "ratio": many / none}
    show(rows)
