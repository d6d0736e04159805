"""A shop's order lines with the default settings: what does the served run sell in the next 28 days?

LINES is the UCI Online Retail table. It is measured here from the raw lines, apart from `evaluate`.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dglkg
from tests.benchmarks.common import options, show

K, TODAY = 10, pd.Timestamp("2011-11-11")


def ndcg(lists, wanted):
    gains = 1 / np.log2(np.arange(K) + 2)
    scores = [
        gains[: len(lists[user])] @ np.isin(lists[user], list(items)) / gains[: len(items)].sum()
        for user, items in wanted.items()
    ]
    return float(np.mean(scores))


if __name__ == "__main__":
    chosen = options(__doc__, "lines", threads=1, seed=0)
    lines = pd.read_parquet(chosen.lines)
    lines = lines[lines["StockCode"].str.match(r"\d{5}")]  # The other codes are fees.
    sales = lines[(lines["Quantity"] > 0) & lines["CustomerID"].notna()]
    sales = sales.assign(user=sales["CustomerID"].astype(int).astype(str))
    past = sales[sales["InvoiceDate"] < TODAY]
    coming = sales[sales["InvoiceDate"].between(TODAY, TODAY + pd.Timedelta(days=28), "left")]
    had, bought = (rows.groupby("user")["StockCode"].agg(set) for rows in (past, coming))
    wanted = {user: new for user, items in bought.items() if user in had and (new := items - had[user])}

    with tempfile.TemporaryDirectory() as folder:
        data, run, start = Path(folder, "data"), Path(folder, "run"), time.process_time()
        dglkg.prepare(
            interactions=lines[lines["InvoiceDate"] < TODAY], columns={"item": "StockCode"}, out=data
        )
        result = dglkg.train(
            dglkg.HybridConfig(threads=chosen.threads, seed=chosen.seed), data, run, fold_in=True
        )
        seconds, top = time.process_time() - start, dglkg.load(run).recommend(list(wanted), K)
    best_sellers = past.drop_duplicates(["user", "StockCode"])["StockCode"].value_counts().index
    popular = {user: [item for item in best_sellers[:2_000] if item not in had[user]][:K] for user in wanted}
    hybrid = {
        "next 28 days": ndcg(top.groupby("user")["item"].agg(list), wanted),
        "its test split": result["test"]["ndcg@10"],
    }
    show(
        {
            "hybrid": hybrid | {"customers": len(wanted), "CPU s": seconds},
            "best-sellers": {"next 28 days": ndcg(popular, wanted)},
        }
    )
