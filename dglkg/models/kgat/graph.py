"""The arrays that KGAT samples from. They are made in pieces, and a training maps them from files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import LIKED_BY, Catalogue
from dglkg.graph.blocks import Adjacency
from dglkg.graph.edges import Edges
from dglkg.models.kgat.settings import KGATConfig
from dglkg.partitioning import sorted_edges
from dglkg.scoring.lists import batches
from dglkg.scoring.pieces import training_likes, training_pieces, triple_pieces
from dglkg.scoring.queries import Likes
from dglkg.storage.arrays import Spool, mapped

SHRINKAGE = 2.0  # An entity's mean popularity is taken as if it had this many more items, all average.
# The columns of `Graph.traits`.
INTERACTIONS, LOG_FACT_DEGREE, HAS_FACTS = range(3)
# For these columns of events, the name and the type that they have in `Likes`.
DETAILS = {"time": ("times", np.float64), "kind": ("kinds", np.int32), "strength": ("weights", np.float32)}


class Sizes(NamedTuple):
    users: int
    items: int
    nodes: int
    first_row: int  # The table has a row for each node from this one on.
    relations: int  # with their inverses
    kinds: int  # of event
    features: int  # the width of the items' own vectors, or 0

    @classmethod
    def of(cls, data: Dataset, first_row: int) -> "Sizes":
        features = 0 if data.item_vectors is None else data.item_vectors.shape[1]
        counts = 2 * len(data.relations), len(data.event_names), features
        return cls(data.n_users, data.n_items, data.n_nodes, first_row, *counts)

    @property
    def scored(self) -> int:
        """The number of users and items, which come before all other nodes."""
        return self.users + self.items

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.users, self.items)


def first_row_for(data: Dataset, config: KGATConfig) -> int:
    """Users need no rows if they are computed from their histories, unless triples are about them."""
    about_users = ((triples[:, ::2] < data.n_users).any() for triples in triple_pieces(data))
    return 0 if not config.history or config.warm_start or any(about_users) else data.n_users


@dataclass(frozen=True)
class Graph:
    sizes: Sizes
    arrays: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, data: Dataset, config: KGATConfig, first_row: int, folder: Path | None = None) -> "Graph":
        """With a folder, the arrays are written there for `open`, with the likes that a training needs."""
        sizes, writer = Sizes.of(data, first_row), _Writer(folder)
        traits = _traits(data, config)
        _write_edges(writer, data, config, traits)
        for piece in () if data.item_vectors is None else _centred(data.item_vectors):
            writer.add(features=piece)
        arrays = writer.finish()
        traits[: sizes.scored, HAS_FACTS] = np.diff(arrays["fact_offsets"][: sizes.scored + 1]) > 0
        if sizes.features:
            traits[sizes.catalogue.rows, HAS_FACTS] += arrays["features"].any(1)
        graph, trust = cls(sizes, arrays | {"traits": traits}), config.new_item_popularity or 0
        writer.add(traits=traits, log_popularity=_log_popularity(data, graph, trust))
        if folder:
            _write_likes(writer, data, bool(config.ordered))
        return cls(sizes, arrays | writer.finish())

    @classmethod
    def open(cls, folder: Path, sizes: Sizes) -> "Graph":
        return cls(sizes, {path.stem: mapped(path) for path in folder.glob("*.npy")})

    @cached_property
    def facts(self) -> Adjacency:
        """What enters layer 0: the facts of users and items, but for those that only one of them has."""
        return self._adjacency("fact")

    @cached_property
    def edges(self) -> Adjacency:
        """What the later layers and TransR read: the triples, and the interactions if users have rows."""
        return self._adjacency("edge")

    def _adjacency(self, name: str) -> Adjacency:
        return Adjacency(*(self.arrays[f"{name}_{part}"] for part in ("offsets", "tails", "relations")))

    @property
    def traits(self) -> np.ndarray:
        """[nodes, 3]. They stand side by side, so that reading a node's takes one trip to memory."""
        return self.arrays["traits"]

    @cached_property
    def likes(self) -> Likes:
        """Each user's likes in the training split: events in order, or else distinct pairs."""
        arrays, count = self.arrays, len(self.arrays["like_columns"])
        usual: dict[str, Any] = {"times": np.float64(0), "kinds": np.int32(-1), "weights": np.float32(1)}
        details = (arrays.get(f"like_{name}", np.broadcast_to(value, count)) for name, value in usual.items())
        return Likes(arrays["like_offsets"], arrays["like_columns"], *details)

    def fact_matrix(self) -> sp.csr_array:
        """[items, nodes]: the number of facts that tie each item to each node."""
        edges = self.facts.of_heads(self.sizes.catalogue.node_range)
        places = self.sizes.catalogue.columns(edges.heads), edges.tails
        return sp.csr_array((np.ones(len(edges.heads), np.float32), places), self.sizes[1:3])


class _Writer:
    """Collects named arrays a piece at a time."""

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.spools = folder, dict[str, Spool]()

    def add(self, **pieces: np.ndarray) -> None:
        for name, piece in pieces.items():
            if name not in self.spools:
                self.spools[name] = Spool(self.folder and self.folder / f"{name}.npy")
            self.spools[name].add(piece)

    def finish(self) -> dict[str, np.ndarray]:
        return {name: self.spools.pop(name).finish() for name in list(self.spools)}


