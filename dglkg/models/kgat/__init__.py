"""KGAT, the knowledge graph attention network (Wang, He, Cao, Liu and Chua, KDD 2019).

`start` writes the `graph`'s arrays and the starting weights. In each step of the `trainer`, `windows` says
which likes to predict, `batches` adds negatives, `sampling` draws the blocks, and the `network` and the
`losses` compute on them. `inference` gives the vectors that validation and the `scorer` rank by, and the
`explainer` gives reasons.
"""

from dglkg.models.kgat.settings import KGATConfig
from dglkg.registry import ModelSpec, lazy

SPEC = ModelSpec(
    KGATConfig,
    fit=lazy("dglkg.models.kgat.trainer:fit"),
    scorer=lazy("dglkg.models.kgat.scorer:KGATScorer"),
    prepare=lazy("dglkg.models.kgat.start:prepare"),
    row_kinds={
        "entities": "last nodes",
        "adagrad.entities": "last nodes",
        "relations": "relation",
        "projections": "relation",
        "scalars.relation_priors": "relation",
        "scalars.degree_powers": "relation",
        "history.scalars.kinds": "event",
    },
)
