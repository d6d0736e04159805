"""KGAT, the knowledge graph attention network (Wang, He, Cao, Liu and Chua, KDD 2019)."""

from dglkg.models.kgat.settings import KGATConfig
from dglkg.registry import ModelSpec, lazy

SPEC = ModelSpec(
    KGATConfig,
    fit=lazy("dglkg.models.kgat.trainer:fit"),
    scorer=lazy("dglkg.models.kgat.scorer:KGATScorer"),
    prepare=lazy("dglkg.models.kgat.preparing:prepare"),
    row_kinds={
        "entities": "node",
        "relations": "relation",
        "projections": "relation",
        "scalars.relation_priors": "relation",
        "scalars.degree_powers": "relation",
    },
)
