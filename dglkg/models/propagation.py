"""A KGAT model on its part of the graph: the attention and the edge weights that it propagates with."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from dglkg.data.dataset import INTERACT
from dglkg.graph.devices import choose_kernel, dgl_device
from dglkg.graph.kernels import row_offsets
from dglkg.graph.neighbourhood import FetchHalo, Neighbourhood
from dglkg.graph.part import Part, Sizes
from dglkg.models.attention import Attention, uniform_attention
from dglkg.models.dropout import keep_mask
from dglkg.models.kgat import KGAT


class Propagation:
    def __init__(self, model: KGAT, part: Part, sizes: Sizes, fetch_halo: FetchHalo | None = None) -> None:
        self.model, self.part, self.sizes = model, part, sizes
        device, config = model.entities.device, model.config
        self.neighbourhood = Neighbourhood(part, choose_kernel(config.kernel, device), device, fetch_halo)
        attends = config.attention and config.layers
        self.attend = Attention(part, dgl_device(device)) if attends else None
        self.heads = part.heads.to(device)
        self.offsets = row_offsets(self.heads, part.n_owned)

        # Users and items are numbered first, so they lead the owned nodes too.
        bounds = torch.tensor([sizes.users, sizes.users + sizes.items])
        self.n_users, end = torch.searchsorted(part.owned, bounds).tolist()
        items = slice(self.n_users, end)
        self.item_places = part.owned[items].to(device) - sizes.users
        self.interactions = (part.relations // 2 == INTERACT).nonzero().squeeze(1)
        ends = (part.numbers[end[self.interactions]] for end in (part.heads, part.tails))
        self.interaction_items = (torch.maximum(*ends) - sizes.users).to(device, torch.int32)
        warm = torch.zeros(part.n_owned, dtype=torch.bool)
        warm[part.heads[self.interactions]] = True
        self.interactions = self.interactions.to(device)
        self.is_cold = ~warm.to(device)[items] & (self.offsets.diff()[items] > 0)
        self.cold = self._among_nodes(self.is_cold) if config.cold_share else None

    def _among_nodes(self, marked_items: Tensor) -> Tensor:
        return pad(marked_items, (self.n_users, self.part.n_owned - self.n_users - len(marked_items)))

    @torch.no_grad()
    def refresh(self) -> None:
        """Compute attention from the weights as they are now."""
        model = self.model
        if self.attend:
            entities = self.neighbourhood.with_halo(model.entities)
            self.attention = self.attend(entities, model.relations, model.projections)
        else:
            self.attention = uniform_attention(self.part).to(model.entities)
        self.whole = self.neighbourhood.weighted(self.attention)

    def __call__(self, rows: Tensor) -> Tensor:
        return self.model(rows, self.whole, self.cold)

    def without(
        self, keep: Tensor, rows: Tensor, cold: Tensor | None, random: torch.Generator | None
    ) -> Tensor:
        """Propagate over the edges where `keep` is 1, with each head's attention summing to 1 again."""
        weights = keep.mul_(self.attention)
        if len(weights):
            totals = torch.segment_reduce(weights, "sum", offsets=self.offsets, unsafe=True)
            weights /= totals.clamp_min_(1e-30).index_select(0, self.heads)
        return self.model(rows, self.neighbourhood.weighted(weights), cold, random)

    def noisy(self, rows: Tensor, random: torch.Generator, hidden: Tensor | None) -> Tensor:
        """A training pass: with dropout, and as if the items marked in `hidden` had no interactions."""
        rate = self.model.config.edge_dropout
        if not self.model.layers or (hidden is None and not rate):
            return self.model(rows, self.whole, self.cold, random)
        keep, cold = keep_mask(self.attention.shape, rate, random, self.attention.dtype), self.cold
        if hidden is not None:
            keep[self.interactions] *= ~hidden.index_select(0, self.interaction_items)
            cold = self._among_nodes(self.is_cold | hidden[self.item_places])
        return self.without(keep, rows, cold, random)
