"""Matrix factorisation: the score is u · i. The `paper` recipe is BPR-MF (Rendle and others, UAI 2009)."""

from dglkg.config import Range, Width
from dglkg.registry import ModelSpec, lazy
from dglkg.training.towers.settings import TowerConfig


class MFConfig(TowerConfig):
    """MF: matrix factorisation, from the interactions alone."""

    model = "mf"
    search_space = {
        "dim": [32, 64, 128, 256],
        "lr": Range(0.003, 0.1, log=True),
        "l2": Range(0.02, 0.6, log=True),
    }

    dim: Width = 64
    """The size of an embedding."""


SPEC = ModelSpec(
    MFConfig,
    fit=lazy("dglkg.models.mf.network:fit"),
    scorer=lazy("dglkg.models.mf.network:MFScorer"),
    prepare=lazy("dglkg.models.mf.network:prepare"),
)
