"""CKE, collaborative knowledge base embedding (Zhang and others, KDD 2016), without text or images.

The score is u · (i + e), where e is the item's entity vector. TransR on the triples trains the entity
vectors, and its loss is added to the loss on interactions under one optimiser.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize, softplus

from dglkg.data.dataset import Dataset
from dglkg.data.numbering import encode_relation
from dglkg.models.baselines.settings import CKEConfig
from dglkg.models.baselines.towers import Towers


class CKE(Towers):
    triples: Tensor

    def __init__(self, config: CKEConfig, data: Dataset) -> None:
        super().__init__(config, data)
        self.entities = nn.Parameter(torch.empty(data.n_nodes, config.dim))
        self.items = nn.Parameter(torch.empty(data.n_items, config.dim))
        # Relations are numbered as in the graph, which an update relies on. The inverses' rows stay unused.
        directed = encode_relation(len(data.relations))
        self.relations = nn.Parameter(torch.empty(directed, config.relation_dim))
        self.projections = nn.Parameter(torch.empty(directed, config.dim, config.relation_dim))
        self.register_buffer("triples", torch.tensor(data.triples), persistent=False)

    def forward(self) -> tuple[Tensor, Tensor]:
        users, item_entities = self.users_and_items(self.entities)
        return users, item_entities + self.items

    def own_loss(self, random: torch.Generator) -> Tensor | float:
        """TransR on triples drawn at random. Each is set against itself with the tail of another triple."""
        if not len(self.triples) or not self.config.graph_weight:
            return 0.0
        shape = 2, self.config.graph_batch_size
        rows = torch.randint(len(self.triples), shape, generator=random, device=random.device)
        drawn, others = self.triples[rows].long()
        return self.config.graph_weight * self.transr_loss(drawn, others[:, 2])

    def transr_loss(self, triples: Tensor, wrong_tails: Tensor) -> Tensor:
        """The mean of softplus(|h + r − t|² − |h + r − t'|²), each vector at unit length after projection.

        Args:
            triples: [n, 3] heads, relations and tails.
            wrong_tails: [n], the nodes t'.
        """
        relations, order = encode_relation(triples[:, 1]).sort(stable=True)
        nodes = torch.stack([triples[:, 0], triples[:, 2], wrong_tails], 1)[order]
        distinct, counts = relations.unique_consecutive(return_counts=True)
        # One product for each relation avoids a copy of the projection for each triple.
        by_relation = embedding(nodes, self.entities).split(counts.tolist())
        projections = self.projections.index_select(0, distinct)
        projected = torch.cat([rows @ each for rows, each in zip(by_relation, projections, strict=True)])
        heads, tails, wrong = normalize(projected, dim=2).unbind(1)
        moved = heads + normalize(self.relations).index_select(0, relations)
        return softplus((moved - tails).square().sum(1) - (moved - wrong).square().sum(1)).mean()
