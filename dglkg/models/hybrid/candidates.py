"""Candidates: each source proposes its best items, and reciprocal-rank fusion merges the proposals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dglkg.models.hybrid.evidence import Evidence
from dglkg.models.hybrid.statistics import BASE
from dglkg.paths.count.counts import SparseRows, excluding, follow, strongest
from dglkg.paths.count.route_counts import Reach

# The counts that propose. The others are near copies of these, and only inform the ranker.
PROPOSING = {
    "users", "facts", "users, then facts", "links", "friends", "peers", "interests", "together",
    "recent, users", "last few, users", "last few, facts", "latest, next",
    "last few, soon after", "last many, soon after",
}  # fmt: skip
# An item at place r of a source's list gets that source's weight ÷ (RANK_OFFSET + r).
RANK_OFFSET = 20
LAST_RESORT = 1e-9  # a vote that is less than any source's


class Proposer(NamedTuple):
    origin: str  # the name of a model, a count or a kind of popularity
    part: str
    only_new: bool = False  # it proposes only items with no interactions, which others would crowd out

    @property
    def name(self) -> str:
        return f"{self.origin}, new items" if self.only_new else self.origin


class Candidates:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence, counts, recency = evidence, evidence.counts.counts, evidence.counts.recency
        popularity = {"popularity": evidence.popularity, **(recency.popularity if recency else {})}
        self._by_popularity = {name: np.argsort(-each, kind="stable") for name, each in popularity.items()}
        self._identity = evidence.counts.routes.again.first
        sources = [Proposer(name, name) for name in evidence.models]
        sources += [Proposer(name, counts[name].part) for name in counts if name in PROPOSING]
        if evidence.is_new.any():
            sources += [each._replace(only_new=True) for each in sources if each.origin in ("kgat", "facts")]
        sources += [Proposer(name, BASE if name == "popularity" else "time") for name in popularity]
        self.sources = {each.name: each for each in sources if each.part not in evidence.counts.without}

    def propose(
        self, name: str, reach: Reach, depth: int, excluded: sp.csr_array, allowed: np.ndarray | None
    ) -> SparseRows:
        """One source's best `depth` items for each query, best first. Only the order has a meaning."""
        evidence, (origin, _, only_new) = self.evidence, self.sources[name]
        if only_new:
            allowed = evidence.is_new if allowed is None else evidence.is_new & allowed
        if model := evidence.models.get(origin):
            columns, _ = model.top(reach.queries, excluded, allowed, depth).best(depth)
            listed = (columns >= 0) & model.knows(reach.queries)[:, None]
            return _rows_of(columns, listed, self._identity.width)
        if origin in self._by_popularity:
            order, most_excluded = self._by_popularity[origin], np.diff(excluded.indptr).max(initial=0)
            order = (order if allowed is None else order[allowed[order]])[: depth + int(most_excluded)]
            columns = np.tile(order, (excluded.shape[0], 1))
            found = _rows_of(columns, columns >= 0, self._identity.width)
        else:
            found = reach.items(origin) if allowed is None else reach.items(origin).scaled(allowed)
        return strongest(excluding(found, SparseRows.of(excluded)), depth)

    def __call__(
        self,
        weights: Mapping[str, float],
        reach: Reach,
        depth: int,
        excluded: sp.csr_array,
        allowed: np.ndarray | None,
    ) -> np.ndarray:
        """(queries, depth) item columns, padded with -1, from the sources that have a weight.

        Where the user's own items may be listed, the likeliest of them take up to half of the places.
        """
        own = strongest(excluding(self._own_items(reach, allowed), SparseRows.of(excluded)), depth)
        if len(own.columns):
            excluded = excluded + reach.queries.history
        proposals = [self.propose(name, reach, depth, excluded, allowed) for name in weights]
        weighted = zip(weights.values(), proposals, strict=True)
        votes = [weight / (RANK_OFFSET + each.places) for weight, each in weighted]
        # No item gets a whole vote from each source, so the first half of the user's own are sure of a place.
        votes.append(np.where(2 * own.places < depth, len(weights), LAST_RESORT / (1 + own.places)))
        proposals.append(own)
        rows = np.concatenate([each.rows for each in proposals])
        columns = np.concatenate([each.columns for each in proposals])
        values = np.concatenate(votes, dtype=np.float32)
        order, offsets = np.argsort(rows, kind="stable"), np.sum([each.offsets for each in proposals], 0)
        ballots = SparseRows(offsets, columns[order], values[order], own.width)
        # A hop from each item to itself adds up its votes.
        best = strongest(follow(ballots, self._identity), depth)
        fused = np.full((excluded.shape[0], depth), -1)
        fused[best.rows, best.places] = best.columns
        return fused

    def _own_items(self, reach: Reach, allowed: np.ndarray | None) -> SparseRows:
        """The history, weighted if there are times by how lately the user and others had each item."""
        own, recency = reach.history, self.evidence.counts.recency
        if recency:
            own = reach.weighted(1 / (1 + reach.likes.ages / 4) + 0.01)
            own = own.scaled(np.sqrt(recency.popularity["recent popularity"] + 0.1))
        return own if allowed is None else own.scaled(allowed)


def _rows_of(columns: np.ndarray, listed: np.ndarray, width: int) -> SparseRows:
    """The listed entries of a (queries, n) array of columns, all with the value 1."""
    offsets, kept = np.append(0, listed.sum(1).cumsum()), columns[listed].astype(np.uint32)
    return SparseRows(offsets, kept, np.ones(len(kept), np.float32), width)
