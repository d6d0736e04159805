"""Load a server on loopback: its rate and latency, or with --switches a soak across changes of run.

python -m tests.benchmarks.serving_http RUN --requests 10000
python -m tests.benchmarks.serving_http RUN --other RUN2 --requests 50000 --switches 10

Half the requests are for known users and half for visitors. No request is retried, and every answer is
compared with Python's. The client speaks HTTP itself, since a library would cost as much as the server.
It goes on past --requests if the last switch has not finished by then.
"""

import asyncio
import json
import tempfile
import time
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil

import dglkg
from tests.benchmarks.common import options, show
from tests.serving.servers import eventually, metric, repoint, running

PEOPLE = 200


def cases(runs):
    """Request bodies, each with the rows that Python gives for it from each run."""
    models = [dglkg.load(run, device="cpu", threads=1) for run in runs]
    data, found = models[0]._data, []
    for user in np.random.default_rng(0).permutation(np.unique(data.train[:, 0]))[:PEOPLE]:
        name, columns = data.ids[user].as_py(), data.history[[user]].indices[:10]
        liked = data.ids.take(data.catalogue.nodes(columns)).to_pylist()
        found.append(({"user": name}, [model.recommend(name).to_dict("records") for model in models]))
        found.append(
            ({"liked": liked}, [model.recommend(liked=liked).to_dict("records") for model in models])
        )
    return found


async def post(reader, writer, body):
    """The status, the body, and whether the server asks us to close the connection."""
    content = json.dumps(body).encode()
    head = f"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
    writer.write(head.encode() + content)
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().splitlines()
    headers = dict(line.split(": ", 1) for line in lines)
    answer = json.loads(await reader.readexactly(int(headers["content-length"])))
    return int(status.split()[1]), answer, headers.get("connection") == "close"


async def customer(url, numbers, switched, results):
    """One connection's requests. Appends the time of each, and whether its answer was right."""
    address, connection = urlsplit(url), None
    while (number := next(numbers)) < chosen.requests or not switched.is_set():
        (body, wanted), start = CASES[number % len(CASES)], time.perf_counter()
        try:
            connection = connection or await asyncio.open_connection(address.hostname, address.port)
            status, answer, should_close = await post(*connection, body)
            is_right = status == 200 and answer["recommendations"] in wanted
        except (OSError, asyncio.IncompleteReadError):
            is_right, should_close = False, True
        results.append((time.perf_counter() - start, is_right))
        if should_close and connection:
            connection[1].close()
            connection = None
    if connection:
        connection[1].close()


def family_mb(server):
    """The memory of the server's processes, counting each shared page once."""
    family = [psutil.Process(server.process.pid), *server.workers()]
    return sum(process.memory_full_info().pss for process in family) / 2**20


def switches(server):
    return metric(httpx.get(f"{server.url}/metrics", timeout=60).text, "dglkg_switches_total")


def switch(server, link, target):
    """Switch runs, and return the memory once the old workers have gone."""
    before = switches(server)
    repoint(link, target)
    eventually(lambda: switches(server) > before and len(server.workers()) == chosen.workers, 600)
    return family_mb(server)


async def load(server, link):
    numbers, results, memory = count(), [], [family_mb(server)]
    switched = asyncio.Event()
    customers = asyncio.gather(
        *(customer(server.url, numbers, switched, results) for _ in range(chosen.connections))
    )
    for done in range(chosen.switches):
        while len(results) < chosen.requests * (done + 0.5) / (chosen.switches + 1):
            await asyncio.sleep(0.05)
        memory.append(await asyncio.to_thread(switch, server, link, RUNS[(done + 1) % len(RUNS)]))
    switched.set()
    await customers
    return results, [*memory, family_mb(server)]


if __name__ == "__main__":
    chosen = options(
        __doc__, "run", threads=1, other="", requests=10_000, connections=4, workers=1, switches=0
    )
    RUNS = [Path(run).resolve() for run in (chosen.run, chosen.other) if run]
    CASES = cases(RUNS)
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "live")
        link.symlink_to(RUNS[0])
        with running(link, "--workers", chosen.workers) as server:
            start = time.perf_counter()
            results, memory = asyncio.run(load(server, link))
            seconds = time.perf_counter() - start
            cpu = sum(sum(worker.cpu_times()[:2]) for worker in server.workers())
    times, is_right = np.array(results).T
    figures = {
        "requests": len(results),
        "lost or wrong": (is_right == 0).sum(),
        "a second": len(results) / seconds,
        "median ms": 1e3 * np.median(times),
        "99th percentile ms": 1e3 * np.percentile(times, 99),
        "slowest ms": 1e3 * times.max(),
    }
    if not chosen.switches:
        figures["workers' CPU ms a request"] = 1e3 * cpu / len(results)
    show({f"{chosen.connections} connections": figures})
    print("MB at the start, after each switch, and at the end:", *(f"{each:.0f}" for each in memory))
