"""Items' log popularity. A cosine cannot express it, so the score adds a learned multiple of it."""

import torch
from torch import Tensor

from dglkg.models.kgat.facts import Facts
from dglkg.models.kgat.local_graph import LocalGraph

SHRINKAGE = 2.0  # An entity's mean popularity is taken as if it had this many more items, all average.


def log_popularity(graph: LocalGraph, facts: Facts | None, trust: float) -> Tensor:
    """For each owned user and item: ln(1 + the weight of an item's interactions), and 0 for a user.

    A new item has no interactions. It gets `trust` times the amount by which its facts predict it to be more
    or less popular than the average item. That orders new items among themselves, without lifting them as a
    group above the items that people chose.
    """
    weights = graph.totals(graph.tails[graph.interaction_edges], graph.interaction_weights)
    owned = graph.owned[: graph.n_scored]
    popularity = weights[owned].log1p()
    if facts is None or not trust:
        return popularity.float()
    is_item = graph.catalogue.holds(owned)
    is_known = is_item & graph.has_history[owned]
    predicted = _predict_from_facts(graph, facts, popularity, is_known.double())
    return torch.where(is_item & ~is_known, trust * predicted, popularity).float()


def _predict_from_facts(graph: LocalGraph, facts: Facts, popularity: Tensor, known: Tensor) -> Tensor:
    """Fit a line to the items where `known` is 1, and return its prediction less their mean popularity.

    It has two inputs: an item's number of facts, and how popular the other items with those facts are.
    """
    group, heads, tails = graph.group, facts.heads, facts.tails
    mean = group.sum(popularity @ known) / group.sum(known.sum())
    excess = (popularity - mean) * known
    sums, counts = (graph.totals(tails, each[heads])[graph.numbers[tails]] for each in (excess, known))
    # An item is left out of its own entities' means, as a new item will be.
    of_others = (sums - excess[heads]) / (counts - known[heads] + SHRINKAGE)
    inputs = torch.stack(
        [
            torch.zeros_like(excess).index_add_(0, heads, of_others),
            facts.offsets.diff().double().log1p(),
            torch.ones_like(excess),
        ],
        dim=1,
    )  # [scored nodes, 3]
    ridge = torch.diag(torch.ones(3, dtype=torch.float64, device=graph.device))
    gram = group.sum(inputs.T @ (inputs * known[:, None])) + ridge
    predicted = inputs @ torch.linalg.solve(gram, group.sum(inputs.T @ excess))
    return predicted.clamp(-mean, mean)  # A line can be far off for an item with unusually many facts.
