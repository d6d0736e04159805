"""The hybrid: KGAT and path counts propose candidates, and a ranker fitted on held-out events orders them.

Start at `scorer`, which takes the `candidates`, reads their `evidence` and `statistics`, and applies the
`ranker`. `training` trains the `parts` and gathers the `examples`, from which `choosing` makes the `design`.
"""

from dglkg.models.hybrid.settings import HybridConfig
from dglkg.registry import ModelSpec, lazy

SPEC = ModelSpec(
    HybridConfig,
    fit=lazy("dglkg.models.hybrid.training:fit"),
    scorer=lazy("dglkg.models.hybrid.scorer:HybridScorer"),
    prepare=lazy("dglkg.models.hybrid.training:check_parts"),
)
