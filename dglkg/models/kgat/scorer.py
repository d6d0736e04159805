"""A trained KGAT, in one process."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import decode_relation
from dglkg.data.output import write_parquet
from dglkg.errors import DglkgError
from dglkg.graph.devices import choose_device
from dglkg.models.kgat.explainer import KGATExplainer, edges_with_attention
from dglkg.models.kgat.graph import HAS_FACTS, Graph, Sizes
from dglkg.models.kgat.inference import likes_of, load_model, node_vectors, user_vectors
from dglkg.models.kgat.sampling import Sampler
from dglkg.models.kgat.settings import KGATConfig
from dglkg.registry import Weights
from dglkg.runs.shards import TABLE, VECTORS
from dglkg.scoring.lists import batches
from dglkg.scoring.queries import VISITOR, Queries
from dglkg.scoring.vectors import VectorScorer
from dglkg.scoring.visitors import VisitorMap

ATTENTION = "attention.parquet"
EDGES_AT_ONCE = 2**19


class KGATScorer(VectorScorer):
    def __init__(self, config: KGATConfig, data: Dataset, weights: Weights) -> None:
        # The kernel that trained the run may not suit this machine.
        super().__init__(config.model_copy(update={"kernel": "auto"}), data, weights)
        self.device, self.width = choose_device(config.device), config.width
        has_user_rows = not config.history or len(weights.get(TABLE, ())) == data.n_nodes
        self.sizes = sizes = Sizes.of(data, 0 if has_user_rows else data.n_users)
        learned = {name: each for name, each in weights.items() if name != VECTORS}
        self.model = load_model(self.config, sizes, learned, self.device)
        self.sampler = Sampler(lambda: Graph.of(data, self.config, sizes.first_row), self.config, self.device)

        vectors = weights[VECTORS] if VECTORS in weights else node_vectors(self.model, self.sampler)
        if vectors.shape != (sizes.scored - sizes.first_row, self.width + config.popularity):
            raise DglkgError("the stored vectors do not fit this run's settings and data")
        self.vectors = torch.from_numpy(vectors).to(self.device)
        self.user_vectors, self.item_vectors = self.vectors.split(
            [sizes.users - sizes.first_row, sizes.items]
        )
        self.visitors = None
        if not config.history:
            has_facts = self.sampler.graph.traits[: sizes.users, HAS_FACTS] > 0
            self.visitors = VisitorMap(self, has_facts, self.width)

    def vectors_of(self, nodes: np.ndarray) -> Tensor:
        return self.vectors.index_select(0, torch.from_numpy(nodes - self.sizes.first_row).to(self.device))

    def knows(self, queries: Queries) -> np.ndarray:
        if self.visitors:
            return self.visitors.knows(queries)
        if not len(self.user_vectors):
            return queries.has_history
        has_facts = self.vectors_of(queries.users.clip(0))[:, : self.width].any(1).cpu().numpy()
        return queries.has_history | (has_facts & (queries.users != VISITOR))

    def query_vectors(self, queries: Queries) -> Tensor:
        if self.visitors:
            return super().query_vectors(queries)
        return user_vectors(
            self.model, self.sampler, self.vectors_of, queries.users, likes_of(queries, self.config)
        )

    def visit_vectors(self, queries: Queries) -> Tensor:
        assert self.visitors
        return self.visitors(queries, self.trained_vectors(queries.users))

    @property
    def item_directions(self) -> Tensor:
        """Two items are not alike merely for being equally popular, so that column is left out."""
        return self.item_vectors[:, : self.width]

    @cached_property
    def explainer(self) -> KGATExplainer:
        return KGATExplainer(self)

    def export(self, folder: Path, users: Queries) -> dict[str, Any]:
        """The vectors, and the attention on every edge."""
        write_parquet(self._attention_tables(), folder / ATTENTION)
        return super().export(folder, users) | {"edges": 2 * (len(self.data.train) + len(self.data.triples))}

    def _attention_tables(self) -> Iterator[pa.Table]:
        data, types = self.data, pa.array(self.data.type_names)
        for edges, attention in edges_with_attention(self):
            for rows in batches(len(attention), EDGES_AT_ONCE):
                heads, directed, tails = edges.where(rows)
                relations, inverse = decode_relation(directed)
                yield pa.table(
                    {
                        "head": data.ids.take(heads),
                        "head_type": types.take(data.types[heads]),
                        "relation": pa.array(data.relations).take(relations),
                        "inverse": inverse,
                        "tail": data.ids.take(tails),
                        "tail_type": types.take(data.types[tails]),
                        "attention": attention[rows],
                    }
                )