def _traits(data: Dataset, config: KGATConfig) -> np.ndarray:
    interactions, degrees = np.zeros((2, data.n_nodes), np.int64)
    for users, columns, _ in training_pieces(data):
        np.add.at(interactions, users, 1)
        np.add.at(interactions[data.catalogue.rows], columns, 1)
    for triples in triple_pieces(data) if config.fact_weight else ():
        ends = triples[:, ::2]
        np.add.at(degrees, ends[ends[:, ::-1] < data.n_users + data.n_items], 1)
    traits = np.zeros((data.n_nodes, 3), np.float32)
    traits[:, INTERACTIONS], traits[:, LOG_FACT_DEGREE] = interactions, np.log(degrees.clip(1))
    return traits


def is_fact(edges: Edges, traits: np.ndarray, n_scored: int) -> np.ndarray:
    """Which edges enter layer 0. An entity that only one node has would be a second own row for it."""
    found = (edges.relations > LIKED_BY) & (edges.heads < n_scored)
    tails = edges.tails[found]
    found[found] = (tails < n_scored) | (traits[tails, LOG_FACT_DEGREE] > 0)
    return found


def _write_edges(writer: _Writer, data: Dataset, config: KGATConfig, traits: np.ndarray) -> None:
    names = ["fact", *["edge"] * config.reads_edges]
    # DGL takes offsets and tails in one type.
    index = np.int32 if 2 * (len(data.train) + len(data.triples)) < 2**31 else np.int64
    degrees = {name: np.zeros(data.n_nodes + 1, index) for name in names}
    for edges in sorted_edges(data, not config.history, writer.folder):
        facts = edges.where(is_fact(edges, traits, data.n_users + data.n_items) & bool(config.fact_weight))
        for name, (heads, relations, tails) in zip(names, (facts, edges), strict=False):
            np.add.at(degrees[name][1:], heads, index(1))
            writer.add(
                **{f"{name}_tails": tails.astype(index), f"{name}_relations": relations.astype(np.int16)}
            )
    writer.add(**{f"{name}_offsets": degrees[name].cumsum(dtype=index) for name in names})


def _centred(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """How each given vector's direction differs from the mean one, at unit length. Missing ones stay 0."""

    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-6)

    def pieces() -> Iterator[np.ndarray]:
        return (unit(vectors[rows].astype(np.float64)) for rows in batches(len(vectors), 2**12))

    mean = sum(piece.sum(0) for piece in pieces()) / (1 + sum(piece.any(1).sum() for piece in pieces()))
    return (unit((piece - mean) * piece.any(1, keepdims=True)).astype(np.float32) for piece in pieces())


def _write_likes(writer: _Writer, data: Dataset, ordered: bool) -> None:
    """Times, kinds and weights are written only if the data has them."""
    counts = np.zeros(data.n_users + 1, np.int64)
    if ordered:
        for events in training_likes(data):
            np.add.at(counts[1:], events["user"], 1)
            writer.add(like_columns=data.catalogue.columns(events["item"]).astype(np.int32))
            for column, (name, dtype) in DETAILS.items():
                if column in events:
                    writer.add(**{f"like_{name}": events[column].astype(dtype)})
    else:
        for users, columns, weights in training_pieces(data):
            np.add.at(counts[1:], users, 1)
            writer.add(like_columns=columns.astype(np.int32))
            if weights is not None:
                writer.add(like_weights=weights)
    writer.add(like_offsets=counts.cumsum())


def _log_popularity(data: Dataset, graph: Graph, trust: float) -> np.ndarray:
    """For each item, ln(1 + the weight of its interactions). A cosine cannot express popularity.

    A new item has no interactions. It gets `trust` times the amount by which its facts predict it to be more
    or less popular than the average item. That orders new items among themselves, without lifting them as a
    group above the items that people chose.
    """
    totals = np.zeros(data.n_items)
    for _, columns, weights in training_pieces(data):
        totals += np.bincount(columns, weights, data.n_items)
    popularity, is_known = np.log1p(totals * len(data.train) / totals.sum()), totals > 0
    if trust and len(graph.facts.tails) and not is_known.all():
        popularity = np.where(is_known, popularity, trust * _predict_from_facts(graph, popularity, is_known))
    return popularity.astype(np.float32)


def _predict_from_facts(graph: Graph, popularity: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Fit a line to the `known` items, and return its prediction less their mean popularity.

    It has two inputs: an item's number of facts, and how popular the other items with those facts are.
    """
    heads, _, tails = graph.facts.of_heads(graph.sizes.catalogue.node_range)
    items, mean = graph.sizes.catalogue.columns(heads), popularity[known].mean()
    excess = (popularity - mean) * known
    sums, counts = (np.bincount(tails, each[items])[tails] for each in (excess, known))
    # An item is left out of its own entities' means, as a new item will be.
    of_others = (sums - excess[items]) / (counts - known[items] + SHRINKAGE)
    columns = np.bincount(items, of_others, len(known)), np.log1p(np.bincount(items, minlength=len(known)))
    inputs = np.stack([*columns, np.ones(len(known))], 1)
    line = np.linalg.solve(inputs[known].T @ inputs[known] + np.eye(3), inputs.T @ excess)
    return (inputs @ line).clip(-mean, mean)  # A line can be far off for an item with unusually many facts.
