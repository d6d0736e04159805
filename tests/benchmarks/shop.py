"""A shop's order lines with the default settings: what does the served run sell in the next 28 days?

LINES is the UCI Online Retail table. It is measured here from the raw lines, apart from `evaluate`.
With `--facts 1`, the descriptions and prices are facts. `--today` is the first of the 28 days.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dglkg
from tests.benchmarks.common import options, show

K, DAYS = 10, pd.Timedelta(days=28)
# How to ask for each kind of list, and what it should hold, given what a customer buys and has had.
WAYS = {
    "first purchases": ({}, lambda bought, had: bought - had),
    "with repeats": ({"include_seen": True}, lambda bought, had: bought),
    "repeats only": ({"only_seen": True}, lambda bought, had: bought & had),
}


def ndcg(lists, wanted):
    gains = 1 / np.log2(np.arange(K) + 2)
    scores = [
        gains[: len(top := lists.get(user, []))] @ np.isin(top, list(items)) / gains[: len(items)].sum()
        for user, items in wanted.items()
    ]
    return float(np.mean(scores))


def simple_rules(past, had):
    """Best-sellers that are new to the customer, and their own purchases weighted by recent sales."""
    best_sellers = past.drop_duplicates(["user", "StockCode"])["StockCode"].value_counts().index[:2_000]
    popular = {user: [item for item in best_sellers if item not in own][:K] for user, own in had.items()}
    recent = past[past["InvoiceDate"] > past["InvoiceDate"].max() - DAYS]["StockCode"].value_counts()
    own = past.groupby(["user", "StockCode"], as_index=False)["InvoiceNo"].nunique()
    own["score"] = own["InvoiceNo"] * (1 + own["StockCode"].map(recent).fillna(0)) ** 0.25
    again = own.sort_values("score", ascending=False).groupby("user").head(K).groupby("user")["StockCode"]
    return {"first purchases": popular} | dict.fromkeys(["with repeats", "repeats only"], again.agg(list))


if __name__ == "__main__":
    chosen = options(__doc__, "lines", threads=1, seed=0, facts=0, today="2011-11-11", cuts=6)
    lines, today = pd.read_parquet(chosen.lines), pd.Timestamp(chosen.today)
    lines = lines[lines["StockCode"].str.match(r"\d{5}")]  # The other codes are fees.
    sales = lines[(lines["Quantity"] > 0) & lines["CustomerID"].notna()]
    sales = sales.assign(user=sales["CustomerID"].astype(int).astype(str))
    past, known = sales[sales["InvoiceDate"] < today], lines[lines["InvoiceDate"] < today]
    coming = sales[
        sales["InvoiceDate"].between(today, today + DAYS, "left") & sales["user"].isin(past["user"])
    ]
    had, bought = (rows.groupby("user")["StockCode"].agg(set) for rows in (past, coming))
    facts = {"items": known, "text": "Description", "attributes": "UnitPrice"} if chosen.facts else {}

    with tempfile.TemporaryDirectory() as folder:
        data, run, start = Path(folder, "data"), Path(folder, "run"), time.process_time()
        dglkg.prepare(interactions=known, columns={"item": "StockCode"}, out=data, **facts)
        config = dglkg.HybridConfig(threads=chosen.threads, seed=chosen.seed, cuts=chosen.cuts)
        result = dglkg.train(config, data, run, fold_in=True)
        print(
            f"{time.process_time() - start:.0f} CPU s; left out {result['left_out']}; gains {result['gains']}"
        )
        print(f"its own test split, on first purchases: {result['test']['ndcg@10']:.4f}")
        model, rules, rows = dglkg.load(run), simple_rules(past, had[bought.index]), {}
        for name, (how, target) in WAYS.items():
            wanted = {user: found for user, items in bought.items() if (found := target(items, had[user]))}
            lists = model.recommend(list(wanted), K, **how).groupby("user")["item"].agg(list)
            rows[name] = {
                "customers": len(wanted),
                "hybrid": ndcg(lists, wanted),
                "rule": ndcg(rules[name], wanted),
            }
    show(rows)
