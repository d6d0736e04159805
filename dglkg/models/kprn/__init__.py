"""KPRN, the knowledge-aware path recurrent network (Wang, Wang, Xu, He, Cao and Chua, AAAI 2019)."""

from dglkg.models.kprn.settings import KPRNConfig
from dglkg.registry import ModelSpec, lazy

SPEC = ModelSpec(
    KPRNConfig,
    fit=lazy("dglkg.models.kprn.trainer:fit"),
    scorer=lazy("dglkg.models.kprn.scorer:KPRNScorer"),
    prepare=lazy("dglkg.models.kprn.preparing:prepare"),
    row_kinds={"entities": "node", "relations": "relation", "types": "type"},
)
