"""Kill a server and its nightly update at random, under a stream of events, and audit what is left."""

import json
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import psutil

import dglkg
from tests.serving.servers import eventually, repoint, running
from tests.support import start

FIRST_TIME = 1.7e9


class Shop:
    """Sends each request until it is acknowledged, as a real client would. An event's time is its own."""

    def __init__(self, data, seed):
        self.random, self.url, self.done = np.random.default_rng(seed), None, threading.Event()
        self.users = [*data.ids[: data.n_users].to_pylist(), *(f"newcomer {n}" for n in range(30))]
        self.items, self.events, self.erased, self.repeats = (
            data.ids[data.catalogue.rows].to_pylist(),
            [],
            [],
            0,
        )

    def send(self, client, route, body):
        while True:
            with suppress(httpx.TransportError):
                response = client.post(self.url + route, json=body)
                if response.status_code != 503:
                    return response.raise_for_status().json()
            self.repeats += 1
            time.sleep(0.05)

    def trade(self, erasure_chance):
        with httpx.Client(timeout=60) as client:
            while not self.done.wait(0.005):
                users, items = (self.random.choice(each, 5).tolist() for each in (self.users, self.items))
                batch = [
                    {"user": user, "item": item, "time": FIRST_TIME + number, "id": number}
                    for number, (user, item) in enumerate(zip(users, items, strict=True), len(self.events))
                ]
                self.send(client, "/events", {"events": batch})
                self.events += batch
                if self.random.random() < erasure_chance and len(self.erased) < len(self.users) // 3:
                    self.send(client, "/forget", {"users": users[:1]})
                    self.erased.append(users[0])

    def check_erasures(self):
        for user in self.erased[:]:
            assert httpx.post(f"{self.url}/recommend", json={"user": user}, timeout=60).json()["unknown"] == [
                user
            ]


def kill(process):
    """End a process that we started, and its children, with no warning."""
    for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


def survive(run, folder, kills, seed=0, erasure_chance=0.02):
    """Each round kills the server and an update. Some roll back to the first run, or let an update finish."""
    link, journal, random = folder / "live", folder / "journal.db", np.random.default_rng(seed)
    link.symlink_to(run)
    shop, outcomes = Shop(dglkg.Dataset.load(run), seed), Counter()

    def update(name, *flags):
        words = "update", link, "--journal", journal, "--publish", link, "--out", folder / name, "--json"
        return start(sys.executable, "-m", "dglkg", *words, *flags)

    with ExitStack() as held, ThreadPoolExecutor(1) as pool:

        def serve():
            server = held.enter_context(running(link, "--journal", journal, "--workers", 2))
            shop.url = server.url
            return server

        server, trading, seconds = serve(), pool.submit(shop.trade, erasure_chance), 5.0
        try:
            for night in range(kills):
                began, process = time.monotonic(), update(f"night-{night}")
                # An update has nothing to lose until it has claimed its folder.
                eventually(lambda: (folder / f"night-{night}").exists() or process.poll() is not None)  # noqa: B023
                claimed = time.monotonic()
                for victim in random.permutation(["server", "update"]):
                    time.sleep(random.random() * seconds / 2)
                    if victim == "server":
                        kill(server.process)
                    elif process.poll() is None:
                        kill(process)
                    outcomes[victim] += victim == "server" or process.returncode == -9
                process.communicate()
                server = serve()
                if night % 3 == 0 and link.resolve().name != f"night-{night}":
                    resumed, again = (
                        time.monotonic(),
                        update(f"night-{night}", random.choice(["--resume", "--overwrite"])),
                    )
                    errors = again.communicate()[1]
                    # An erasure since the kill changes the data, which a resume says.
                    assert again.returncode in (0, 3) or "trained on other data" in errors, errors
                    seconds = max(time.monotonic() - resumed - (claimed - began), 1)
                outcomes["published"] += link.resolve().name == f"night-{night}"
                if night % 5 == 1:
                    repoint(link, run)
                    eventually(lambda: httpx.get(f"{shop.url}/health").json()["run"] == run.name)
                shop.check_erasures()
        finally:
            shop.done.set()
        trading.result()
        shop.check_erasures()
    out, errors = update("last").communicate()
    assert json.loads(out), errors

    data = dglkg.Dataset.load(folder / "last")
    events = data.timeline.where(data.timeline["time"] >= FIRST_TIME)
    ids = (data.ids.take(events[end]).to_pylist() for end in ("user", "item"))
    wanted = [
        (each["user"], each["item"], each["time"]) for each in shop.events if each["user"] not in shop.erased
    ]
    assert sorted(zip(*ids, events["time"].tolist(), strict=True)) == sorted(wanted)
    assert shop.erased and not set(shop.erased) & set(data.ids[: data.n_users].to_pylist())
    return {**outcomes, "events": len(shop.events), "erased": len(set(shop.erased)), "repeats": shop.repeats}
