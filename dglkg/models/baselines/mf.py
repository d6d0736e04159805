"""Matrix factorisation: the score is u · i. The `paper` recipe is BPR-MF (Rendle and others, UAI 2009)."""

from functools import partial

import torch
from torch import Tensor, nn

from dglkg.data.dataset import Dataset
from dglkg.models.baselines import trainer
from dglkg.models.baselines.settings import MFConfig
from dglkg.models.baselines.towers import Towers, TowerScorer


class MF(Towers):
    def __init__(self, config: MFConfig, data: Dataset) -> None:
        super().__init__(config, data)
        self.entities = nn.Parameter(torch.empty(data.n_users + data.n_items, config.dim))

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.users_and_items(self.entities)


class MFScorer(TowerScorer):
    network_class = MF


prepare, fit = partial(trainer.prepare, MF), partial(trainer.fit, MF)
