"""KPRN, the knowledge-aware path recurrent network (Wang, Wang, Xu, He, Cao and Chua, AAAI 2019).

Start at `network`, which scores a pair from its paths. It reads the batches of `inputs` with the `lstm`.
`trainer` fits it to the targets and negatives of `examples`, and `scorer` answers queries with a stored run.
On ordered data, `timing` says where paths begin, and when each hop happened.
"""

from dglkg.models.kprn.settings import KPRNConfig
from dglkg.registry import ModelSpec, lazy

SPEC = ModelSpec(
    KPRNConfig,
    fit=lazy("dglkg.models.kprn.trainer:fit"),
    scorer=lazy("dglkg.models.kprn.scorer:KPRNScorer"),
    prepare=lazy("dglkg.models.kprn.starting_weights:prepare"),
    row_kinds={"entities": "node", "relations": "relation", "types": "type"},
)
