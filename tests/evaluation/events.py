"""A generated log with ties, repeats, dislikes and returns, and what it means in plain Python."""

from math import log as ln

import numpy as np
import pandas as pd

import dglkg
from tests.support import tables

ITEMS = [f"i{item}" for item in range(24)]
STARTS = {"train": 0, "valid": 12, "test": 15, "end": 20}


def log(seed=0):
    """The users from u24 on first come after training has ended."""
    random = np.random.default_rng(seed)
    rows = [
        (f"u{user}", item, random.choice(["buy", "return", "dislike"], p=[0.8, 0.1, 0.1]), time)
        for user in range(30)
        for time in random.integers(0 if user < 24 else 12, 20, 24 if user < 24 else 5)
        for item in [ITEMS[(user % 4 * 6 + random.integers(14)) % 24]]
    ]
    return pd.DataFrame(rows, columns=["user", "item", "event", "timestamp"])


def in_split(rows, split):
    end = list(STARTS.values())[list(STARTS).index(split) + 1]
    return rows[rows["timestamp"].between(STARTS[split], end - 1)]


def prepared(rows):
    train, valid, test = (in_split(rows, split) for split in ("train", "valid", "test"))
    facts = {name: table for name, table in tables().items() if name != "interactions"}
    return dglkg.Dataset.from_tables(train, valid=valid, test=test, **facts, item_name="title")


def before(rows, user, time):
    """The user's likes that stand just before this time, as (item, time), and all that they have seen."""
    likes, seen = [], set()
    own = [row for row in rows.itertuples() if row.user == user and row.timestamp < time]
    for row in sorted(own, key=lambda row: (row.timestamp, row.event != "buy")):
        seen.add(row.item)
        if row.event == "buy":
            likes.append((row.item, row.timestamp))
        else:
            likes = [like for like in likes if like[0] != row.item]
    return likes, seen


def weights(likes):
    items = [item for item, _ in likes]
    return {item: 1 + ln(items.count(item)) for item in items}
