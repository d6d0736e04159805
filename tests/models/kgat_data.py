"""Generated data for KGAT's tests."""

from dataclasses import replace

import numpy as np
import torch

from dglkg.distributed.group import Group
from dglkg.graph.edges import Edges
from dglkg.models.kgat.local_graph import LocalGraph
from tests.support import generated


def local_graph(data):
    return LocalGraph.whole(data, Edges.of(data), Group(torch.device("cpu")))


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
