"""A trained KGAT, in one process."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from dglkg.data.dataset import Dataset
from dglkg.data.output import write_parquet
from dglkg.distributed.group import Group
from dglkg.graph.devices import choose_device
from dglkg.graph.edges import Edges
from dglkg.models.kgat.explainer import KGATExplainer
from dglkg.models.kgat.exporting import ATTENTION, attention_tables
from dglkg.models.kgat.local_graph import LocalGraph
from dglkg.models.kgat.network import KGAT
from dglkg.models.kgat.propagation import Propagation
from dglkg.models.kgat.settings import KGATConfig
from dglkg.registry import Weights
from dglkg.runs.shards import load_into
from dglkg.scoring.queries import Queries
from dglkg.scoring.vectors import VectorScorer
from dglkg.scoring.visitors import VisitorMap


class KGATScorer(VectorScorer):
    def __init__(self, config: KGATConfig, data: Dataset, weights: Weights) -> None:
        # The kernel that trained the run may not suit this machine.
        super().__init__(config.model_copy(update={"kernel": "auto"}), data, weights)
        device = choose_device(config.device)
        self.model = load_into(KGAT(self.config, data.n_nodes, 2 * len(data.relations)), weights, device)
        self.edges = Edges.of(data)
        self.propagation = Propagation(self.model, LocalGraph.whole(data, self.edges, Group(device)))
        self.propagation.refresh()
        vectors = self.propagation(torch.arange(data.n_users + data.n_items, device=device))
        self.user_vectors, self.item_vectors = vectors.split([data.n_users, data.n_items])
        self.width = config.dim + sum(config.layers)  # of a vector without its column for popularity

        facts = self.propagation.facts
        has_facts = facts.has_facts[: data.n_users].cpu().numpy() if facts else np.zeros(data.n_users, bool)
        self.visitors = VisitorMap(self, has_facts, self.width)

    def knows(self, queries: Queries) -> np.ndarray:
        return self.visitors.knows(queries)

    def visit_vectors(self, queries: Queries) -> Tensor:
        return self.visitors(queries, self.trained_vectors(queries.users))

    @cached_property
    def item_directions(self) -> Tensor:
        """Two items are not alike merely for being equally popular, so that column is left out."""
        return normalize(self.item_vectors[:, : self.width])

    @cached_property
    def explainer(self) -> KGATExplainer:
        return KGATExplainer(self.data, self.edges, self.propagation)

    def export(self, folder: Path, users: Queries) -> dict[str, Any]:
        """The vectors, and the attention on every edge."""
        write_parquet(attention_tables(self.data, self.propagation), folder / ATTENTION)
        return super().export(folder, users) | {"edges": len(self.edges.heads)}
