"""Generated data for KGAT's tests, and a trainer whose steps they can look into."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import dglkg
from dglkg.distributed.group import connect
from dglkg.models.kgat.graph import Graph, Sizes
from dglkg.models.kgat.network import SCALAR_GAIN
from dglkg.models.kgat.start import prepare, set_random_weights
from dglkg.models.kgat.trainer import KGATTrainer
from dglkg.training.staging import Staging
from tests.support import generated, small, tables


def trainer_for(config, data, previous=None):
    config = config.fitted_to(data)
    with tempfile.TemporaryDirectory() as work:
        plan = prepare(Staging(config, data, Path(work), 1, None, [], previous))
        trainer = KGATTrainer(
            config, Graph.open(Path(work, plan["graph"]), Sizes(*plan["sizes"])), connect(config.device)
        )
    set_random_weights(trainer.model, trainer.owned)
    trainer.refresh()
    return trainer


def scrambled(data, **settings):
    """A trainer whose weights are all far from 0, so that each of them shows in the result."""
    trainer = trainer_for(small("kgat", temperature=0.2, **settings), data)
    torch.manual_seed(0)
    for name, weight in trainer.model.named_parameters():
        is_scalar = "scalars" in name or "salience" in name
        torch.nn.init.normal_(weight, std=0.5 / SCALAR_GAIN if is_scalar else 0.5)
    trainer.refresh()
    return trainer


def timed_tables(seed=0, users=12, each=18):
    """The usual facts, and a log with repeats, baskets, gaps of many sizes and two kinds of event."""
    random, count = np.random.default_rng(seed), users * each
    log = {
        "user": np.char.add("u", np.arange(users).repeat(each).astype(str)),
        "item": np.char.add("i", random.integers(23, size=count).astype(str)),
        "timestamp": 1_700_000_000 + random.choice([0, 0, 1, 50, 90_000], (users, each)).cumsum(1).ravel(),
        "event": random.choice(["view", "buy"], count),
    }
    return tables(seed) | {"interactions": pd.DataFrame(log)}


def timed(seed=0, **sizes):
    options = {"event_weights": "view=1,buy=3", "split_by": "last", "item_name": "title"}
    return dglkg.Dataset.from_tables(**timed_tables(seed, **sizes), **options)


def social():
    """The usual small set, with weights, friends and facts about users. Its last user has no history."""
    data, random = generated(), np.random.default_rng(0)
    data = data.holding_out(data.train[:, 0] == data.n_users - 1)
    users, friend, lives = range(data.n_users), len(data.relations), len(data.relations) + 1
    about = [(user, friend, (user + 7) % data.n_users) for user in users[2::3]]
    about += [(user, lives, data.n_nodes - 1 - user % 3) for user in users[1::2]]
    weights = {
        split: {"weight": random.choice([1, 3, 5], len(getattr(data, split))).astype(np.float32)}
        for split in ("train", "valid", "test")
    }
    triples = np.unique(np.concatenate([data.triples, about]), axis=0).astype(np.int32)
    return replace(data, triples=triples, relations=[*data.relations, "friend", "lives"], extras=weights)
