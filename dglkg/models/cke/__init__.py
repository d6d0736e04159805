"""CKE, collaborative knowledge base embedding (Zhang and others, KDD 2016), without text or images.

The score is u · (i + e), where e is the item's entity vector. TransR on the triples trains the entity
vectors, and its loss is added to the loss on interactions under one optimiser.
"""

from dglkg.config import Count, Range, Weight, Width
from dglkg.models.mf import MFConfig
from dglkg.registry import ModelSpec, lazy
from dglkg.training.towers.settings import TowerConfig


class CKEConfig(TowerConfig):
    """CKE: matrix factorisation whose items also have vectors trained on the triples."""

    model = "cke"
    paper = TowerConfig.paper | {"graph_weight": 1.0, "graph_batch_size": 2_048}
    search_space = MFConfig.search_space | {"graph_weight": Range(0.01, 10.0, log=True)}

    dim: Width = 64
    """The size of an embedding."""
    relation_dim: Width = 64
    """The size of a relation's embedding."""
    graph_weight: Weight = 1.0
    """The weight of TransR's loss beside the loss on interactions."""
    graph_batch_size: Count = 2_048
    """Triples drawn in each step."""


SPEC = ModelSpec(
    CKEConfig,
    fit=lazy("dglkg.models.cke.network:fit"),
    scorer=lazy("dglkg.models.cke.network:CKEScorer"),
    prepare=lazy("dglkg.models.cke.network:prepare"),
    row_kinds={"entities": "node", "items": "item", "relations": "relation", "projections": "relation"},
)
