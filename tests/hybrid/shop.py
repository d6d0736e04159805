"""A generated shop in which facts, friends and time all say something about what people buy."""

from dataclasses import replace

import numpy as np
import pandas as pd

import dglkg
from dglkg.models.hybrid.settings import HybridConfig
from tests.support import SMALL

USERS, ITEMS, BRANDS = 150, 120, 12


def tables(seed=0):
    """Each user buys mostly from one brand. Colours are random."""
    rng = np.random.default_rng(seed)
    bought = []
    for user in range(USERS):
        own = rng.choice(np.arange(user % BRANDS, ITEMS, BRANDS), 5, replace=False)
        bought += [(f"u{user}", f"i{item}") for item in np.unique([*own, *rng.choice(ITEMS, 2)])]
    triples = [(f"i{item}", "brand", f"b{item % BRANDS}") for item in range(ITEMS)]
    triples += [(f"i{item}", "colour", f"c{rng.integers(5)}") for item in range(ITEMS)]
    triples += [(f"i{item}", "refill", f"i{item + BRANDS}") for item in range(20)]
    return {
        "interactions": pd.DataFrame(bought, columns=["user", "item"]),
        "triples": pd.DataFrame(triples, columns=["head", "relation", "tail"]),
    }


def shop(split="70/15/15", **options):
    return dglkg.Dataset.from_tables(**tables(), split=split, **options)


def number(data, name):
    return data.ids.to_pylist().index(name)


def with_user_facts(data):
    """Each user has two friends who buy the same brand, and every third one follows that brand."""
    friend, follows = len(data.relations), len(data.relations) + 1
    rows = [
        (number(data, f"u{user}"), friend, number(data, f"u{user + step}"))
        for step in (BRANDS, 2 * BRANDS)
        for user in range(USERS - step)
    ]
    rows += [(number(data, f"u{u}"), follows, number(data, f"b{u % BRANDS}")) for u in range(0, USERS, 3)]
    triples = np.unique(np.concatenate([data.triples, rows]), axis=0).astype(np.int32)
    return replace(data, triples=triples, relations=[*data.relations, "friend", "follows"])


def with_extras(data, **columns):
    """Give each interaction a "weight" or a "time", as a function of its split's (user, item) rows."""
    splits = ("train", "valid", "test")
    extras = {split: {name: of(getattr(data, split)) for name, of in columns.items()} for split in splits}
    return replace(data, extras=extras)


def settings(leave_out=("kprn",), **changes):
    parts = {name: SMALL[name] for name in ("kgat", "kprn")}
    quick = {"epochs": 2, "threads": 1, "device": "cpu", "candidates": 40, "ranker_steps": 60}
    return HybridConfig(**{**quick, "leave_out": leave_out, "part_settings": parts, **changes})


def settings_that_keep_kprn():
    """With no counts and a feeble KGAT, only KPRN can tell the brands apart."""
    parts = {"kgat": SMALL["kgat"] | {"dim": 2, "layers": [2], "epochs": 1}, "kprn": SMALL["kprn"]}
    return settings(leave_out=("counts", "relations"), part_settings=parts, epochs=4)
