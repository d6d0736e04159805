"""Replay a shop's last 28 days through a server: NDCG@10 for each next basket, with the journal and without.

LINES is the UCI Online Retail table. A hybrid of the days before is trained into FOLDER, unless it is there.
Each customer's lists are asked for just before their order, whose lines are then sent as events.
With `--times 0`, the events have no time, and so get the clock's.
With `--nightly 1`, the server with the journal also gets an update before each day.
"""

from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import pandas as pd

import dglkg
from tests.benchmarks.common import options, show
from tests.benchmarks.shop import DAYS, WAYS, K, ndcg
from tests.serving.servers import eventually, running

if __name__ == "__main__":
    chosen = options(__doc__, "lines", "folder", times=1, nightly=0)
    lines, run = pd.read_parquet(chosen.lines), Path(chosen.folder, "run").absolute()
    lines = lines[lines["StockCode"].str.match(r"\d{5}")]  # The other codes are fees.
    is_past = lines["InvoiceDate"] < lines["InvoiceDate"].max().ceil("D") - DAYS
    if not run.exists():
        data = dglkg.Dataset.from_tables(lines[is_past], columns={"item": "StockCode"})
        dglkg.train(dglkg.HybridConfig(threads=1), data, run, fold_in=True)

    lines = lines.dropna(subset="CustomerID").sort_values("InvoiceDate", kind="stable")
    lines = lines.assign(user=lines["CustomerID"].astype(int).astype(str), item=lines["StockCode"])
    past, coming = lines[is_past[lines.index]], lines[~is_past[lines.index]]
    had = defaultdict(set, past[past["Quantity"] > 0].groupby("user")["item"].agg(set))
    scores, came_back, today = (
        defaultdict(lambda: defaultdict(list)),
        set(),
        coming["InvoiceDate"].min().date(),
    )

    with TemporaryDirectory() as folder:
        link, journal = Path(folder, "live"), Path(folder, "journal.db")
        link.symlink_to(run)
        with (
            running(run) as still,
            running(link, "--journal", journal) as live,
            httpx.Client(timeout=60) as client,
        ):
            for (time, user), order in coming.groupby(["InvoiceDate", "user"]):
                if chosen.nightly and time.date() > today:
                    today = time.date()
                    result = dglkg.update(
                        link, Path(folder, str(today)), journal=journal, publish=link, threads=1
                    )
                    print(today, {name: result[name] for name in ("published", "change", "noise", "seconds")})
                    eventually(lambda: httpx.get(f"{live.url}/health").json()["run"] == link.resolve().name)
                bought = set(order["item"][order["Quantity"] > 0])
                for way in ("with repeats", "first purchases"):
                    how, target = WAYS[way]
                    for name, server in (("without", still), ("with", live)):
                        if wanted := target(bought, had[user]):
                            answer = client.post(
                                f"{server.url}/recommend", json={"user": user, "k": K, **how}
                            )
                            listed = [row["item"] for row in answer.json()["recommendations"]]
                            for row in [way] + [f"{way}, after an order in these days"] * (user in came_back):
                                scores[row][name].append(ndcg({user: listed}, {user: wanted}))
                events = order[["user", "item"]].assign(quantity=order["Quantity"])
                events = events.assign(time=time.isoformat()) if chosen.times else events
                client.post(
                    f"{live.url}/events", json={"events": events.to_dict("records")}
                ).raise_for_status()
                had[user] |= bought
                came_back.add(user)
    show(
        {
            row: {"baskets": len(each["with"]), **{name: np.mean(each[name]) for name in each}}
            for row, each in sorted(scores.items())
        }
    )
