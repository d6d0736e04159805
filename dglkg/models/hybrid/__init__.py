"""The hybrid: KGAT and path counts propose candidates, and a ranker fitted on validation orders them."""

from dglkg.models.hybrid.settings import HybridConfig
from dglkg.registry import ModelSpec, lazy

SPEC = ModelSpec(
    HybridConfig,
    fit=lazy("dglkg.models.hybrid.training:fit"),
    scorer=lazy("dglkg.models.hybrid.scorer:HybridScorer"),
    prepare=lazy("dglkg.models.hybrid.training:check_parts"),
)
