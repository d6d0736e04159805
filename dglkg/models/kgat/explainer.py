"""KGAT's reasons: the paths along which its attention is highest."""

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize

from dglkg.data.dataset import Dataset
from dglkg.graph.edges import Edges
from dglkg.graph.paths import Paths
from dglkg.models.kgat.attention_paths import AttentionPaths
from dglkg.models.kgat.propagation import Propagation
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Explainer

SUPPORT = 10.0  # the log weight that a cosine of 1 is worth


class KGATExplainer(Explainer):
    name = "kgat"
    weight_meaning = (
        "A KGAT path’s weight is the product of the attention along it: evidence, and not a decomposition "
        "of the score."
    )

    def __init__(self, data: Dataset, edges: Edges, propagation: Propagation) -> None:
        self.data, self.edges, self.propagation = data, edges, propagation
        self.search = AttentionPaths(edges, propagation.shown_attention().cpu().numpy(), data.n_nodes)
        # These follow the vectors that are served, so a new item's direction comes from its facts.
        self.directions = normalize(propagation.embeddings()).cpu().numpy()

    def paths(self, query: Queries, columns: np.ndarray, wanted: int) -> list[Paths]:
        nodes = self.data.catalogue.nodes
        return self.search(
            int(query.start_nodes(self.data)[0]), nodes(query.visit.indices), nodes(columns), wanted
        )

    def support(self, query: Queries, paths: Paths) -> np.ndarray:
        """Attention does not depend on the pair that is asked about, so this adds what does.

        A path speaks for the pair when its first step leads to something like the item, and its last step
        comes from something like the user.
        """
        if not len(paths.pairs):
            return np.zeros(0)
        rows, hops = np.arange(len(paths.pairs)), paths.hops
        item = self.directions[paths.nodes[0, hops[0]]]
        user = self.directions[query.users[0]]
        if not query.is_stored[0]:
            user = self.directions[self.data.catalogue.nodes(query.history.indices)].sum(0)
            user /= max(float(np.linalg.norm(user)), 1e-12)
        likeness = np.zeros(len(rows))
        for steps, end in ((paths.nodes[:, 1], item), (paths.nodes[rows, hops - 1], user)):
            places, distinct = pd.factorize(steps)  # np.unique would sort, which takes longer.
            likeness += (self.directions[distinct] @ end)[places]
        return SUPPORT * likeness

    def score_drop(self, query: Queries, column: int, removed: Paths) -> float:
        """Propagate again without the edges."""
        propagation, offsets, edges = self.propagation, self.search.offsets, self.edges
        keep = np.ones(len(edges.heads), np.float32)
        for head, relation, tail in removed.edges():
            span = slice(offsets[head], offsets[head + 1])
            keep[span][(edges.relations[span] == relation) & (edges.tails[span] == tail)] = 0
        device = propagation.graph.device
        pair = torch.tensor([query.users[0], self.data.catalogue.nodes(column)], device=device)
        before = propagation(pair)
        after = propagation.without(torch.from_numpy(keep).to(device), pair)
        return float(before[0] @ before[1] - after[0] @ after[1])
